"""Putting a service together from its ledger, its workers and, while it leads, its commit loop."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec import structs

from batchwright.app.election import standing_for_election
from batchwright.app.folder import Folder
from batchwright.app.leader import leading
from batchwright.app.ledgers import open_ledger_reader, open_ledger_writer, open_shared_ledger
from batchwright.app.roles import Follower, ReadOnly, Starting
from batchwright.app.service import Service
from batchwright.databases.registry import dialect_named, parse_address
from batchwright.folder_reader import new_token
from batchwright.protocol.messages import Setup
from batchwright.redaction import register_secrets
from batchwright.refusal import Invalid
from batchwright.runtime.clock import Clock
from batchwright.settings import Settings
from batchwright.supervisor.pool import Workers
from batchwright.supervisor.processes import ProcessWorker, Worker
from batchwright_events.sqlite import open_reader, open_writer, writer_lock
from batchwright_projections.replay import has_current_rows, rebuild


def worker_setup(settings: Settings) -> Setup:
    """Return what workers need from the settings, and register the settings' secrets for masking."""
    databases = {name: parse_address(text) for name, text in settings.databases.items()}
    ledger_addresses = [parse_address(settings.ledger)] if settings.ledger else []
    secrets = [secret for address in (*databases.values(), *ledger_addresses) for secret in address.secrets]
    secrets += filter(None, [settings.token, settings.smtp.password if settings.smtp else None])
    secrets += [settings.salesforce.client_secret] if settings.salesforce else []
    secrets += [secret for webhook in settings.webhooks for secret in webhook.secrets]
    register_secrets(secrets)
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
        option_defaults=settings.option_defaults(),
        django_settings=settings.django_settings,
    )


@asynccontextmanager
async def open_for_reading(settings: Settings) -> AsyncIterator[Service]:
    """Open a service that only reads the ledger. The views are rebuilt first if they are out of date."""
    async with open_ledger_reader(settings) as store:
        if not await has_current_rows(store):
            async with open_ledger_writer(settings) as writer:
                await rebuild(writer)
        yield Service(settings, store, Clock(), new_token(), ReadOnly())


@asynccontextmanager
async def open_service(
    settings: Settings,
    *,
    url: str | None = None,
    runs_all_jobs: bool = True,
    clock: Clock | None = None,
    start_worker: Callable[[Setup], Awaitable[Worker]] = ProcessWorker.start,
    around: Callable[[Service], AbstractAsyncContextManager[object]] | None = None,
) -> AsyncIterator[Service]:
    """Start a service. Leaving the block stops it gracefully; cancelling the block stops it at once, which is safe too.

    `url` is where other instances on the same ledger can reach this one. Unless `runs_all_jobs` is set, the service
    runs only the jobs that its caller allows, as a foreground command does.

    `around` gives a context that is entered before any job starts and left after the last has stopped. So nothing has
    run if entering it fails, and an HTTP server inside it answers until the end.
    """
    setup, folder = worker_setup(settings), Folder(settings.data_dir)
    workers = Workers(lambda code: start_worker(structs.replace(setup, code=code)), keep=settings.slots + 1)
    folder.create()
    async with AsyncExitStack() as stack:
        if settings.ledger:
            stack.enter_context(writer_lock(folder.ledger))
            shared = await stack.enter_async_context(open_shared_ledger(settings.ledger, create=True))
            follower = Follower(workers, shared, url)
            token = settings.token or await shared.admin_token(folder.token() or new_token())
            service = Service(settings, shared.reader, clock or Clock(), token, follower)
        else:
            folder.check_not_moved()
            writer = await stack.enter_async_context(open_writer(folder.ledger))
            reader = await stack.enter_async_context(open_reader(folder.ledger))
            token = settings.token or folder.token() or new_token()
            service = Service(settings, reader, clock or Clock(), token, Starting(workers))
        _take_over_folder(service)
        stack.push_async_callback(workers.close)
        attempt_workers = await stack.enter_async_context(_on_cluster(service, setup)) if settings.cluster else workers
        lead = partial(leading, service, attempt_workers=attempt_workers, runs_all_jobs=runs_all_jobs)
        if around:
            await stack.enter_async_context(around(service))
        if not settings.ledger:
            await stack.enter_async_context(lead(writer))
        elif runs_all_jobs:
            await stack.enter_async_context(standing_for_election(service, follower, lead))
        else:  # A foreground command leads at once or not at all.
            await stack.enter_async_context(lead(await stack.enter_async_context(shared.lead(url, wait=False))))
        stack.callback(service.stop_taking_commands)
        yield service


def _take_over_folder(service: Service) -> None:
    service.folder.clear_leftovers()
    if not service.settings.token:
        service.folder.keep_token(service.admin_token)
    register_secrets([service.admin_token])


def _on_cluster(service: Service, setup: Setup) -> AbstractAsyncContextManager[Workers]:
    """Return a context with workers on the Dask cluster. Refuse if Dask is missing or a database is a local file."""
    for name, address in setup.databases.items():
        if dialect_named(address.dialect).is_local_file:
            raise Invalid(
                f"The database {name!r} is a SQLite file, which workers on other machines cannot share safely. "
                "With a cluster, use PostgreSQL."
            )
    try:
        from batchwright.supervisor.dask.client import open_cluster
    except ImportError:
        raise Invalid("A cluster needs Dask: install batchwright with the extra [cluster].") from None
    return open_cluster(service.settings.cluster or "", setup)
