"""The outcomes of some requests, packed into columns. Only those that did not simply succeed cost any work."""

from msgspec import structs

from batchwright.logs import clean
from batchwright.protocol.report import TransactionResult, TryLater
from batchwright.worker.failures import failure_of, traceback_of
from batchwright_events import spans
from batchwright_events.statuses import FAILED, PENDING, SKIPPED, SUCCEEDED
from batchwright_events.types import Failure, Outcomes


class Results:
    def __init__(self) -> None:
        self.letters: dict[int, str] = {}
        self.messages: dict[int, str] = {}
        self.try_later: TryLater | None = None
        self._causes: dict[int, str] = {}
        self._failures: dict[str, Failure] = {}

    @property
    def has_failures(self) -> bool:
        return bool(self._causes)

    def has_failed(self, number: int) -> bool:
        return number in self._causes

    def skip(self, number: int, message: str) -> None:
        self.letters[number], self.messages[number] = SKIPPED, clean(message)

    def postpone_requests(self, number: int, reason: TryLater) -> None:
        self.letters[number], self.messages[number], self.try_later = PENDING, reason.detail, reason

    def fail(self, number: int, failure: Failure) -> None:
        self.letters[number], self.messages[number], self._causes[number] = FAILED, failure.message, failure.cause
        self._failures.setdefault(failure.cause, failure)

    def raised(self, number: int, error: BaseException) -> None:
        failure = failure_of(error)
        if failure.cause not in self._failures:
            failure.traceback = traceback_of(error)
        self.fail(number, failure)

    def only_failed(self) -> "Results":
        failed = Results()
        for number, cause in self._causes.items():
            failed.fail(number, structs.replace(self._failures[cause], message=self.messages[number]))
        return failed

    def drop_after(self, last: int) -> None:
        for number in [number for number in self.letters if number > last]:
            del self.letters[number], self.messages[number]
            self._causes.pop(number, None)

    def update(self, other: "Results") -> None:
        self.letters |= other.letters
        self.messages |= other.messages
        self._causes |= other._causes
        self._failures = other._failures | self._failures

    def as_part(self, numbers: list[int], called_out: set[int]) -> TransactionResult:
        """Those of the numbers that have no other outcome succeeded. Those that had called out before are repeated."""
        repeated = called_out.intersection(numbers) if called_out else ()
        statuses = SUCCEEDED * len(numbers)
        if letters := self.letters:
            statuses = "".join([letters.get(number, SUCCEEDED) for number in numbers])
        outcomes = Outcomes(spans.pack(numbers), statuses, dict(self.messages), repeated=spans.pack(sorted(repeated)))
        by_cause: dict[str, list[int]] = {}
        for number in sorted(self._causes):
            by_cause.setdefault(self._causes[number], []).append(number)
        for cause, failed in by_cause.items():
            first, message = self._failures[cause], self.messages[failed[0]]
            outcomes.failures.append(Failure(cause, first.type, message, first.traceback, spans.pack(failed)))
            for number in failed:
                if self.messages[number] == message:
                    del outcomes.messages[number]
        return TransactionResult(outcomes=outcomes, try_later=self.try_later)
