"""Deciding what an error counts against: the running requests, one of them, the chunk's size, or the job."""

from collections.abc import Iterable

from batchwright.authoring.errors import LimitExceeded, NotUndoable
from batchwright.databases.errors import Fatal, Fault, TooManyChanges, TransactionTooLong, fault_of
from batchwright.protocol.report import Blame
from batchwright.worker.returned import ChunkTooLarge, ResultTooLarge
from batchwright.worker.scope import JobScope
from batchwright_events.statuses import Kind

_STREAK_TO_STOP = 3
_TOO_LARGE = (TooManyChanges, TransactionTooLong, ChunkTooLarge, MemoryError)


class Judge:
    """Tells the errors that are one request's fault from those that must stop the job. Each attempt has its own."""

    def __init__(self, scope: JobScope) -> None:
        self._scope = scope
        self._message = ""
        # These consecutive requests have failed with the same message, and the job may be at fault.
        self.streak: list[int] = []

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
        is_job_fault = spec.kind is not Kind.QUEUEABLE and self._may_be_job_fault(error, has_succeeded=has_succeeded)
        return "job" if is_job_fault or len(self.streak) >= _STREAK_TO_STOP else None

    def stops_job(self, number: int, error: BaseException, *, has_succeeded: bool) -> bool:
        """Tell whether a request's error must stop the job.

        SQL may be built from a record, so several requests in a row must fail with the same message first.
        """
        if not self._may_be_job_fault(error, has_succeeded=has_succeeded):
            return False
        if number in self.streak:  # Its transaction has run again.
            return False
        message, reach = str(error).partition("\n")[0], self._scope.spec.options.concurrency
        is_alike = self.streak and message == self._message and abs(number - self.streak[-1]) <= reach
        self.streak, self._message = [*self.streak, number] if is_alike else [number], message
        return len(self.streak) >= _STREAK_TO_STOP

    def undecided(self, unfinished: Iterable[int]) -> list[int]:
        """Return the failed requests whose streak the `unfinished` ones may still extend until it stops the job."""
        streak, reach = self.streak, self._scope.spec.options.concurrency
        return streak if streak and any(abs(number - streak[-1]) <= reach for number in unfinished) else []

    def _may_be_job_fault(self, error: BaseException, *, has_succeeded: bool) -> bool:
        """Tell whether the error may come from a missing right or a changed schema, and not from a record.

        SQL that has never worked is a bug, and fails its requests like any other error.
        """
        if (fault := fault_of(error)) not in (Fault.JOB, Fault.SCHEMA) or self._scope.spec.options.isolate:
            return False
        return fault is Fault.JOB or has_succeeded or self._scope.view.succeeded > 0
