"""Runs a service and its HTTP server in this process, either for `serve` or for the length of another command."""

import getpass
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio
import structlog
from anyio.from_thread import BlockingPortal, start_blocking_portal

from batchwright import bounds
from batchwright.api.access import Access
from batchwright.api.server import advertised_url, listen, serving, url_of
from batchwright.app.roles import ReadOnly
from batchwright.app.service import Service
from batchwright.app.startup import open_for_reading, open_service
from batchwright.client.client import Client
from batchwright.databases.registry import is_file
from batchwright.engine.commands.tokens import ADMIN
from batchwright.protocol.messages import Setup
from batchwright.refusal import Invalid
from batchwright.settings import Settings
from batchwright.supervisor.processes import ProcessWorker, Worker

log = structlog.get_logger()

_BACKEND_OPTIONS = {"use_uvloop": True}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Hosted(NamedTuple):
    """A service that runs in a background thread, and the means to reach it from the main thread."""

    service: Service
    client: Client
    portal: BlockingPortal
    sign_in_link: Callable[[], str]


def serve_until_stopped(settings: Settings, on_ready: Callable[[Service, Access, str], None]) -> None:
    """Run the service until SIGINT or SIGTERM. Call `on_ready` with its URL once it takes requests."""
    # The usual limit of 1,024 open files is lower than the number of streams that may be open.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8 * bounds.OPEN_STREAMS)), hard))
    with listen(settings.host, settings.port) as listener:
        anyio.run(_serve, settings, listener, on_ready, backend_options=_BACKEND_OPTIONS)


async def _serve(settings: Settings, listener: socket.socket, on_ready: Callable[[Service, Access, str], None]) -> None:
    server = _HttpServer(listener, ADMIN, check=partial(_check_setup, needs_databases=False))
    with anyio.open_signal_receiver(*_STOP_SIGNALS) as signals:
        async with open_service(settings, url=advertised_url(settings, listener), around=server.open) as service:
            service.folder.remember(settings)
            on_ready(service, server.access, url_of(listener))
            await anext(signals)
            for number in _STOP_SIGNALS:
                signal.signal(number, _stop_at_once)
            log.info("stopping", grace_s=settings.stop_grace_s)
    log.info("stopped")


def _stop_at_once(number: int, _frame: object) -> None:
    """Exit without cleaning up.

    This is as safe as a crash: the workers die with this process, and the next start recovers their attempts.
    """
    os._exit(128 + number)


@contextmanager
def host(
    settings: Settings, *, writable: bool = True, checked: bool = False, runs_all_jobs: bool = False
) -> Iterator[Hosted]:
    """Run a service in a background thread until the block ends. Other commands can reach it meanwhile.

    It runs only the jobs that the command acts on, unless `runs_all_jobs` is set. With `checked`, it refuses to start
    if a job class or a database has a problem.
    """
    with host_as_guest(settings, writable=writable, checked=checked, runs_all_jobs=runs_all_jobs) as hosted:
        previous_handlers = {signal.SIGTERM: signal.signal(signal.SIGTERM, signal.default_int_handler)}
        try:
            yield hosted
        finally:
            previous_handlers[signal.SIGINT] = signal.getsignal(signal.SIGINT)
            for number in _STOP_SIGNALS:
                signal.signal(number, _stop_at_once)
    for number, handler in previous_handlers.items():
        signal.signal(number, handler)


@contextmanager
def host_as_guest(
    settings: Settings,
    *,
    writable: bool = True,
    checked: bool = False,
    runs_all_jobs: bool = False,
    start_worker: Callable[[Setup], Awaitable[Worker]] = ProcessWorker.start,
) -> Iterator[Hosted]:
    """Host a service as `host` does, in a process that belongs to somebody else, whose signals are left alone."""
    with listen("127.0.0.1", 0) as listener, start_blocking_portal(backend_options=_BACKEND_OPTIONS) as portal:
        server = _HttpServer(
            listener, user_name(), check=partial(_check_setup, needs_databases=True) if checked else None
        )
        url = advertised_url(settings, listener)
        opened = (
            open_service(settings, runs_all_jobs=runs_all_jobs, url=url, around=server.open, start_worker=start_worker)
            if writable
            else _open_read_only(settings, server)
        )
        with (
            portal.wrap_async_context_manager(opened) as service,
            Client(url_of(listener), service.admin_token, retry_s=1) as client,
        ):
            yield Hosted(service, client, portal, partial(server.access.sign_in_link, url_of(listener)))


@asynccontextmanager
async def _open_read_only(settings: Settings, server: "_HttpServer") -> AsyncIterator[Service]:
    async with open_for_reading(settings) as service, server.open(service):
        yield service


class _HttpServer:
    """The HTTP server in front of a service."""

    access: Access

    def __init__(
        self, listener: socket.socket, admin_name: str, check: Callable[[Service], Awaitable[None]] | None
    ) -> None:
        self._listener = listener
        self._admin_name = admin_name
        self._check = check

    @asynccontextmanager
    async def open(self, service: Service) -> AsyncIterator[None]:
        """Serve HTTP until the block ends. Unless the service is read-only, publish its URL in the data folder."""
        is_owner = not isinstance(service.role, ReadOnly)
        if self._check:
            await self._check(service)
        self.access = Access(service, service.admin_token, self._admin_name)
        async with serving(service, self._listener, self.access):
            if is_owner:
                service.folder.record_url(url_of(self._listener))
            try:
                yield
            finally:
                if is_owner:
                    service.folder.record_url(None)


async def _check_setup(service: Service, *, needs_databases: bool) -> None:
    """Raise Invalid if a job class cannot be loaded, or if a database is unavailable.

    Without `needs_databases`, a database server that was already configured at the last start only causes a warning.
    Its address is known to be right, and its outage must not keep other jobs from running.
    """
    described = await service.intake.describe(with_databases=True)
    known = service.folder.remembered().get("databases", {})
    for name, outage in described.outages.items():
        if needs_databases or known.get(name) != service.settings.databases[name] or is_file(known[name]):
            described.problems.append(outage)
        else:
            log.warning("database unavailable", database=name, error=outage)
    if described.problems:
        raise Invalid(" ".join(described.problems))


def user_name() -> str:
    """Return the operating system's name for the user, or the admin's name if there is none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ADMIN
