"""Workers take turns to write to a SQLite file, so that they queue in the kernel and never poll for its lock."""

import fcntl
import os
import struct
import threading
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from batchwright.databases.dialect import Heartbeat
from batchwright.databases.errors import OwnLockBusy

_WINDOW_S = 2.0
_BUSY_SHARE = 0.85
_GAP_S = 0.11  # SQLite's busy handler sleeps for up to 0.1 s.
# The lock file holds when the current window began, and for how long the lock has been held in it.
_TALLY = struct.Struct("dd")

_THREAD_LOCKS: dict[str, threading.Lock] = {}


class WriteLock:
    """One connection's handle on the lock file for a SQLite database. The kernel releases a dead worker's lock."""

    def __init__(self, folder: Path, database: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = os.open(folder / sha256(os.fsencode(database)).hexdigest()[:16], os.O_RDWR | os.O_CREAT, 0o600)
        self._since = 0.0
        # A worker's threads queue on this lock first, so that only a wait for another worker suspends the attempt's
        # time-out.
        self._within_process = _THREAD_LOCKS.setdefault(database, threading.Lock())

    def acquire(self, heartbeat: Heartbeat, *, wait: bool) -> None:
        if not self._within_process.acquire(wait):
            raise OwnLockBusy
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                self._within_process.release()
                raise OwnLockBusy from None
            with heartbeat.waiting():
                fcntl.flock(self._file, fcntl.LOCK_EX)
        self._let_others_in()
        self._since = time.monotonic()

    def release(self) -> None:
        began, held_s = self._read_tally()
        self._write_tally(began, held_s + time.monotonic() - self._since)
        fcntl.flock(self._file, fcntl.LOCK_UN)
        self._within_process.release()

    def close(self) -> None:
        os.close(self._file)

    def _let_others_in(self) -> None:
        """Pause briefly if workers have held the lock for most of the last window of time.

        Workers that hand the lock straight to one another would starve other programs, which only poll for it.
        """
        began, held_s = self._read_tally()
        elapsed_s = time.monotonic() - began
        if not 0 <= elapsed_s < _WINDOW_S:
            if 0 < elapsed_s * _BUSY_SHARE < held_s:
                time.sleep(_GAP_S)
            self._write_tally(time.monotonic(), 0)

    def _write_tally(self, began: float, held_s: float) -> None:
        with suppress(OSError):  # The tally is only a courtesy to other programs, so it must not fail a commit.
            os.pwrite(self._file, _TALLY.pack(began, held_s), 0)

    def _read_tally(self) -> tuple[float, float]:
        return _TALLY.unpack(os.pread(self._file, _TALLY.size, 0).ljust(_TALLY.size, b"\0"))
