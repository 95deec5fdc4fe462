"""The time for which an instance writes the ledger: its engine, attempts and chores, stopped in the right order."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

import anyio
import structlog
from msgspec import Struct

from batchwright import __version__
from batchwright.engine.engine import Engine
from batchwright.engine.journal import log_routine, log_trouble
from batchwright.engine.postman import Postman
from batchwright.engine.pruning import prune_older
from batchwright.engine.runner import Runner
from batchwright.engine.state import Policy, State
from batchwright.refusal import Unavailable
from batchwright.service import Service
from batchwright.settings import Settings
from batchwright.supervisor.pool import Workers
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Draft
from batchwright_events.store import Store
from batchwright_events.tasks import task_group
from batchwright_projections.replay import has_current_rows, rebuild

log = structlog.get_logger()

_POSTMAN_GRACE_S = 10
_SETTLING_S = 5
_PRUNE_EVERY_S = 3600


class _Boot(Struct):
    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [Draft(None, e.ServiceStarted(state.boot, __version__, state.policy.slots))]


@asynccontextmanager
async def leading(
    service: Service, writer: Store, attempt_workers: Workers, *, attend_all: bool
) -> AsyncIterator[None]:
    """Leaving the block stops the work gracefully; cancelling it stops it at once, which is safe too."""
    head, settings = await writer.head(), service.settings
    if not await has_current_rows(writer):
        if head.position:
            log.info("rebuilding views")
        await rebuild(writer)
    await service.feeds.catch_up()  # with the last commits of the leader before it
    engine = Engine(writer, head, _policy(settings), service.clock, service.feeds, attend_all=attend_all)
    engine.listeners += [log_trouble, log_routine] if attend_all else [log_trouble]  # a command shows its own job
    failure: Exception | None = None
    # The engine outlives the postman, who outlives the attempts.
    async with _running(service, engine), _posting(service, engine), _attempting(service, engine, attempt_workers):
        try:
            await engine.execute(_Boot())
            async with task_group() as chores:
                if settings.retention_days and attend_all:
                    chores.start_soon(_keep_pruned, service, timedelta(settings.retention_days))
                yield
                chores.cancel_scope.cancel()
        except Exception as error:  # raised below, so that the attempts still get their grace
            failure = error
    if failure:
        raise failure


def _policy(settings: Settings) -> Policy:
    daily = settings.ceilings().get("daily_executions")
    sizes = settings.slots, settings.flex_queue, settings.max_records
    return Policy(*sizes, daily, settings.timezone, settings.outage_pause_s, settings.rate_limits)


@asynccontextmanager
async def _running(service: Service, engine: Engine) -> AsyncIterator[None]:
    """Nothing waits between here and the boot command, so that is the engine's first event."""
    service.engine = engine
    service.has_started.set()
    try:
        async with task_group() as tasks:
            tasks.start_soon(engine.run)
            yield
            engine.close()
    finally:
        service.engine = None


@asynccontextmanager
async def _posting(service: Service, engine: Engine) -> AsyncIterator[None]:
    postman = Postman(engine, service.store, service.settings.smtp) if service.settings.smtp else None
    async with task_group() as tasks:
        if postman:
            tasks.start_soon(postman.run)
        yield
        if postman:
            postman.close()
        tasks.cancel_scope.deadline = anyio.current_time() + _POSTMAN_GRACE_S


@asynccontextmanager
async def _attempting(service: Service, engine: Engine, attempt_workers: Workers) -> AsyncIterator[None]:
    assert service.workers is not None
    runner = Runner(engine, service.store, attempt_workers, service.workers, service.settings)
    try:
        async with task_group() as runner.tasks:
            yield
            runner.tasks.cancel_scope.deadline = anyio.current_time() + service.settings.stop_grace_s + _SETTLING_S
            await runner.drain()
    finally:
        runner.tasks = None


async def _keep_pruned(service: Service, retention: timedelta) -> None:
    execute = partial(service.execute, actor=SYSTEM)
    while True:
        with suppress(Unavailable):
            await prune_older(execute, service.store, service.clock.now() - retention, only_payloads=False)
        await anyio.sleep(_PRUNE_EVERY_S)
