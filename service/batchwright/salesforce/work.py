"""What the Salesforce code needs from a unit of work, and what it remembers between an attempt's transactions."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from batchwright.authoring.context import Row
from batchwright_events.types import Change

RowResult = dict[str, Any]  # The org answers for each row with the keys id, success and errors.


class OrgMemory:
    """What an attempt has read from the org and written to it, so that running again sends nothing twice."""

    def __init__(self) -> None:
        self.read: dict[str, Row | None] = {}
        self.sent_fields: defaultdict[str, set[str]] = defaultdict(set)  # Each Id maps to the fields sent so far.
        self.reading = threading.Lock()
        self.written: dict[str, list[RowResult]] = {}
        self.inserted: dict[str, tuple[int, str]] = {}  # Each new Id maps to a request and a name to keep it under.


class Work(Protocol):
    """One transaction of job code, as the Salesforce code sees it. Requests are identified by their numbers."""

    @property
    def records(self) -> Mapping[int, Any]:
        """The records that job code is working on, by request number."""

    @property
    def commits(self) -> bool:
        """Whether writes are sent to the org. In a dry run they are only recorded."""

    def charge(self, **amounts: float) -> None:
        """Count usage against the governor limits, and raise LimitExceeded if one is passed."""

    def check_may_call(self) -> None:
        """Raise unless the transaction may wait for another service now."""

    def check_may_write(self) -> None: ...

    def calling_out(self) -> AbstractContextManager[None]:
        """Wrap a call whose effect would be repeated if the transaction ran again."""

    def number_of(self, record: Any) -> int:
        """Return the request number of one of the records, or of a copy of one."""

    def has_failed(self, number: int) -> bool: ...

    def reject(self, number: int | None, cause: object, message: str) -> None:
        """Fail the request whose row the org refused, or raise SalesforceError if that request cannot fail alone."""

    def occurrences(self, write: str) -> Iterator[int]:
        """Return a counter, starting at 1, of how often this transaction has made the write with this signature."""

    def recall(self, number: int, name: str) -> bytes | None:
        """Return what an earlier attempt kept for the request under this name."""

    def remember(self, number: int, name: str, data: bytes) -> None:
        """Keep a value for the request's later attempts, whether or not the transaction commits."""

    def note_changes(self, table: str, counts: Mapping[str, int], changes: Sequence[Change]) -> None:
        """Record what a dry run's write would have done to the records of one object type."""
