"""Runs uvicorn without its main loop, so that it handles no signals and does not wake while idle."""

import errno
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from batchwright import bounds
from batchwright.api.access import Access
from batchwright.api.app import create_app
from batchwright.app.service import Service
from batchwright.refusal import Invalid
from batchwright.settings import Settings

_CLOSE_TIMEOUT_S = 1


class _HeaderLimitProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol with a limit on the size of headers, which it would otherwise buffer without end."""

    _header_bytes: int | None = 0  # This is None while a body is being read.

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > bounds.HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"Headers can be at most {bounds.megabytes(bounds.HEADER_BYTES)}.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Invalid(
                f"Port {port} on {host} is in use. Stop what listens there, or choose another --port."
            ) from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Invalid(f"The service cannot listen on {host}, port {port}: {cause}.") from None


def url_of(listener: socket.socket, public_host: str | None = None) -> str:
    """Return a listening socket's URL. If it listens on every address, use `public_host`, or else loopback."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": public_host or "127.0.0.1", "::": public_host or "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def advertised_url(settings: Settings, listener: socket.socket) -> str:
    """Return the URL at which other instances on the same ledger can reach this one."""
    return settings.advertise_url or url_of(listener, public_host=socket.gethostname())


@asynccontextmanager
async def serving(service: Service, listener: socket.socket, access: Access) -> AsyncIterator[None]:
    """Serve the API on the socket until the block ends."""
    config = uvicorn.Config(
        create_app(service, access),
        http=_HeaderLimitProtocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=2 * _CLOSE_TIMEOUT_S,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield
    finally:
        service.feeds.close()  # Open streams would keep the server from shutting down.
        with anyio.CancelScope(shield=True):
            await _shut_down(server, listener)
            # A connection that was accepted just before the listener closed takes a few turns of the loop to show.
            await _abort_connections(server, after_s=0.001)


async def _shut_down(server: uvicorn.Server, listener: socket.socket) -> None:
    """Close the listener, and give the requests under way some time to end."""
    if not server.server_state.tasks and not server.server_state.connections:
        for each in server.servers:  # uvicorn would do the same, and then sleep for a tenth of a second.
            each.close()
        listener.close()
        return
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_abort_connections, server, _CLOSE_TIMEOUT_S)
        await server.shutdown([listener])
        tasks.cancel_scope.cancel()


async def _abort_connections(server: uvicorn.Server, after_s: float) -> None:
    await anyio.sleep(after_s)
    for connection in list(server.server_state.connections):
        connection.transport.abort()
