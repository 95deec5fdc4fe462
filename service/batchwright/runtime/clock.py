"""The source of the time that the engine's rules are given. Tests replace it."""

from contextlib import AbstractContextManager
from datetime import UTC, datetime

import anyio

from batchwright.engine.state import NEVER

# Sleeping uses the monotonic clock, so a long sleep would miss a change of the time or a suspended machine.
_LONGEST_SLEEP_S = 60


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def until(self, moment: datetime, *, is_idle: bool) -> AbstractContextManager[object]:
        """Return a context manager that cancels its block at `moment` or sooner.

        `is_idle` says that no attempt is running, which lets a test's clock skip ahead.
        """
        return anyio.move_on_after(
            None if moment == NEVER else min((moment - self.now()).total_seconds(), _LONGEST_SLEEP_S)
        )
