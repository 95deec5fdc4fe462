"""The results of an attempt's transactions, until they are reported."""

import threading
from collections.abc import Container, Iterable
from itertools import count

from batchwright.bounds import RESULTS_AT_ONCE_BYTES
from batchwright.protocol.report import TransactionResult
from batchwright_events.statuses import SUCCEEDED


class Parts:
    """The results of one attempt's transactions. Any of a worker's threads may add to them.

    `state` is a Stateful job's state after the last transaction.
    """

    def __init__(self, state: bytes | None) -> None:
        self.state, self.has_succeeded = state, False
        self.items: list[TransactionResult] = []
        self.unreceipted: list[TransactionResult] = []  # These wrote nothing, or failed, so no receipt has them yet.
        self.traced: set[str] = set()  # The report has a traceback for each of these causes.
        self.sequence = count(1)
        self._results_bytes = 0
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        """Whether there are so many results that they should be sent before more are made."""
        return self._results_bytes > RESULTS_AT_ONCE_BYTES

    def add(self, part: TransactionResult, receipted: Iterable[TransactionResult] = ()) -> None:
        """Add a transaction's result. `receipted` has the results that a receipt has just saved."""
        with self._lock:
            if part.state is not None:
                self.state = part.state
                for earlier in self.items:
                    earlier.state = None
            part.sequence = part.sequence or next(self.sequence)
            self.items.append(part)
            self.traced.update(failure.cause for failure in part.outcomes.failures)
            self.has_succeeded |= SUCCEEDED in part.outcomes.statuses
            self._results_bytes += _results_bytes(part)
            self.unreceipted.append(part)
            if saved := set(map(id, receipted)):
                self.unreceipted = [each for each in self.unreceipted if id(each) not in saved]

    def take(self, numbers: Container[int]) -> list[TransactionResult]:
        """Remove and return the results of these requests, each of which ran alone."""
        with self._lock:
            return self._remove([part for part in self.items if part.id in numbers])

    def withdraw(self, numbers: Container[int]) -> None:
        """Take back the failures of these requests, each of which ran alone, unless a receipt has them."""
        with self._lock:
            self._remove([part for part in self.unreceipted if part.id in numbers and part.outcomes.failures])

    def _remove(self, parts: list[TransactionResult]) -> list[TransactionResult]:
        removed = set(map(id, parts))
        self.items = [part for part in self.items if id(part) not in removed]
        self.unreceipted = [part for part in self.unreceipted if id(part) not in removed]
        self._results_bytes -= sum(map(_results_bytes, parts))
        return parts


def _results_bytes(part: TransactionResult) -> int:
    return sum(map(len, part.results.values()))
