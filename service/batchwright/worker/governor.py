"""Counting what an attempt uses, and failing a chunk or step that passes a limit."""

import threading
import time
import tracemalloc

from batchwright.authoring.context import Use
from batchwright.authoring.errors import LimitExceeded
from batchwright.bounds import MB
from batchwright_events.types import Usage

_SAFE_SHARE = 0.8
_NAMES = {
    "queries": "queries",
    "rows_read": "rows read",
    "writes": "write statements",
    "rows_written": "rows written",
    "callouts": "callouts",
    "salesforce_calls": "calls to Salesforce",
    "callout_s": "seconds in callouts",
    "cpu_s": "seconds of CPU time",
    "heap_mb": "MB of heap growth",
    "emails": "emails",
    "queueables": "queueables",
}


class Governor:
    """The count of the queries, rows, calls and so on that an attempt uses. Limits apply to each chunk separately."""

    def __init__(self, ceilings: dict[str, float]) -> None:
        self._ceilings, self._chunk_size = ceilings, 0
        self._total: Usage = {}  # The total and the peak cover the attempt's earlier chunks.
        self._peak: Usage = {}
        self._needs_measuring = "cpu_s" in ceilings or "heap_mb" in ceilings
        self._lock = threading.Lock()
        self._used: Usage = {}
        self._requests_done = 0
        self._used_by_done_requests: Usage = {}
        self._cpu_before = time.process_time()
        self.breach: LimitExceeded | None = None

    def begin_chunk(self, size: int) -> None:
        if self._chunk_size:
            self.close()
            self._total, self._peak = self._sums()
            self._used, self._requests_done, self._used_by_done_requests = {}, 0, {}
            self._cpu_before = time.process_time()
        self._chunk_size = size

    def watch_heap(self) -> None:
        """Start measuring heap growth, so that the records loaded before this call do not count.

        Tracing slows Python down, so it is turned on only if there is a heap limit.
        """
        if "heap_mb" in self._ceilings:
            tracemalloc.start()

    def charge(self, amounts: Usage) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._used[name] = self._used.get(name, 0) + amount
        if self._ceilings:
            self.check()

    def refund(self, amounts: Usage) -> None:
        """Take back the usage of a transaction that was rolled back to be run again."""
        with self._lock:
            for name, amount in amounts.items():
                self._used[name] = self._used.get(name, 0) - amount
            self._requests_done, self._used_by_done_requests = 0, {}

    def request_done(self) -> None:
        """Check the limits, and remember the usage so far, from which an error can suggest a batch size."""
        self.check()
        with self._lock:
            self._requests_done += 1
            self._used_by_done_requests = dict(self._used)

    def check(self) -> None:
        """Raise LimitExceeded if a limit has been passed, now or at any earlier time in the attempt."""
        if self._needs_measuring:
            self._measure()
        for name, ceiling in self._ceilings.items():
            if self.breach is None and self._used.get(name, 0) > ceiling:
                self.breach = LimitExceeded(self._explain(name, ceiling))
        if self.breach:
            raise self.breach

    def most_within_limits(self, requests: int) -> int | None:
        """Return how many requests like the current chunk's would use most of some limit, or None if none applies."""
        shares = [self._used.get(name, 0) / ceiling for name, ceiling in self._ceilings.items() if ceiling]
        return max(1, int(_SAFE_SHARE * requests / max(shares))) if any(shares) else None

    def uses(self) -> dict[str, Use]:
        self._measure()
        return {name: Use(self._used.get(name, 0), self._ceilings.get(name)) for name in _NAMES}

    def usage(self) -> tuple[Usage, Usage]:
        """Return the attempt's total usage and, if it had several chunks, the most that any one chunk used."""
        total, peak = ({name: round(used, 4) for name, used in sums.items() if used} for sums in self._sums())
        return total, peak if self._total else {}

    def take_usage(self) -> Usage:
        """Return the usage since this was last called. It is for an attempt that has no limits."""
        with self._lock:
            usage, _ = self.usage()
            self._used, self._cpu_before = {}, time.process_time()
        return usage

    def _sums(self) -> tuple[Usage, Usage]:
        self._measure()
        total, peak = dict(self._total), dict(self._peak)
        for name, used in list(self._used.items()):
            total[name], peak[name] = total.get(name, 0) + used, max(peak.get(name, 0), used)
        return total, peak

    def close(self) -> None:
        if "heap_mb" in self._ceilings:
            self._measure()
            tracemalloc.stop()

    def _measure(self) -> None:
        self._used["cpu_s"] = time.process_time() - self._cpu_before
        if "heap_mb" in self._ceilings and tracemalloc.is_tracing():
            self._used["heap_mb"] = tracemalloc.get_traced_memory()[1] / MB

    def _explain(self, name: str, ceiling: float) -> str:
        problem = f"Too many {_NAMES[name]}: {round(self._used[name], 2):,}, and the limit `{name}` is {ceiling:,g}."
        if used := self._used_by_done_requests.get(name):
            each = used / self._requests_done
            if fitting := int(ceiling / each + 1e-9):
                return f"{problem} Each request uses about {each:,.3g}, so a batch_size of {fitting} would fit."
        return f"{problem} Use a smaller batch_size." if self._chunk_size > 1 else problem
