"""The window of an attempt's requests: those that wait for a worker thread, run, or have ended and are not reported.

If the window slides, one more thread reports what has ended and adds the next chunk, before the waiting requests run
out. So a slow request keeps only its own worker thread.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable

from batchwright.protocol.receipt import WHOLE
from batchwright.worker.cursor import ChunkCursor

_REPORT_EVERY_S = 1


class Window:
    def __init__(self, width: int, *, slides: bool) -> None:
        self._width, self._slides = width, slides
        self.added, self.is_closed = 0, False  # Once it is closed, no more requests begin.
        self._waiting: deque[tuple[ChunkCursor, int]] = deque()
        self._began_s: dict[int, float] = {}
        self._ended: set[int] = set()
        self._left_out: set[int] = set()
        self._awaiting_report: set[int] = set()  # No request begins until the service has heard of these.
        self._expects_chunk, self._reported_s = True, time.monotonic()
        self._lock = threading.RLock()
        self._may_begin, self._may_report = threading.Condition(self._lock), threading.Condition(self._lock)

    def add(self, cursor: ChunkCursor) -> None:
        with self._lock:
            self._waiting += ((cursor, number) for number in cursor.chunks[WHOLE])
            self.added += len(cursor.chunks[WHOLE])

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._may_begin.notify_all()
            self._may_report.notify()

    @property
    def is_busy(self) -> bool:
        return bool(self._began_s)

    # The worker threads call the next four methods.

    def wait_for_request(self) -> bool:
        """Return True once a request may begin, or False if there will be no more."""
        with self._lock:
            while self._slides and not self.is_closed and (self._awaiting_report or not self._waiting):
                self._may_begin.wait()
            return bool(self._waiting) and not self.is_closed

    def take(self) -> tuple[ChunkCursor, int] | None:
        with self._lock:
            if not self.wait_for_request():
                return None
            cursor, number = self._waiting.popleft()
            self._began_s[number] = time.monotonic()
            self._wake_reporter()
            return cursor, number

    def end(self, number: int, *, must_report: bool) -> None:
        """Note that a request is over. With `must_report`, the service must hear of it before another begins."""
        with self._lock:
            del self._began_s[number]
            self._ended.add(number)
            if must_report and not self._slides:
                self.close()
            elif must_report:
                self._awaiting_report.add(number)
            self._wake_reporter()

    def abandon(self, number: int | None) -> None:
        """Close the window because a worker thread has failed, and count its last request as no longer running."""
        with self._lock:
            self._began_s.pop(number or 0, None)
            self.close()

    # The thread that reports calls the rest.

    @property
    def needs_chunk(self) -> bool:
        return len(self._waiting) < self._width and not self.is_closed

    def wait_until_report_is_due(self) -> bool:
        """Return True when there is something to report or to ask for, and False when no request is left."""
        with self._lock:
            while not self._is_urgent():
                if self._is_over():
                    return False
                left_s = self._reported_s + _REPORT_EVERY_S - time.monotonic()
                if left_s <= 0 and (self._ended or not self.is_closed):
                    break
                self._may_report.wait(left_s if left_s > 0 else None)
            return True

    def longest_running_s(self) -> float:
        with self._lock:
            return time.monotonic() - min(self._began_s.values(), default=time.monotonic())

    def unfinished(self) -> list[int]:
        with self._lock:
            return [*self._began_s, *(number for _, number in self._waiting)]

    def take_ended(self, excluding: Iterable[int]) -> set[int]:
        """Return the requests to report now. Those that are left out are offered again the next time."""
        with self._lock:
            ended, self._ended = self._ended | self._left_out, set()
            self._left_out = ended.intersection(excluding)
            return ended - self._left_out

    def take_unstarted(self) -> list[int]:
        """Return the requests that will never begin because the window has closed."""
        with self._lock:
            return [self._waiting.popleft()[1] for _ in range(len(self._waiting) if self.is_closed else 0)]

    def resume(self, chunk: ChunkCursor | None, *, has_asked: bool) -> None:
        """Let requests begin again after a report, and add the chunk that the service has answered with."""
        with self._lock:
            self._awaiting_report &= self._ended
            self._expects_chunk, self._reported_s = chunk is not None or not has_asked, time.monotonic()
            if chunk:
                self.add(chunk)
            self._may_begin.notify_all()

    def _is_urgent(self) -> bool:
        if self.is_closed:
            return self.is_busy and bool(self._waiting)
        return bool(self._awaiting_report) or (self.needs_chunk and self._expects_chunk)

    def _is_over(self) -> bool:
        return not self.is_busy and (self.is_closed or not self._waiting)

    def _wake_reporter(self) -> None:
        if self._is_urgent() or self._is_over() or len(self._ended) == 1:
            self._may_report.notify()
