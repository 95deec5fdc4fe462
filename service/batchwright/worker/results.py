"""The outcomes of some requests, gathered one by one and packed into columns."""

from datetime import datetime

from msgspec import structs

from batchwright.worker.failures import clean, failure_of, traceback_of
from batchwright_events import spans
from batchwright_events.facts import Failure, Outcomes
from batchwright_events.statuses import FAILED, SKIPPED, SUCCEEDED


class Results:
    def __init__(self) -> None:
        self.letters: dict[int, str] = {}
        self.messages: dict[int, str] = {}
        self.times_ms: dict[int, tuple[int, int]] = {}
        self._causes: dict[int, str] = {}
        self._failures: dict[str, Failure] = {}

    def succeed_rest(self, numbers: list[int]) -> None:
        self.letters = dict.fromkeys(numbers, SUCCEEDED) | self.letters

    def skip(self, number: int, message: str) -> None:
        self.letters[number], self.messages[number] = SKIPPED, clean(message)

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

    def update(self, other: "Results") -> None:
        self.letters |= other.letters
        self.messages |= other.messages
        self._causes |= other._causes
        self._failures = other._failures | self._failures

    def outcomes(self, began: datetime, repeated: set[int]) -> Outcomes:
        numbers = sorted(self.letters)
        statuses = "".join(map(self.letters.__getitem__, numbers))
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
        if self.times_ms:
            times = [self.times_ms.get(number, (0, 0)) for number in numbers]
            outcomes.began, outcomes.starts_ms, outcomes.ends_ms = began, [t[0] for t in times], [t[1] for t in times]
        return outcomes
