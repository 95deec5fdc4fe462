"""The rows of named schedules, and their fold."""

from datetime import datetime

from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_projections.rows import Rows, Table


class Schedule(Struct):
    created: e.ScheduleCreated
    created_by: str
    created_at: datetime
    fired: int = 0
    skipped: int = 0
    last_job: str | None = None


class Calendar(Struct):
    """The next time of every schedule, by name. It is None for a schedule that will not fire again."""

    next_at: dict[str, datetime | None] = {}


SCHEDULES = Table("schedules", Schedule)
CALENDAR = Table("calendar", Calendar, blank=Calendar)


def fold_schedules(rows: Rows, event: Event) -> None:
    match body := event.body:
        case e.ScheduleCreated():
            rows.edit(CALENDAR).next_at[body.name] = body.next_at
            rows.put(SCHEDULES, body.name, 0, Schedule(body, event.actor, event.at))
        case e.ScheduleFired() | e.ScheduleSkipped():
            schedule = rows.edit(SCHEDULES, body.name)
            rows.edit(CALENDAR).next_at[body.name] = body.next_at
            if isinstance(body, e.ScheduleFired):
                schedule.fired, schedule.last_job = schedule.fired + 1, body.job
            else:
                schedule.skipped += body.count
        case e.ScheduleDeleted():
            del rows.edit(CALENDAR).next_at[body.name]
            rows.put(SCHEDULES, body.name, 0, None)
