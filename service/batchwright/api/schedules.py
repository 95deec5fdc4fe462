"""Routes for named schedules."""

from datetime import datetime
from itertools import islice

import msgspec

from batchwright.api.routes import Call, Routes
from batchwright.engine.commands.schedules import CreateSchedule, DeleteSchedule
from batchwright.engine.cron import Cron
from batchwright.protocol.http import NewSchedule
from batchwright.validation import zone
from batchwright_events.statuses import Role
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES, Schedule
from batchwright_projections.views.types import Listing, ScheduleView

routes = Routes()


@routes.add("GET", "/v1/schedules", Role.VIEWER)
async def list_schedules(call: Call) -> Listing[ScheduleView]:
    """List the schedules, with their next runs."""
    rows, now = call.service.reader().rows, call.service.clock.now()
    names = sorted((await rows.resolve(rows.get, CALENDAR)).next_at)
    found = [await rows.resolve(rows.find, SCHEDULES, name) for name in names]
    return Listing([_view(schedule, now) for schedule in found if schedule])


@routes.add("POST", "/v1/schedules", Role.OPERATOR, status=201)
async def create_schedule(call: Call, body: NewSchedule) -> ScheduleView:
    """Submit a job at the times of a cron expression, in five-field form or in Salesforce's."""
    service = call.service
    timezone = zone(body.timezone or service.settings.timezone).key
    new = await service.intake.review(msgspec.json.encode(body.submission), call.caller.name)
    await call.execute(CreateSchedule(body.name, body.cron, timezone, body.missed, body.overlap, new))
    return _view(await service.reader().row(SCHEDULES, body.name), service.clock.now())


@routes.add("DELETE", "/v1/schedules/{name}", Role.OPERATOR, status=204)
async def delete_schedule(call: Call, name: str) -> None:
    """Delete a schedule. The jobs that it has submitted go on."""
    await call.execute(DeleteSchedule(name))


def _view(schedule: Schedule, now: datetime) -> ScheduleView:
    created, spec = schedule.created, schedule.created.spec
    next_runs = list(islice(Cron(created.cron, created.timezone).times_after(now), 5))
    history = schedule.fired, schedule.skipped, schedule.last_job, schedule.created_by, schedule.created_at
    return ScheduleView(
        created.name,
        created.cron,
        created.timezone,
        created.missed,
        created.overlap,
        spec.job,
        spec.params,
        spec.options,
        next_runs,
        *history,
    )
