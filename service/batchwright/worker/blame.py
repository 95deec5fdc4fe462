"""Deciding what an error counts against: the requests that were running, one of them, their number, or the job."""

from collections.abc import Iterable

from batchwright.authoring.errors import LimitExceeded, NotUndoable
from batchwright.databases.errors import Fatal, Fault, TooManyChanges, TransactionTooLong, fault_of
from batchwright.protocol.report import Blame
from batchwright.worker.returned import ChunkTooLarge, ResultTooLarge
from batchwright.worker.scope import JobScope
from batchwright_events.statuses import Kind

_ALIKE_IN_A_ROW = 3
_TOO_LARGE = (TooManyChanges, TransactionTooLong, ChunkTooLarge, MemoryError)


class Judge:
    """The judge of one attempt's errors."""

    def __init__(self, scope: JobScope) -> None:
        self._scope = scope
        self._message = ""
        self.alike: list[int] = []  # These requests, one after the other, have failed with the same fault of the job's.

    def blame(self, error: BaseException, *, has_succeeded: bool) -> Blame | None:
        """Return what an error that has ended the attempt counts against, or None if it is an ordinary one."""
        spec = self._scope.spec
        if isinstance(error, Fatal):
            return "job"
        if isinstance(error, _TOO_LARGE) or fault_of(error) is Fault.SIZE:
            return "size"
        if isinstance(error, LimitExceeded) and spec.options.batch_size == "auto":
            return "size"
        if isinstance(error, ResultTooLarge):
            return "one request"
        if isinstance(error, NotUndoable) and spec.undoes:  # Its rows may be recordable in separate transactions.
            return "one request"
        is_jobs = spec.kind is not Kind.QUEUEABLE and self._may_be_jobs(error, has_succeeded=has_succeeded)
        return "job" if is_jobs or len(self.alike) >= _ALIKE_IN_A_ROW else None

    def stops_job(self, number: int, error: BaseException, *, has_succeeded: bool) -> bool:
        """Tell whether one request's error is the job's. SQL may be built from a record, so it takes several alike."""
        if not self._may_be_jobs(error, has_succeeded=has_succeeded):
            return False
        if number in self.alike:  # Its transaction has run again.
            return False
        message, reach = str(error).partition("\n")[0], self._scope.spec.options.concurrency
        is_alike = self.alike and message == self._message and abs(number - self.alike[-1]) <= reach
        self.alike, self._message = [*self.alike, number] if is_alike else [number], message
        return len(self.alike) >= _ALIKE_IN_A_ROW

    def undecided(self, unfinished: Iterable[int]) -> list[int]:
        """Return the failed requests that the `unfinished` ones may yet show to be the job's fault."""
        alike, reach = self.alike, self._scope.spec.options.concurrency
        return alike if alike and any(abs(number - alike[-1]) <= reach for number in unfinished) else []

    def _may_be_jobs(self, error: BaseException, *, has_succeeded: bool) -> bool:
        """SQL that has never worked is a bug, and fails its requests like any other."""
        if (fault := fault_of(error)) not in (Fault.JOB, Fault.SCHEMA) or self._scope.spec.options.isolate:
            return False
        return fault is Fault.JOB or has_succeeded or self._scope.view.succeeded > 0
