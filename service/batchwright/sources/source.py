"""The protocol that every source of records follows. `worker/sources.py` has the table of sources.

While a job is Preparing, `prepare` fixes which records the job has, by storing either the records themselves or only
their keys. For each chunk, `load` turns the keys into the records that job code gets.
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
    """The place to which a source sends a job's records or keys while the job is Preparing."""

    def store(
        self, records: Iterable[Any], *, typed: bool = False, are_small: bool = False, is_limited: bool = True
    ) -> int:
        """Store the records in the ledger, and return how many there were. Users' records are limited in size."""

    def with_heartbeat(self, records: Iterable[Any]) -> Iterator[Any]:
        """Pass the records on, and keep the attempt from timing out for as long as they keep coming."""


class StoredChunk(NamedTuple):
    """The keys that `prepare` stored for the requests that are about to run."""

    values: list[Any]
    keyed: KeyedSource
    # A chunk's requests may run one by one, so a source that wants to fetch them all at once calls this.
    whole_chunk: Callable[[], list[Any]]
    next_values: list[Any]  # The attempt's next chunk has these keys. The list is empty if there is none.


class Loaded(NamedTuple):
    """The records that a source has loaded for a chunk."""

    records: list[Any]  # For each key there is a record, a BadKey, or None if its record is gone.
    # Records that were just read from a database come with their raw rows.
    rows: tuple[Layout, list[Cells]] | None = None


class Source(Protocol):
    def prepare(self, given: Any, sink: RecordSink) -> Prepared:
        """Fix the job's records. `given` is what `start` returned, or the query of the submission."""


class Loader(Protocol):
    """The other half of a source that stores keys. The `KeyedSource` that it prepares names it as its `loader`."""

    def load(self, stored: StoredChunk) -> Loaded:
        """Return a record for each key, in the same order."""
