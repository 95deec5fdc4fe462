"""Collecting the outcomes of requests, and packing them for the report."""

from collections.abc import Container
from typing import Any

from msgspec import structs

from batchwright.protocol.report import TransactionResult, TryLater
from batchwright.redaction import sanitize
from batchwright.worker.failures import failure_of, traceback_of
from batchwright.worker.returned import text_and_value
from batchwright_events import spans
from batchwright_events.statuses import FAILED, PENDING, SKIPPED, SUCCEEDED
from batchwright_events.types import Failure, Outcomes


class Results:
    """The outcomes of some requests, by request number. A request that simply succeeds needs no entry."""

    def __init__(self) -> None:
        self.status_letters: dict[int, str] = {}
        self.messages: dict[int, str] = {}
        self.details: dict[int, str] = {}  # These fuller messages hold production data.
        self.values: dict[int, bytes] = {}  # These are the encoded results.
        self.values_bytes = 0
        self.answered: set[int] = set()
        self.try_later: TryLater | None = None
        self._causes: dict[int, str] = {}
        self._failures: dict[str, Failure] = {}

    @property
    def has_failures(self) -> bool:
        return bool(self._causes)

    def has_failed(self, number: int) -> bool:
        return number in self._causes

    def returned(self, number: int, value: Any, *, keeps_value: bool) -> None:
        """Keep what job code gave as a request's result. It replaces an earlier one."""
        text, data = ("", None) if value is None else text_and_value(value, keeps_value=keeps_value)
        self.values.pop(number, None)
        self.answered.add(number)
        if number not in self.status_letters:
            self.messages.pop(number, None)
            self.messages |= {number: text} if text else {}
        if data:
            self.values[number] = data
            self.values_bytes += len(data)

    def skip(self, number: int, message: str) -> None:
        self.status_letters[number], self.messages[number] = SKIPPED, sanitize(message)

    def postpone(self, number: int, reason: TryLater) -> None:
        self.status_letters[number], self.messages[number], self.try_later = PENDING, reason.detail, reason

    def fail(self, number: int, failure: Failure) -> None:
        self.status_letters[number], self.messages[number], self._causes[number] = (
            FAILED,
            failure.message,
            failure.cause,
        )
        self._failures.setdefault(failure.cause, failure)

    def raised(self, number: int, error: BaseException, traced: Container[str] = ()) -> str:
        """Fail a request with the error that it raised, and return its cause.

        Only the first error of each cause has its traceback formatted, and none if the cause is in `traced`.
        """
        failure = failure_of(error)
        if failure.cause not in self._failures and failure.cause not in traced:
            failure.traceback = traceback_of(error)
        self.fail(number, failure)
        return failure.cause

    def only_failed(self) -> "Results":
        failed = Results()
        for number, cause in self._causes.items():
            failed.fail(number, structs.replace(self._failures[cause], message=self.messages[number]))
        return failed

    def drop_after(self, last: int) -> None:
        """Forget the outcomes of the requests whose number is above `last`."""
        for number in [number for number in self.status_letters if number > last]:
            del self.status_letters[number], self.messages[number]
            self._causes.pop(number, None)

    def update(self, other: "Results") -> None:
        self.status_letters |= other.status_letters
        self.messages |= other.messages
        self._causes |= other._causes
        self._failures = other._failures | self._failures

    def as_transaction_result(self, numbers: list[int], called_out: set[int]) -> TransactionResult:
        """Pack the outcomes of the requests in `numbers`. A request with no recorded outcome has succeeded.

        The requests in `called_out` made callouts that a rollback could not undo, so they are marked as repeated.
        """
        repeated = called_out.intersection(numbers) if called_out else ()
        statuses = SUCCEEDED * len(numbers)
        if status_letters := self.status_letters:
            statuses = "".join([status_letters.get(number, SUCCEEDED) for number in numbers])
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
        part = TransactionResult(outcomes=outcomes, details=self.details, try_later=self.try_later)
        part.results = {n: data for n, data in self.values.items() if status_letters.get(n) in (None, SKIPPED)}
        return part
