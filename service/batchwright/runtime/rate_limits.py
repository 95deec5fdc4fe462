"""Rate limits. Workers ask here before each request, so a limit holds across threads, and across jobs that share it."""

from batchwright.protocol.messages import Answer

_HORIZON_S = 1  # a worker waits this long for its turn; for longer, it gives its slot back


class RateLimiter:
    def __init__(self) -> None:
        self._turns: dict[str, tuple[float, float]] = {}  # by limit: when the next request may start, and at what rate

    def ask(self, limit: str, rate: float, count: int, now_s: float) -> Answer:
        next_s, old_rate = self._turns.get(limit, (now_s, rate))
        wait_s = max(next_s - now_s, 0) * min(old_rate / rate, 1)  # a limit that is raised takes effect at once
        if wait_s > _HORIZON_S:
            return Answer(False, wait_s - _HORIZON_S / 2)
        self._turns[limit] = now_s + wait_s + count / rate, rate
        return Answer(True, wait_s)

    def forget(self, limit: str) -> None:
        self._turns.pop(limit, None)
