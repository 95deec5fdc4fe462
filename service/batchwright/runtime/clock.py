"""The engine's only source of time."""

from contextlib import AbstractContextManager
from datetime import UTC, datetime

import anyio

from batchwright.engine.state import NEVER

_LONGEST_SLEEP_S = 60  # a sleep is monotonic, so it would miss a clock that is set, or a machine that was suspended


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def until(self, moment: datetime, *, is_idle: bool) -> AbstractContextManager[object]:
        """A block that is left at that moment or sooner. `is_idle` says that no attempt is running."""
        return anyio.move_on_after(
            None if moment == NEVER else min((moment - self.now()).total_seconds(), _LONGEST_SLEEP_S)
        )
