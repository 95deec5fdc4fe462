"""Rate limits. Workers ask here before each request, so a limit holds across threads, and across jobs that share it."""

from typing import NamedTuple

from batchwright.protocol.messages import Answer

_MAX_WORKER_WAIT_S = 1  # A worker that would have to wait longer than this gives its slot back.


class _NextStart(NamedTuple):
    """When a limit next lets a request start, and the rate from which that time was worked out."""

    at_s: float
    rate: float


class RateLimiter:
    def __init__(self) -> None:
        self._next_starts: dict[str, _NextStart] = {}

    def ask(self, limit: str, rate: float, count: int, now_s: float) -> Answer:
        """Grant `count` requests a start after a short wait, or refuse and say how long to wait before asking again."""
        next_s, old_rate = self._next_starts.get(limit, _NextStart(now_s, rate))
        wait_s = max(next_s - now_s, 0) * min(old_rate / rate, 1)  # A raised limit takes effect at once.
        if wait_s > _MAX_WORKER_WAIT_S:
            return Answer(False, wait_s - _MAX_WORKER_WAIT_S / 2)
        self._next_starts[limit] = _NextStart(now_s + wait_s + count / rate, rate)
        return Answer(True, wait_s)

    def forget(self, limit: str) -> None:
        self._next_starts.pop(limit, None)
