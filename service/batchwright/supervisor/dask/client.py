"""The service's side of a Dask cluster: workers whose processes run on other machines."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import distributed
import msgspec
from anyio.abc import ByteStream
from msgspec import structs

from batchwright import __version__
from batchwright.protocol import messages as p
from batchwright.supervisor.dask import host
from batchwright.supervisor.pool import NoWorker, Workers
from batchwright.supervisor.processes import Worker, WorkerGone

_CALL_TIMEOUT_S = 8  # The time-out must be shorter than `host.LEASE_S`, and much longer than `host.POLL_S`.

logging.getLogger("distributed").setLevel(logging.ERROR)


class _Relay(ByteStream):
    """A byte stream for one attempt, to and from the Dask worker that Dask has placed the attempt on."""

    def __init__(self, client: Any, topic: str) -> None:
        self._client, self.id = client, f"batchwright-{secrets.token_hex(8)}"
        self._task = client.submit(host.hold_thread, self.id, topic, key=self.id, pure=False)
        self._address: str | None = None
        self._placed = anyio.Event()
        self.death: str | None = None

    def place(self, address: str) -> None:
        # Dask reports a second address if the first worker dies. Only the first counts.
        self._address = self._address or address
        self._placed.set()

    async def begin(self, bundle: bytes) -> None:
        """Wait until Dask has placed the task, and start a worker process there."""
        while not self._placed.is_set():
            with anyio.move_on_after(1):
                await self._placed.wait()
            if self._task.status == "error":
                raise RuntimeError(await self._task.exception())
            if not self._placed.is_set() and not await self._client.nthreads():
                raise RuntimeError("it has no workers")
        await self._call(host.begin, bundle)

    async def send(self, item: bytes) -> None:
        await self._call(host.send, item)

    async def receive(self, max_bytes: int = 0) -> bytes:
        while (received := await self._call(host.receive)) is None:
            pass
        if isinstance(received, str):
            self.death = received
            raise anyio.EndOfStream
        return bytes(received)

    async def send_eof(self) -> None:
        await self.aclose()

    async def aclose(self, *, is_reusable: bool = False) -> None:
        if self._address:
            with suppress(anyio.BrokenResourceError):
                await self._call(host.end, is_reusable)
        self._task.release()

    async def _call(self, function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """Run a function of `host.py` on the attempt's Dask worker. After one failure, the stream stays broken."""
        address = self._address
        if address is None:
            raise anyio.BrokenResourceError("its Dask worker has gone")
        try:
            # The call gets a task of its own, since Dask's connections do not survive being cancelled halfway.
            call = asyncio.ensure_future(self._client.run(function, self.id, *args, workers=[address]))
            call.add_done_callback(lambda done: done.cancelled() or done.exception())
            return (await asyncio.wait_for(asyncio.shield(call), _CALL_TIMEOUT_S))[address]
        except Exception as error:
            self._address = None
            raise anyio.BrokenResourceError(str(error) or "its Dask worker does not answer") from None


class _ClusterWorker(Worker):
    def __init__(self, relay: _Relay) -> None:
        super().__init__(relay)
        self._relay = relay

    async def cause_of_death(self) -> str:
        if self._relay.death is None:
            raise WorkerGone("was lost with its Dask worker")
        return self._relay.death

    async def dismiss(self) -> None:
        await self._relay.aclose(is_reusable=True)


class _Cluster:
    def __init__(self, address: str, setup: p.Setup) -> None:
        self._address, self._setup = address, setup
        self._topic, self._connecting = f"batchwright-{secrets.token_hex(8)}", anyio.Lock()
        self._client: Any = None
        self._unplaced: dict[str, _Relay] = {}

    async def start(self, code: p.CodeSnapshot | None) -> Worker:
        bundle = msgspec.msgpack.encode(
            host.Bundle(__version__, structs.replace(self._setup, code=code), str(Path.cwd()))
        )
        try:
            relay = _Relay(await self._connected_client(), self._topic)
            self._unplaced[relay.id] = relay
            try:
                await relay.begin(bundle)
            except BaseException:
                with anyio.CancelScope(shield=True):
                    await relay.aclose()
                raise
            finally:
                del self._unplaced[relay.id]
        except Exception as error:
            raise NoWorker(
                f"The cluster at {self._address} cannot take work: {str(error).removesuffix('.')}."
            ) from None
        return _ClusterWorker(relay)

    async def close(self) -> None:
        if self._client:
            with anyio.move_on_after(2, shield=True), suppress(Exception):
                await self._client.close()

    async def _connected_client(self) -> Any:
        async with self._connecting:
            if self._client is None or self._client.status != "running":
                await self.close()
                self._client = distributed.Client(self._address, asynchronous=True, set_as_default=False, timeout=5)
                await self._client
                self._client.subscribe_topic(self._topic, self._on_placed)
            return self._client

    async def _on_placed(self, event: tuple[float, dict[str, str]]) -> None:
        id, address = event[1]["id"], event[1]["address"]
        if relay := self._unplaced.get(id):
            relay.place(address)
        else:  # Dask ran the task again, or the attempt was given up, so the thread is released.
            with suppress(Exception):
                await self._client.run(host.end, id, False, workers=[address])


@asynccontextmanager
async def open_cluster(address: str, setup: p.Setup) -> AsyncIterator[Workers]:
    cluster = _Cluster(address, setup)
    try:
        # No worker is kept: each attempt is placed anew, so that all jobs share the threads of the cluster.
        yield Workers(cluster.start, keep=0)
    finally:
        await cluster.close()
