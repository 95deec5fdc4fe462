"""Which requests of an attempt have made calls, and which of them have made a call again."""

from collections.abc import Iterable

from batchwright.protocol.messages import PriorAttempts
from batchwright.protocol.report import Report
from batchwright_events import spans


class Repeats:
    def __init__(self) -> None:
        # These have made calls, in this attempt or before they last failed, which another run would repeat.
        self.called_out: set[int] = set()
        # These may have made calls that are neither remembered nor replayed. A call by one of them is a repeat.
        self.in_doubt: set[int] = set()
        self.repeated: set[int] = set()

    def learn(self, prior_attempts: dict[int, PriorAttempts]) -> None:
        for number, prior in prior_attempts.items():
            if prior.has_called_out:
                (self.in_doubt if prior.remembered else self.called_out).add(number)

    def note_call(self, numbers: Iterable[int]) -> None:
        self.repeated.update(self.in_doubt.intersection(numbers))

    def repeated_within(self, numbers: spans.Spans) -> spans.Spans:
        """Return those of the requests that have made a call again."""
        return spans.intersection(spans.pack(sorted(self.repeated)), numbers)

    def move_into(self, report: Report, numbers: set[int] | None = None) -> None:
        """Add to the report what is known of these requests, or of all, and forget it."""
        numbers = self.called_out | self.repeated if numbers is None else numbers
        report.called_out = spans.pack(sorted(self.called_out & numbers))
        report.repeated = spans.pack(sorted(self.repeated & numbers))
        for each in (self.called_out, self.in_doubt, self.repeated):
            each.difference_update(numbers)
