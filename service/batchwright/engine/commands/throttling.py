"""The command that passes on the latest answer to whether a throttled job must go on waiting."""

import re
from datetime import datetime, timedelta

from msgspec import Struct

from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import JOBS

# An answer may differ every second, which must not fill the ledger.
_NEW_WORDS_AFTER, _NEW_FIGURES_AFTER = timedelta(seconds=5), timedelta(minutes=1)
_FIGURES = re.compile(r"[\d.,]+")


class UpdateThrottle(Struct):
    job: str
    wait: Wait | None

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.rows.find(JOBS, self.job)
        if job is None or (throttle := job.backoff.throttle) is None or self.wait == throttle.wait:
            return []
        if self.wait:
            has_new_words = _FIGURES.sub("", self.wait.detail) != _FIGURES.sub("", throttle.wait.detail)
            if now - throttle.at < (_NEW_WORDS_AFTER if has_new_words else _NEW_FIGURES_AFTER):
                return []
        return [Draft(job.id, e.JobThrottled(self.wait))]
