"""What the Salesforce code needs from the work that it is part of, and what it remembers between transactions."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from batchwright.authoring.context import Row
from batchwright_events.types import Change

RowResult = dict[str, Any]  # This is the org's answer for one row, with the keys id, success and errors.


class OrgMemory:
    """What an attempt has read from the org and written to it, so that running again sends nothing twice."""

    def __init__(self) -> None:
        self.read: dict[str, Row | None] = {}
        self.touched: defaultdict[str, set[str]] = defaultdict(set)  # These are the fields that were sent, by Id.
        self.reading = threading.Lock()
        self.written: dict[str, list[RowResult]] = {}


class Work(Protocol):
    """One transaction of job code. Requests are known by their numbers."""

    @property
    def records(self) -> Mapping[int, Any]: ...

    @property
    def commits(self) -> bool:
        """Whether writes are sent to the org. In a dry run they are only recorded."""

    def charge(self, **amounts: float) -> None: ...

    def check_may_call(self) -> None: ...

    def check_may_write(self) -> None: ...

    def calling_out(self) -> AbstractContextManager[None]: ...

    def number_of(self, record: Any) -> int: ...

    def has_failed(self, number: int) -> bool: ...

    def reject(self, number: int | None, cause: object, message: str) -> None:
        """Fail the request whose row the org refused or, where it cannot fail alone, raise SalesforceError."""

    def occurrences(self, write: str) -> Iterator[int]:
        """Count from 1 the times that this transaction makes the same write."""

    def note_changes(self, table: str, counts: Mapping[str, int], changes: Sequence[Change]) -> None: ...
