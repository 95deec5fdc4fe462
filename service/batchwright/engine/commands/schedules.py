"""Commands that create, steer and delete named schedules."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, structs

from batchwright import bounds
from batchwright.engine.commands.submissions import check_room
from batchwright.engine.creation import check_predecessor, check_start, create_job
from batchwright.engine.cron import Cron
from batchwright.engine.scheduler.schedules import pages_of
from batchwright.engine.state import State
from batchwright.protocol.submission import NewJob
from batchwright.refusal import Busy, Gone, Invalid, NotFound, WrongStatus, suggest
from batchwright.validation import check_name
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import ENDED
from batchwright_events.types import MissedPolicy, Page, Spec
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES, Schedule
from batchwright_projections.rows import Rows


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
        _check_submission(state, self.new)
        next_at = _first_time(self.cron, self.timezone, now)
        created = e.ScheduleCreated(
            self.name, self.cron, self.timezone, self.missed, self.overlap, self.new.spec, next_at
        )
        return [Draft(None, created), *([_store_records(self.name, self.new.pages, None)] if self.new.pages else [])]


class ChangeSchedule(Struct):
    """Change any of a schedule's `cron`, `timezone`, `missed` and `overlap`, and with `new` what it submits."""

    name: str
    changes: dict[str, Any]
    new: NewJob | None = None
    edited: Spec | None = None  # If `new` is an edit of this submission, the schedule keeps its records.

    def decide(self, state: State, now: datetime) -> list[Draft]:
        schedule = find_schedule(state.rows, self.name)
        old, next_at = schedule.created, state.rows.get(CALENDAR).next_at[self.name]
        if self.edited and self.edited != old.spec:
            raise WrongStatus(f"Somebody else has just changed the schedule {self.name!r}. Look at it, and try again.")
        if self.new:
            _check_submission(state, self.new)
        spec = self.new.spec if self.new else old.spec
        changed = e.ScheduleChanged(self.name, old.cron, old.timezone, old.missed, old.overlap, spec, next_at)
        changed = structs.replace(changed, **self.changes)
        if (changed.cron, changed.timezone) != (old.cron, old.timezone):
            first_time = _first_time(changed.cron, changed.timezone, now)
            changed.next_at = None if schedule.is_paused else first_time
        records = (
            [_store_records(self.name, self.new.pages, schedule.records_at)] if self.new and not self.edited else []
        )
        return [Draft(None, changed), *records]


class PauseSchedule(Struct):
    name: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [] if find_schedule(state.rows, self.name).is_paused else [Draft(None, e.SchedulePaused(self.name))]


class ResumeSchedule(Struct):
    name: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        schedule = find_schedule(state.rows, self.name)
        next_at = Cron(schedule.created.cron, schedule.created.timezone).next_after(now)
        return [Draft(None, e.ScheduleResumed(self.name, next_at))] if schedule.is_paused else []


class RunSchedule(Struct):
    """Submit a schedule's job now, also if it is paused. Its times stay as they are."""

    name: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        schedule = find_schedule(state.rows, self.name)
        last = state.rows.find(JOBS, schedule.last_job) if schedule.last_job else None
        if last and last.status not in ENDED and not schedule.created.overlap:
            raise WrongStatus(
                f"The schedule's last job, {last.id}, is {last.status}, and its jobs may not overlap. "
                "Let it end, or abort it."
            )
        if (pages := pages_of(state, schedule)) is None:
            raise Gone(f"The ledger has lost the records of the schedule {self.name!r}. Give it its submission again.")
        check_room(state)
        check_start(state, schedule.created.spec.options, now)
        drafts = create_job(state, NewJob(schedule.created.spec, pages), now, schedule=self.name)
        next_at = state.rows.get(CALENDAR).next_at[self.name]
        return [*drafts, Draft(None, e.ScheduleFired(self.name, now, drafts[0].job or "", next_at))]


class DeleteSchedule(Struct):
    name: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [Draft(None, e.ScheduleDeleted(self.name, find_schedule(state.rows, self.name).records_at))]


class CarryRecordsForward(Struct):
    """Store one schedule's records again, if any has them in the part of the log that is about to be cut off."""

    cut: int

    def decide(self, state: State, now: datetime) -> list[Draft]:
        for name in state.rows.get(CALENDAR).next_at:
            schedule = state.rows.get(SCHEDULES, name)
            if schedule.records_at and schedule.records_at <= self.cut and (pages := pages_of(state, schedule)):
                return [_store_records(name, pages, schedule.records_at)]
        return []


def find_schedule(rows: Rows, name: str) -> Schedule:
    if name not in (names := rows.get(CALENDAR).next_at):
        raise NotFound(f"There is no schedule named {name[:100]!r}. {suggest(name, names)}")
    return rows.get(SCHEDULES, name)


def _check_submission(state: State, new: NewJob) -> None:
    if not new.start or new.spec.options.scheduled_at:
        raise Invalid("A schedule starts its jobs itself, so its submission cannot set `start` or `scheduled_at`.")
    check_predecessor(state, new.spec.options)


def _first_time(cron: str, timezone: str, now: datetime) -> datetime:
    if (next_at := Cron(cron, timezone).next_after(now)) is None:
        raise Invalid(f"The cron expression {cron!r} names no time in the future.")
    return next_at


def _store_records(name: str, pages: list[Page], erases: int | None) -> Draft:
    stored = e.ScheduleRecordsStored(name, sum(page.count for page in pages), erases)
    return Draft(None, stored, msgspec.msgpack.encode(pages) if pages else None)
