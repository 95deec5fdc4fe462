"""The two clients. Their methods, one for each route of the HTTP API, are in the two `routes` modules."""

from typing import Self

from batchwright.client.async_transport import AsyncTransport
from batchwright.client.discovery import find_url_and_token
from batchwright.client.job_routes import JobRoutes
from batchwright.client.methods import Awaiting, Blocking
from batchwright.client.service_routes import ServiceRoutes
from batchwright.client.transport import Endpoint, Transport


class Client(JobRoutes, ServiceRoutes, Blocking):
    """A client of a Batchwright service. A refused call raises a `Refusal`, which has a `code` and a `detail`.

    A URL or token that is not given is found as the command line finds it. While the service cannot be reached, calls
    that are safe to repeat are tried again for `retry_s` seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout_s: float = 90, retry_s: float = 30
    ) -> None:
        self._transport = Transport(Endpoint(*find_url_and_token(url, token), timeout_s, retry_s))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()


class AsyncClient(JobRoutes, ServiceRoutes, Awaiting):
    """`Client` for an event loop. Its methods are awaited, and those that yield are used with `async for`."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout_s: float = 90, retry_s: float = 30
    ) -> None:
        self._transport = AsyncTransport(Endpoint(*find_url_and_token(url, token), timeout_s, retry_s))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()
