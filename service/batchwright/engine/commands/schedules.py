"""Commands that create and delete named schedules."""

from datetime import datetime

from msgspec import Struct

from batchwright import bounds
from batchwright.engine.creation import check_predecessor
from batchwright.engine.cron import Cron
from batchwright.engine.state import State
from batchwright.protocol.submission import NewJob
from batchwright.refusal import Busy, Invalid, NotFound, WrongStatus, suggest
from batchwright.validation import check_name
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.types import MissedPolicy
from batchwright_projections.folds.schedules import CALENDAR


class CreateSchedule(Struct):
    name: str
    cron: str
    timezone: str
    missed: MissedPolicy
    overlap: bool
    new: NewJob

    def decide(self, state: State, now: datetime) -> list[Draft]:
        check_name(self.name)
        names = state.rows.get(CALENDAR).next_at
        if self.name in names:
            raise WrongStatus(f"There is already a schedule named {self.name!r}. Delete it first.", "schedule_exists")
        if len(names) >= bounds.SCHEDULES:
            raise Busy(f"There can be {bounds.SCHEDULES:,} schedules. Delete one first.", "too_many_schedules")
        if not self.new.start or self.new.spec.options.scheduled_at:
            raise Invalid("A schedule starts its jobs itself, so its submission cannot set `start` or `scheduled_at`.")
        check_predecessor(state, self.new)
        if (next_at := Cron(self.cron, self.timezone).next_after(now)) is None:
            raise Invalid(f"The cron expression {self.cron!r} names no time in the future.")
        spec, pages = self.new.spec, self.new.pages
        created = e.ScheduleCreated(
            self.name, self.cron, self.timezone, self.missed, self.overlap, spec, next_at, pages
        )
        return [Draft(None, created)]


class DeleteSchedule(Struct):
    name: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        if self.name not in (names := state.rows.get(CALENDAR).next_at):
            raise NotFound(f"There is no schedule named {self.name[:100]!r}. {suggest(self.name, names)}")
        return [Draft(None, e.ScheduleDeleted(self.name))]
