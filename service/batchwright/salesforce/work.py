"""What the Salesforce code needs from a unit of work, and what it remembers between an attempt's transactions."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from batchwright.authoring.context import Row
from batchwright.salesforce.write_log import WriteLog
from batchwright_events.types import Change

RowResult = dict[str, Any]  # The org answers for each row with the keys id, success and errors.


class OrgMemory:
    """What an attempt has read from the org and written to it, so that running again sends nothing twice."""

    def __init__(self) -> None:
        self.read: dict[str, Row | None] = {}
        self.restored: set[str] = set()  # These records in `read` come from a write log, and not from the org.
        self.sent_fields: defaultdict[str, set[str]] = defaultdict(set)  # Each Id maps to the fields sent so far.
        self.reading = threading.Lock()
        self.first_request: int | None = None  # Its log also has the rows that belong to no record.
        self._logs: dict[int | None, WriteLog] = {}

    def log_of(self, number: int | None, work: "Work") -> WriteLog:
        """Return a request's write log. Code that has no request gets one that lasts for the attempt at most."""
        if number is None and not work.is_step:
            return WriteLog(lambda name: None)  # Nothing would tell after_chunk's writes from before_chunk's.
        if number not in self._logs:
            self._logs.setdefault(number, WriteLog(lambda name: None if number is None else work.recall(number, name)))
        return self._logs[number]


class Work(Protocol):
    """One transaction of job code, as the Salesforce code sees it. Requests are identified by their numbers."""

    @property
    def records(self) -> Mapping[int, Any]:
        """The records that job code is working on, by request number."""

    @property
    def commits(self) -> bool:
        """Whether writes are sent to the org. In a dry run they are only recorded."""

    @property
    def is_step(self) -> bool:
        """Whether this is a step, such as `finish`, and not part of a chunk."""

    @property
    def run(self) -> object:
        """An object that stands for this transaction. One that runs again has another."""

    @property
    def tried_before(self) -> Iterable[int]:
        """The chunk's requests that were in an earlier attempt."""

    def charge(self, **amounts: float) -> None:
        """Count usage against the governor limits, and raise LimitExceeded if one is passed."""

    def check_may_call(self) -> None:
        """Raise unless the transaction may wait for another service now."""

    def check_may_write(self) -> None: ...

    def calling_out(self) -> AbstractContextManager[None]:
        """Wrap a call whose effect would be repeated if the transaction ran again."""

    def remembering(self, number: int) -> AbstractContextManager[None]:
        """Wrap a call for one request, and the keeping of its answer. It can be repeated only if the block raises."""

    def list_as_repeated(self, number: int) -> None: ...

    def id_of(self, number: int) -> object:
        """Return the Id of a request's record, if it has one."""

    def number_of(self, record: Any) -> int:
        """Return the request number of one of the records, or of a copy of one."""

    def has_failed(self, number: int) -> bool: ...

    def reject(self, number: int | None, cause: object, message: str) -> None:
        """Fail the request whose row the org refused, or raise SalesforceError if that request cannot fail alone."""

    def recall(self, number: int, name: str) -> bytes | None:
        """Return what an earlier attempt kept for the request under this name."""

    def remember(self, values: Sequence[tuple[int, str, bytes]]) -> None:
        """Keep each value under its request and name for later attempts, whether or not the transaction commits."""

    def note_changes(self, table: str, counts: Mapping[str, int], changes: Sequence[Change]) -> None:
        """Record what a dry run's write would have done to the records of one object type."""
