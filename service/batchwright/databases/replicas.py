"""Working out how far a database's replicas are behind.

A server's own figure is only as fresh as the replica's last reply. So it is checked against where the log stood when we
looked before: a replica that has not got there is at least that far behind, and one that has is at most.
"""

import time
from collections import deque
from typing import NamedTuple

_SAMPLES_KEPT = 10_000


class LagUnknown(Exception):
    """The replicas' lag cannot be read. The message says why."""


class Replica(NamedTuple):
    name: str
    position: int  # It has replayed the log up to here.
    lag_s: float | None


class Replicas(NamedTuple):
    position: int  # The database's own log ends here.
    connected: list[Replica]


class LagWatch:
    """The recent positions of one database's log, by which its replicas' lag is judged."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES_KEPT)
        self._last_positions: set[int] = set()
        self._connected = 0

    def lagging(self, replicas: Replicas, max_lag_s: float, *, needs_proof: bool) -> tuple[str, float] | None:
        """Return the name and the lag of a replica that is too far behind.

        With `needs_proof`, a replica that is behind and has not been seen to move counts as too far behind.
        """
        now, worst = time.monotonic(), None
        if needs_proof and len(replicas.connected) < self._connected:
            raise LagUnknown("a replica has disconnected")
        self._connected = len(replicas.connected)
        for replica in replicas.connected:
            if replica.position < replicas.position:
                lag_s = self._lag_of(replica, now)
                is_stuck = needs_proof and (not self._samples or replica.position in self._last_positions)
                if lag_s > max_lag_s or is_stuck:
                    worst = replica.name, max(lag_s, max_lag_s)
        self._samples.append((now, replicas.position))
        self._last_positions = {replica.position for replica in replicas.connected}
        return worst

    def _lag_of(self, replica: Replica, now: float) -> float:
        at_least_s, at_most_s = 0.0, float("inf")
        for at, position in reversed(self._samples):
            if position <= replica.position:
                at_most_s = now - at
                break
            at_least_s = now - at
        return max(at_least_s, min(replica.lag_s or 0, at_most_s))
