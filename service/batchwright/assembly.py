"""Putting a service together from its ledger, workers and engine, and taking it apart in the right order."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

import anyio
import structlog
from msgspec import Struct

from batchwright import __version__
from batchwright.databases.address import parse_address
from batchwright.engine.clock import Clock
from batchwright.engine.engine import Engine
from batchwright.engine.journal import log_routine, log_trouble
from batchwright.engine.postman import Postman
from batchwright.engine.pruning import prune_older
from batchwright.engine.runner import Runner
from batchwright.engine.state import Policy, State
from batchwright.folder import Folder
from batchwright.logs import keep_secret
from batchwright.refusal import Unavailable
from batchwright.service import Service
from batchwright.settings import Settings
from batchwright.tasks import task_group
from batchwright.worker.pool import ProcessWorker, Worker, Workers
from batchwright.worker.protocol import Setup
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Draft
from batchwright_events.sqlite import open_reader, open_writer
from batchwright_projections.replay import has_current_rows, rebuild

log = structlog.get_logger()

_POSTMAN_GRACE_S = 10
_SETTLING_S = 5
_PRUNE_EVERY_S = 3600


class _Boot(Struct):
    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [Draft(None, e.ServiceStarted(state.boot, __version__, state.policy.slots))]


def worker_setup(settings: Settings) -> Setup:
    databases = {name: parse_address(text) for name, text in settings.databases.items()}
    secrets = [secret for address in databases.values() for secret in address.secrets]
    secrets += filter(None, [settings.token, settings.smtp.password if settings.smtp else None])
    keep_secret(secrets)
    return Setup(
        sources=settings.jobs,
        hooks=settings.hooks,
        databases=databases,
        ceilings={name: value for name, value in settings.ceilings().items() if name != "daily_executions"},
        attempt_timeout_s=settings.attempt_timeout_s,
        memory_mb=settings.worker_memory_mb,
        max_records=settings.max_records,
        timezone=settings.timezone,
        locks=str(Folder(settings.data_dir).locks),
        can_email=settings.smtp is not None,
        secrets=secrets,
    )


@asynccontextmanager
async def open_for_reading(settings: Settings) -> AsyncIterator[Service]:
    ledger = Folder(settings.data_dir).existing_ledger()
    async with open_reader(ledger) as store:
        if not await has_current_rows(store):
            async with open_writer(ledger) as writer:
                await rebuild(writer)
        yield Service(settings, store, Clock())


@asynccontextmanager
async def open_service(
    settings: Settings,
    *,
    attend_all: bool = True,
    clock: Clock | None = None,
    start_worker: Callable[[Setup], Awaitable[Worker]] = ProcessWorker.start,
    around: Callable[[Service], AbstractAsyncContextManager[object]] | None = None,
) -> AsyncIterator[Service]:
    """Leaving the block stops the service gracefully; cancelling it stops it at once, which is safe too.

    `around` is entered before the engine starts and left after it has stopped. So what it refuses has started nothing,
    and a server in it answers to the end.
    """
    setup, folder = worker_setup(settings), Folder(settings.data_dir)
    folder.create()
    async with AsyncExitStack() as stack:
        writer = await stack.enter_async_context(open_writer(folder.ledger))
        folder.clear_leftovers()
        if not await has_current_rows(writer):
            if (await writer.head()).position:
                log.info("rebuilding views")
            await rebuild(writer)
        service = Service(settings, await stack.enter_async_context(open_reader(folder.ledger)), clock or Clock())
        workers = service.workers = Workers(partial(start_worker, setup), keep=settings.slots + 1)
        stack.push_async_callback(workers.close)
        daily = settings.ceilings().get("daily_executions")
        policy = Policy(settings.slots, settings.flex_queue, settings.max_records, daily, settings.timezone)
        engine = Engine(writer, await writer.head(), policy, service.clock, service.feeds, attend_all=attend_all)
        engine.listeners += [log_trouble, log_routine] if attend_all else [log_trouble]  # a command shows its own job
        if around:
            await stack.enter_async_context(around(service))
        async with _running(service, engine, workers):
            yield service


@asynccontextmanager
async def _running(service: Service, engine: Engine, workers: Workers) -> AsyncIterator[None]:
    """The engine outlives the postman, who outlives the attempts."""
    failure: Exception | None = None
    async with task_group() as core:
        async with task_group() as post:
            postman = service.settings.smtp and Postman(engine, service.store, service.settings.smtp)
            async with task_group() as attempts:
                runner = Runner(engine, service.store, workers, service.settings, attempts)
                core.start_soon(engine.run)
                service.engine = engine
                try:
                    await engine.execute(_Boot())  # in the inbox before the engine first runs, so it is the first event
                    if postman:
                        post.start_soon(postman.run)
                    async with task_group() as chores:
                        if service.settings.retention_days and engine.state.attended is None:
                            chores.start_soon(_keep_pruned, service, timedelta(service.settings.retention_days))
                        yield
                        chores.cancel_scope.cancel()
                except Exception as error:  # raised below, so that the attempts still get their grace
                    failure = error
                runner.drain()
                attempts.cancel_scope.deadline = anyio.current_time() + service.settings.stop_grace_s + _SETTLING_S
            if postman:
                postman.close()
            post.cancel_scope.deadline = anyio.current_time() + _POSTMAN_GRACE_S
        engine.close()
    if failure:
        raise failure


async def _keep_pruned(service: Service, retention: timedelta) -> None:
    execute = partial(service.execute, actor=SYSTEM)
    while True:
        with suppress(Unavailable):
            await prune_older(execute, service.store, service.clock.now() - retention, only_payloads=False)
        await anyio.sleep(_PRUNE_EVERY_S)
