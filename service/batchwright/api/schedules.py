"""Routes for named schedules."""

from itertools import islice

import msgspec
from msgspec import UNSET, structs

from batchwright.api.call import Call
from batchwright.api.query_strings import ShortListPaging
from batchwright.api.routes import Routes
from batchwright.engine.commands import schedules
from batchwright.engine.cron import Cron
from batchwright.protocol.http import NewSchedule, ScheduleChanges, given_fields
from batchwright.protocol.submission import was_given_records
from batchwright.refusal import Invalid
from batchwright.validation import zone
from batchwright_events.statuses import Role
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES, Schedule
from batchwright_projections.views.types import JobView, Listing, ScheduledJob, ScheduleView

routes = Routes()

_NEXT_RUNS = 5


@routes.add("GET", "/v1/schedules", Role.VIEWER)
async def list_schedules(call: Call, query: ShortListPaging) -> Listing[ScheduleView]:
    """List the schedules, with their next runs."""
    rows = call.service.reader().rows
    names = query.page_of(sorted((await rows.resolve(rows.get, CALENDAR)).next_at))
    found = [await rows.resolve(rows.find, SCHEDULES, name) for name in names.items]
    return Listing([await _view(call, schedule) for schedule in found if schedule], names.next)


@routes.add("POST", "/v1/schedules", Role.OPERATOR, status=201)
async def create_schedule(call: Call, body: NewSchedule) -> ScheduleView:
    """Submit a job at the times of a cron expression, in five-field form or in Salesforce's."""
    service = call.service
    timezone = zone(body.timezone or service.settings.timezone).key
    new = await service.intake.review(msgspec.json.encode(body.submission), call.caller.name)
    await call.execute(schedules.CreateSchedule(body.name, body.cron, timezone, body.missed, body.overlap, new))
    return await get_schedule(call, body.name)


@routes.add("GET", "/v1/schedules/{name}", Role.VIEWER)
async def get_schedule(call: Call, name: str) -> ScheduleView:
    """Show a schedule: what it submits, when, and its last jobs."""
    return await _view(call, await _find(call, name))


@routes.add("PATCH", "/v1/schedules/{name}", Role.OPERATOR)
async def change_schedule(call: Call, name: str, body: ScheduleChanges) -> ScheduleView:
    """Change a schedule's times, or what it submits. The jobs that it has submitted stay as they are."""
    intake, actor, changes = call.service.intake, call.caller.name, given_fields(body)
    params, options, _ = (changes.pop(field, None) for field in ("params", "options", "submission"))
    if "timezone" in changes:
        changes["timezone"] = zone(changes["timezone"] or call.service.settings.timezone).key
    command = schedules.ChangeSchedule(name, changes)
    if body.submission is not UNSET:
        if params is not None or options is not None:
            raise Invalid("`submission` replaces the whole, so it cannot go with `params` or `options`.")
        command.new = await intake.review(msgspec.json.encode(body.submission), actor)
    elif params is not None or options is not None:
        spec = command.edited = (await _find(call, name)).created.spec
        edited = structs.replace(spec, params=spec.params | (params or {}))
        command.new = await intake.review_again(edited, given_fields(options) if options else {}, actor)
    await call.execute(command)
    return await get_schedule(call, name)


@routes.add("POST", "/v1/schedules/{name}/pause", Role.OPERATOR)
async def pause_schedule(call: Call, name: str) -> ScheduleView:
    """Have a schedule submit no more jobs until it is resumed. The jobs that it has submitted go on."""
    await call.execute(schedules.PauseSchedule(name))
    return await get_schedule(call, name)


@routes.add("POST", "/v1/schedules/{name}/resume", Role.OPERATOR)
async def resume_schedule(call: Call, name: str) -> ScheduleView:
    """Let a paused schedule go on from its next time. It does not make up for the times that it was paused."""
    await call.execute(schedules.ResumeSchedule(name))
    return await get_schedule(call, name)


@routes.add("POST", "/v1/schedules/{name}/run", Role.OPERATOR, status=201)
async def run_schedule(call: Call, name: str) -> JobView:
    """Submit a schedule's job now, and answer with that job."""
    events = await call.service.execute(schedules.RunSchedule(name), call.caller.name)
    return await call.service.job(events[0].job or "")


@routes.add("DELETE", "/v1/schedules/{name}", Role.OPERATOR, status=204)
async def delete_schedule(call: Call, name: str) -> None:
    """Delete a schedule. The jobs that it has submitted go on."""
    await call.execute(schedules.DeleteSchedule(name))


async def _find(call: Call, name: str) -> Schedule:
    rows = call.service.reader().rows
    return await rows.resolve(schedules.find_schedule, rows, name)


async def _view(call: Call, schedule: Schedule) -> ScheduleView:
    created, rows = schedule.created, call.service.reader().rows
    times = Cron(created.cron, created.timezone).times_after(call.service.clock.now())
    jobs = [await rows.resolve(rows.find, JOBS, id) for id in schedule.last_jobs]
    records = schedule.records + sum(page.count for page in created.pages)
    return ScheduleView(
        name=created.name,
        cron=created.cron,
        timezone=created.timezone,
        missed=created.missed,
        overlap=created.overlap,
        job=created.spec.job,
        params=created.spec.params,
        options=created.spec.options,
        next_runs=[] if schedule.is_paused else list(islice(times, _NEXT_RUNS)),
        fired=schedule.fired,
        skipped=schedule.skipped,
        last_job=schedule.last_job,
        created_by=schedule.created_by,
        created_at=schedule.created_at,
        paused=schedule.is_paused,
        query=created.spec.query,
        requests=records if was_given_records(created.spec) else 0,
        last_jobs=[ScheduledJob(job.id, job.status, job.outcome, job.created_at) for job in jobs if job],
    )
