"""Routes about the service as a whole."""

from collections.abc import AsyncGenerator
from typing import Annotated

import anyio
from msgspec import Meta
from starlette.responses import Response

from batchwright import __version__, bounds
from batchwright.api import streams
from batchwright.api.call import Call
from batchwright.api.query_strings import AsOfQuery, ShortListPaging
from batchwright.api.routes import Routes
from batchwright.protocol.http import Allowance, HeadView, Health, JobClasses, LimitsView
from batchwright.refusal import Unavailable
from batchwright_events.statuses import Role
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.folds.statistics import MINUTES_A_DAY, OVERALL, executions_in_last_day
from batchwright_projections.replay import ledger_as_of
from batchwright_projections.views.attempts import SlotsView, slots_view
from batchwright_projections.views.statistics import StatisticsView
from batchwright_projections.views.types import JobView, Listing

routes = Routes()


class StatisticsQuery(AsOfQuery):
    minutes: Annotated[int, Meta(ge=1, le=MINUTES_A_DAY, description="The period of throughput and slot use.")] = 60


@routes.add("GET", "/v1/queue", Role.VIEWER)
async def get_queue(call: Call, query: ShortListPaging) -> Listing[JobView]:
    """List the flex queue, the next job first."""
    return query.page_of((await call.service.reader().flex_queue()).items)


@routes.add("GET", "/v1/slots", Role.VIEWER)
async def get_slots(call: Call) -> SlotsView:
    """Show the active jobs, and what each slot runs."""
    rows = call.service.reader().rows
    return await rows.resolve(slots_view, rows)


@routes.add("GET", "/v1/head", Role.VIEWER)
async def get_head(call: Call) -> HeadView:
    """Show the position and hash of the ledger's last event. While they stay the same, nothing has happened."""
    head = await call.service.store.head()
    return HeadView(head.position, head.hash.hex())


@routes.add("GET", "/v1/changes", Role.VIEWER, streams=(streams.MEDIA_TYPE,))
async def watch_changes(call: Call) -> Response:
    """Stream the ledger's last position, up to twice a second, as a cue to read again."""
    feeds = call.service.feeds

    async def frames() -> AsyncGenerator[bytes]:
        while not feeds.closed:
            committed, position = feeds.committed, (await call.service.store.head()).position
            yield streams.frame(position, b"%d" % position)
            await committed.wait()
            await anyio.sleep(0.5)

    return streams.Stream(call, frames())


@routes.add("GET", "/metrics", Role.VIEWER, streams=("text/plain",))
async def get_metrics(call: Call) -> Response:
    """Show metrics for Prometheus."""
    from batchwright.api.metrics import ProcessMetrics, exposition  # A command's own service starts sooner without it.

    rows, service = call.service.reader().rows, call.service
    is_writable = not service.role.ledger_fault
    process = ProcessMetrics(
        service.clock.now(), (await service.store.head()).position, service.feeds.streams, is_writable
    )
    text = await rows.resolve(exposition, rows, process)
    return Response(text, media_type="text/plain; version=0.0.4")


@routes.add("GET", "/v1/stats", Role.VIEWER)
async def get_statistics(call: Call, query: StatisticsQuery) -> StatisticsView:
    """Show statistics, overall and for each job class."""
    if query.as_of is None:
        return await call.service.reader().statistics(call.service.clock.now(), query.minutes)
    until = await call.moment(query.as_of)
    async with ledger_as_of(call.service.store, until) as (reader, last_at):
        at = (last_at or call.service.clock.now()) if isinstance(until, int) else until
        return await reader.statistics(at, query.minutes)


@routes.add("GET", "/v1/limits", Role.VIEWER)
async def get_limits(call: Call) -> LimitsView:
    """Show the limits in force, and how much of each is used."""
    settings, reader = call.service.settings, call.service.reader()
    queue, ceilings = await reader.row(QUEUE), settings.ceilings()
    executions = executions_in_last_day(await reader.row(OVERALL), call.service.clock.now())
    daily = ceilings.pop("daily_executions", None)
    busy = len((await reader.rows.resolve(slots_view, reader.rows)).running)
    return LimitsView(
        profile=settings.limits.profile,
        per_attempt={"elapsed_s": settings.attempt_timeout_s, "memory_mb": settings.worker_memory_mb} | ceilings,
        daily_executions=Allowance(executions, daily),
        slots=Allowance(busy, settings.slots),
        active_jobs=Allowance(len(queue.active), settings.slots),
        flex_queue=Allowance(len(queue.flex), settings.flex_queue),
        unfinished_jobs=Allowance(queue.unfinished, bounds.UNFINISHED_JOBS),
        max_records=settings.max_records,
    )


@routes.add("GET", "/v1/job-classes", Role.VIEWER)
async def list_job_classes(call: Call, query: ShortListPaging) -> JobClasses:
    """List the classes that can be submitted, with the schemas of their parameters, and what cannot be loaded."""
    described = await call.service.intake.describe()
    page = query.page_of(described.classes)
    return JobClasses(page.items, described.problems, page.next)


@routes.add("GET", "/healthz", None)
async def check_health(call: Call) -> Health:
    """Answer as long as the process lives."""
    return Health("ok", __version__)


@routes.add("GET", "/readyz", None)
async def check_readiness(call: Call) -> Health:
    """Answer 503 while the service is stopping, has no leader, or its ledger cannot be written."""
    service = call.service
    if service.is_stopping or not await service.role.has_leader():
        raise Unavailable("The service is not taking work.", "stopping" if service.is_stopping else "no_leader")
    if fault := service.role.ledger_fault:
        raise Unavailable(fault, "ledger_unwritable")
    return Health("ready", __version__)
