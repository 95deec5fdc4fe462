"""Sends HTTP requests to a service from an event loop, by the rules in `transport.py`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from typing import TypeVar, cast

import anyio
import httpx2

from batchwright.client.calls import Call, Events, Pages, Plan
from batchwright.client.transport import RECONNECT_PAUSE_S, Endpoint, Retries, json_of
from batchwright.client.uploads import FileBody

T = TypeVar("T")


class AsyncTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._http = endpoint, httpx2.AsyncClient(**endpoint.client_options)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def result(self, plan: Plan[T]) -> T:
        try:
            call = next(plan)
            while True:
                call = plan.send(await self._fetch(call))
        except StopIteration as end:
            return cast(T, end.value)

    async def items(self, source: Pages[T] | Events[T]) -> AsyncGenerator[T]:
        while source.has_more:
            if isinstance(source, Pages):
                for item in await self.result(source.next_page()):
                    yield item
                continue
            async with aclosing(await self._open(source.call, stream=True)) as response:
                if response.status_code == 204:
                    return
                with suppress(httpx2.TransportError):
                    async for event in httpx2.EventSource(response, max_event_size=None):
                        if event.data:
                            yield source.take(event.id, event.data)
                            if not source.has_more:
                                return
            await anyio.sleep(RECONNECT_PAUSE_S)

    async def _fetch(self, call: Call) -> bytes:
        async with aclosing(await self._open(call, stream=call.target is not None)) as response:
            if call.target is None:
                return response.content
            try:
                async for block in response.aiter_bytes():
                    await anyio.to_thread.run_sync(call.target.write, block)
            except httpx2.TransportError as error:
                raise self._endpoint.cut_short(error) from None
            return b""

    async def _open(self, call: Call, *, stream: bool) -> httpx2.Response:
        """Send a request and return its successful response, or raise its refusal."""
        retries = Retries(self._endpoint, call)
        while True:
            try:
                response = await self._send(call, stream=stream)
                if response.is_success:
                    return response
                async with aclosing(response):
                    await response.aread()
                await anyio.sleep(retries.pause_after(response))
            except httpx2.TransportError as error:
                await anyio.sleep(retries.pause_after(error))

    async def _send(self, call: Call, *, stream: bool) -> httpx2.Response:
        options = self._endpoint.request_options(call)
        if not isinstance(call.body, FileBody):
            return await self._http.send(self._http.build_request(**options, content=json_of(call)), stream=stream)
        async with aclosing(_blocks_of(call.body)) as blocks:
            return await self._http.send(self._http.build_request(**options, content=blocks), stream=stream)


async def _blocks_of(body: FileBody) -> AsyncGenerator[bytes]:
    with closing(body.blocks()) as blocks:
        while block := await anyio.to_thread.run_sync(next, blocks, b""):
            yield block
