"""What a source of records does. `worker/sources.py` has the table of them.

A job meets its source twice. In Preparing, `prepare` fixes which records the job has, by storing either the records
themselves or only their keys. For each chunk, `load` turns what was stored into the records that job code gets.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from batchwright.databases.records import Layout
from batchwright.databases.types import Cells
from batchwright.protocol.report import Prepared
from batchwright_events.types import KeyedSource


class BadKey(ValueError):
    """A key does not identify exactly one record."""


class RecordSink(Protocol):
    """Where Preparing sends a job's records or keys."""

    def store(self, records: Iterable[Any], *, typed: bool = False, are_small: bool = False) -> int:
        """Store the records in the ledger, and return how many there were."""

    def with_heartbeat(self, records: Iterable[Any]) -> Iterator[Any]:
        """Pass the records on, and keep the attempt from timing out for as long as they keep coming."""


class StoredChunk(NamedTuple):
    """What Preparing stored for the requests that are about to run."""

    values: list[Any]
    keyed: KeyedSource | None  # If this is set, the values are keys.
    whole_chunk: Callable[[], list[Any]]  # This gives the values of the whole chunk, whose requests may run one by one.


class Loaded(NamedTuple):
    records: list[Any]  # For each key there is a record, a BadKey, or None if its record is gone.
    rows: tuple[Layout, list[Cells]] | None = None  # These are the database rows that the records were made from.


class Source(Protocol):
    def prepare(self, given: Any, sink: RecordSink) -> Prepared:
        """Fix the job's records. `given` is what `start` returned, or the query of the submission."""

    def load(self, stored: StoredChunk) -> Loaded:
        """Return a record for each stored value, in the same order."""
