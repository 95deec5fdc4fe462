"""The rows of named schedules, and their fold."""

from datetime import datetime

from msgspec import Struct, structs

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_projections.rows import Rows, Table

_JOBS_KEPT = 10


class Schedule(Struct):
    created: e.ScheduleCreated  # Later changes are applied to it.
    created_by: str
    created_at: datetime
    fired: int = 0
    skipped: int = 0
    last_job: str | None = None
    earlier_jobs: list[str] = []  # These came before `last_job`, and the newest is first.
    is_paused: bool = False
    records: int = 0
    records_at: int | None = None  # The payload at this position has the records that its jobs get.

    @property
    def last_jobs(self) -> list[str]:
        return [self.last_job, *self.earlier_jobs] if self.last_job else []


class Calendar(Struct):
    """The next time of every schedule, by name. It is None for a schedule that is paused, or will not fire again."""

    next_at: dict[str, datetime | None] = {}


SCHEDULES = Table("schedules", Schedule)
CALENDAR = Table("calendar", Calendar, blank=Calendar)


def fold_schedules(rows: Rows, event: Event) -> None:
    match body := event.body:
        case e.ScheduleCreated():
            rows.edit(CALENDAR).next_at[body.name] = body.next_at
            rows.put(SCHEDULES, body.name, 0, Schedule(body, event.actor, event.at))
        case e.ScheduleChanged():
            schedule = rows.edit(SCHEDULES, body.name)
            rows.edit(CALENDAR).next_at[body.name] = body.next_at
            schedule.created = structs.replace(schedule.created, **structs.asdict(body))
        case e.ScheduleRecordsStored():
            schedule = rows.edit(SCHEDULES, body.name)
            schedule.created = structs.replace(schedule.created, pages=[])
            schedule.records, schedule.records_at = body.count, event.position if event.has_payload else None
        case e.SchedulePaused() | e.ScheduleResumed():
            schedule = rows.edit(SCHEDULES, body.name)
            rows.edit(CALENDAR).next_at[body.name] = body.next_at if isinstance(body, e.ScheduleResumed) else None
            schedule.is_paused = isinstance(body, e.SchedulePaused)
        case e.ScheduleFired() | e.ScheduleSkipped():
            schedule = rows.edit(SCHEDULES, body.name)
            rows.edit(CALENDAR).next_at[body.name] = body.next_at
            if isinstance(body, e.ScheduleFired):
                schedule.earlier_jobs = schedule.last_jobs[: _JOBS_KEPT - 1]
                schedule.fired, schedule.last_job = schedule.fired + 1, body.job
            else:
                schedule.skipped += body.count
        case e.ScheduleDeleted():
            del rows.edit(CALENDAR).next_at[body.name]
            rows.put(SCHEDULES, body.name, 0, None)
