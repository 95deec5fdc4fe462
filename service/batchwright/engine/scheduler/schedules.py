"""The scheduler's rule that creates a job whenever a named schedule is due."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile

import msgspec

from batchwright import bounds
from batchwright.engine.creation import create_job
from batchwright.engine.cron import Cron
from batchwright.engine.state import State
from batchwright.protocol.submission import NewJob
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import ENDED
from batchwright_events.types import Page
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES, Schedule

_LATE = timedelta(minutes=1)  # A scheduled time counts as missed once it is this far in the past.
_SKIPS_AT_ONCE = 2_000


def schedule_times(state: State) -> Iterator[datetime]:
    """Yield the next time of each schedule, unless this process runs only its own jobs."""
    if state.runnable_jobs is None:
        yield from filter(None, state.rows.get(CALENDAR).next_at.values())


def fire_schedules(state: State, now: datetime) -> list[Draft]:
    """Fire or skip the first schedule that is due, unless this process runs only its own jobs."""
    if state.runnable_jobs is None:
        for name, due in state.rows.get(CALENDAR).next_at.items():
            if due and due <= now and (drafts := _fire(state, state.rows.get(SCHEDULES, name), due, now)):
                return drafts
    return []


def _fire(state: State, schedule: Schedule, due: datetime, now: datetime) -> list[Draft]:
    """Decide whether a due schedule creates its job, skips missed or overlapping times, or waits."""
    created = schedule.created
    cron, name = Cron(created.cron, created.timezone), created.name
    if created.missed != "all":
        passed = [due, *islice(takewhile(lambda at: at <= now, cron.times_after(due)), _SKIPS_AT_ONCE)]
        missed = passed if created.missed == "skip" and now - passed[-1] > _LATE else passed[:-1]
        if missed:
            return [Draft(None, e.ScheduleSkipped(name, due, len(missed), "missed", cron.next_after(missed[-1])))]
    last_job = state.rows.find(JOBS, schedule.last_job) if schedule.last_job else None
    if last_job and last_job.status not in ENDED and not created.overlap:
        if created.missed == "all" and last_job.created_at >= due:  # Missed times are caught up one job after another.
            return []
        return [Draft(None, e.ScheduleSkipped(name, due, 1, "overlap", cron.next_after(due)))]
    if state.queue.unfinished >= bounds.UNFINISHED_JOBS:
        return []
    if (pages := pages_of(state, schedule)) is None:
        return [Draft(None, e.ScheduleSkipped(name, due, 1, "damaged", cron.next_after(due)))]
    drafts = create_job(state, NewJob(created.spec, pages), now, schedule=name, on_behalf_of=schedule.created_by)
    return [Draft(None, e.ScheduleFired(name, due, drafts[0].job or "", cron.next_after(due))), *drafts]


def pages_of(state: State, schedule: Schedule) -> list[Page] | None:
    """Return the records that the schedule gives its jobs, or None if the ledger has lost them."""
    if schedule.records_at is None:
        return schedule.created.pages
    payload = state.rows.payload(schedule.records_at)
    return None if payload is None else msgspec.msgpack.decode(payload, type=list[Page])
