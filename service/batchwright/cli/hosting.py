"""A service with its HTTP server in this process: for good under `serve`, or for the length of another command."""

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
from batchwright.refusal import Invalid
from batchwright.settings import Settings

log = structlog.get_logger()

_BACKEND = {"use_uvloop": True}
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Hosted(NamedTuple):
    service: Service
    client: Client
    portal: BlockingPortal
    sign_in_link: Callable[[], str]


def serve_until_stopped(settings: Settings, on_ready: Callable[[Service, Access, str], None]) -> None:
    with suppress(ValueError, OSError):  # the usual 1,024 open files are fewer than the streams that may be open
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8 * bounds.OPEN_STREAMS)), hard))
    with listen(settings.host, settings.port) as listener:
        anyio.run(_serve, settings, listener, on_ready, backend_options=_BACKEND)


async def _serve(settings: Settings, listener: socket.socket, on_ready: Callable[[Service, Access, str], None]) -> None:
    front = _Front(listener, ADMIN, check=partial(_check, needs_databases=False))
    with anyio.open_signal_receiver(*_SIGNALS) as signals:
        async with open_service(settings, url=advertised_url(settings, listener), around=front.open) as service:
            service.folder.remember(settings)
            on_ready(service, front.access, url_of(listener))
            await anext(signals)
            for number in _SIGNALS:
                signal.signal(number, _stop_at_once)
            log.info("stopping", grace_s=settings.stop_grace_s)
    log.info("stopped")


def _stop_at_once(number: int, _frame: object) -> None:
    """As safe as any crash: the workers die with this process, and the next start settles their attempts."""
    os._exit(128 + number)


@contextmanager
def host(
    settings: Settings, *, writable: bool = True, checked: bool = False, runs_all_jobs: bool = False
) -> Iterator[Hosted]:
    """It runs only the jobs that the command touches. Other commands can reach it meanwhile, as they would `serve`."""
    with listen("127.0.0.1", 0) as listener, start_blocking_portal(backend_options=_BACKEND) as portal:
        front = _Front(listener, user_name(), check=partial(_check, needs_databases=True) if checked else None)
        opened = (
            open_service(
                settings, runs_all_jobs=runs_all_jobs, url=advertised_url(settings, listener), around=front.open
            )
            if writable
            else _reading(settings, front)
        )
        with portal.wrap_async_context_manager(opened) as service:
            handlers = {signal.SIGTERM: signal.signal(signal.SIGTERM, signal.default_int_handler)}
            try:
                with Client(url_of(listener), service.admin_token, retry_s=1) as client:
                    yield Hosted(service, client, portal, partial(front.access.sign_in_link, url_of(listener)))
            finally:
                handlers[signal.SIGINT] = signal.getsignal(signal.SIGINT)
                for number in _SIGNALS:
                    signal.signal(number, _stop_at_once)
        for number, handler in handlers.items():
            signal.signal(number, handler)


@asynccontextmanager
async def _reading(settings: Settings, front: "_Front") -> AsyncIterator[Service]:
    async with open_for_reading(settings) as service, front.open(service):
        yield service


class _Front:
    """The HTTP server in front of a service."""

    access: Access

    def __init__(self, listener: socket.socket, admin: str, check: Callable[[Service], Awaitable[None]] | None) -> None:
        self._listener, self._admin, self._check = listener, admin, check

    @asynccontextmanager
    async def open(self, service: Service) -> AsyncIterator[None]:
        is_owner = not isinstance(service.role, ReadOnly)
        if self._check:
            await self._check(service)
        self.access = Access(service, service.admin_token, self._admin)
        async with serving(service, self._listener, self.access):
            if is_owner:
                service.folder.announce(url_of(self._listener))
            try:
                yield
            finally:
                if is_owner:
                    service.folder.announce(None)


async def _check(service: Service, *, needs_databases: bool) -> None:
    """A server's first start shows up mistakes. Later, a database that is down must not keep the rest from running."""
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
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ADMIN
