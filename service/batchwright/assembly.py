"""Putting a service together from its ledger, its workers and, while it leads, its engine."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec import structs

from batchwright.databases.dialects import dialect_named, parse_address
from batchwright.engine.clock import Clock
from batchwright.failover import taking_turns
from batchwright.folder import Folder, new_token
from batchwright.leading import leading
from batchwright.ledgers import reading, sharing, writing
from batchwright.logs import keep_secret
from batchwright.protocol.messages import Setup
from batchwright.refusal import Invalid
from batchwright.service import Service
from batchwright.settings import Settings
from batchwright.supervisor.pool import Workers
from batchwright.supervisor.processes import ProcessWorker, Worker
from batchwright_events.sqlite import open_reader, open_writer, sole_writer
from batchwright_events.store import Store
from batchwright_projections.replay import has_current_rows, rebuild


def worker_setup(settings: Settings) -> Setup:
    databases = {name: parse_address(text) for name, text in settings.databases.items()}
    others = [parse_address(settings.ledger)] if settings.ledger else []
    secrets = [secret for address in (*databases.values(), *others) for secret in address.secrets]
    secrets += filter(None, [settings.token, settings.smtp.password if settings.smtp else None])
    secrets += [settings.salesforce.client_secret] if settings.salesforce else []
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
        rate_limits=settings.rate_limits,
        salesforce=settings.salesforce,
    )


@asynccontextmanager
async def open_for_reading(settings: Settings) -> AsyncIterator[Service]:
    async with reading(settings) as store:
        if not await has_current_rows(store):
            async with writing(settings) as writer:
                await rebuild(writer)
        yield Service(settings, store, Clock(), new_token())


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
    setup = worker_setup(settings)
    async with AsyncExitStack() as stack:
        service, writer = await _open_ledger(settings, clock or Clock(), stack)
        service.workers = Workers(lambda code: start_worker(structs.replace(setup, code=code)), keep=settings.slots + 1)
        stack.push_async_callback(service.workers.close)
        attempt_workers = service.workers
        if settings.cluster:
            attempt_workers = await stack.enter_async_context(_on_cluster(service, setup))
        lead = partial(leading, service, attempt_workers=attempt_workers, attend_all=attend_all)
        if around:
            await stack.enter_async_context(around(service))
        if writer:
            await stack.enter_async_context(lead(writer))
        elif attend_all:
            await stack.enter_async_context(taking_turns(service, lead))
        elif service.shared:
            elected = await stack.enter_async_context(service.shared.lead(service.url, wait=False))
            await stack.enter_async_context(lead(elected))
        try:
            yield service
        finally:
            service.is_stopping = True


async def _open_ledger(settings: Settings, clock: Clock, stack: AsyncExitStack) -> tuple[Service, Store | None]:
    """And its writer, if it is the folder's own."""
    folder, shared, writer = Folder(settings.data_dir), None, None
    folder.create()
    if settings.ledger:
        stack.enter_context(sole_writer(folder.ledger))
        shared = await stack.enter_async_context(sharing(settings.ledger, create=True))
    else:
        folder.check_not_moved()
        writer = await stack.enter_async_context(open_writer(folder.ledger))
    folder.clear_leftovers()
    if not (token := settings.token):
        token = folder.token() or new_token()
        folder.keep_token(token := await shared.admin_token(token) if shared else token)
    keep_secret([token])
    store = shared.reader if shared else await stack.enter_async_context(open_reader(folder.ledger))
    return Service(settings, store, clock, token, shared), writer


def _on_cluster(service: Service, setup: Setup) -> AbstractAsyncContextManager[Workers]:
    for name, address in setup.databases.items():
        if dialect_named(address.dialect).is_local_file:
            raise Invalid(
                f"The database {name!r} is a SQLite file, which workers on other machines cannot share safely. "
                "With a cluster, use PostgreSQL."
            )
    try:
        from batchwright.cluster.client import open_cluster
    except ImportError:
        raise Invalid("A cluster needs Dask: install batchwright with the extra [cluster].") from None
    return open_cluster(service.settings.cluster or "", setup)
