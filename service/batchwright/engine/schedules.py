"""Named schedules: the commands that keep them, and the rule that fires them."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile

from msgspec import Struct

from batchwright import bounds
from batchwright.engine.cron import Cron
from batchwright.engine.state import State
from batchwright.engine.submitting import check_predecessor, create_job
from batchwright.refusal import Busy, Invalid, NotFound, WrongStatus, suggest
from batchwright.submission import NewJob
from batchwright.validation import check_name
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.facts import Missed
from batchwright_events.statuses import ENDED
from batchwright_projections.jobs import JOBS
from batchwright_projections.schedules import CALENDAR, SCHEDULES, Schedule

_LATE = timedelta(minutes=1)  # a time that has passed by more than this was missed
_SKIPS_AT_ONCE = 2_000


class CreateSchedule(Struct):
    name: str
    cron: str
    timezone: str
    missed: Missed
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


def schedule_times(state: State) -> Iterator[datetime]:
    if state.attended is None:
        yield from filter(None, state.rows.get(CALENDAR).next_at.values())


def fire_schedules(state: State, now: datetime) -> list[Draft]:
    if state.attended is None:
        for name, due in state.rows.get(CALENDAR).next_at.items():
            if due and due <= now and (drafts := _fire(state, state.rows.get(SCHEDULES, name), due, now)):
                return drafts
    return []


def _fire(state: State, schedule: Schedule, due: datetime, now: datetime) -> list[Draft]:
    created = schedule.created
    cron, name = Cron(created.cron, created.timezone), created.name
    if created.missed != "all":
        passed = [due, *islice(takewhile(lambda at: at <= now, cron.times_after(due)), _SKIPS_AT_ONCE)]
        missed = passed if created.missed == "skip" and now - passed[-1] > _LATE else passed[:-1]
        if missed:
            return [Draft(None, e.ScheduleSkipped(name, due, len(missed), "missed", cron.next_after(missed[-1])))]
    last = state.rows.find(JOBS, schedule.last_job) if schedule.last_job else None
    if last and last.status not in ENDED and not created.overlap:
        if created.missed == "all" and last.created_at >= due:  # catching up: one after another
            return []
        return [Draft(None, e.ScheduleSkipped(name, due, 1, "overlap", cron.next_after(due)))]
    if state.queue.unfinished >= bounds.UNFINISHED_JOBS:
        return []
    drafts = create_job(
        state, NewJob(created.spec, created.pages), now, schedule=name, on_behalf_of=schedule.created_by
    )
    return [Draft(None, e.ScheduleFired(name, due, drafts[0].job or "", cron.next_after(due))), *drafts]
