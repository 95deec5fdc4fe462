"""The service's handle on one worker: starting it, its socket, and killing it."""

import multiprocessing
import os
import signal
import socket
from abc import ABC, abstractmethod
from contextlib import suppress

import anyio
from anyio.abc import ByteStream, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from batchwright.protocol import messages as p
from batchwright.supervisor import forkserver

_BROKEN = (anyio.IncompleteRead, anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_PARTING_S = 5


class WorkerDied(Exception):
    pass


class WorkerGone(WorkerDied):
    """Its machine has left, which is no record's fault."""


class Worker(ABC):
    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._buffer = stream, BufferedByteReceiveStream(stream)
        self._sending = anyio.Lock(fast_acquire=True)
        self.fingerprint: str | None = None  # This is of the code that it has loaded.

    async def send(self, message: p.Message) -> None:
        async with self._sending:
            with suppress(*_BROKEN):  # `receive` finds out why
                await self._stream.send(p.frame(message))

    async def receive(self) -> p.Notice | p.Reply:
        try:
            header = await self._buffer.receive_exactly(p.LENGTH.size)
            message: p.Notice | p.Reply = p.decode_for_service(
                await self._buffer.receive_exactly(*p.LENGTH.unpack(header))
            )
        except _BROKEN:
            raise WorkerDied(await self.cause_of_death()) from None
        return message

    def is_alive(self) -> bool:
        return True

    @abstractmethod
    async def cause_of_death(self) -> str: ...

    async def kill(self) -> None:
        await self._stream.aclose()

    async def dismiss(self) -> None:
        """It is sound, and not needed here for now."""
        await self.kill()


class ProcessWorker(Worker):
    def __init__(self, stream: UNIXSocketStream, process: multiprocessing.process.BaseProcess) -> None:
        super().__init__(stream)
        self._process = process

    @classmethod
    async def start(cls, setup: p.Setup) -> "ProcessWorker":
        forkserver.warm_up()
        ours, theirs = socket.socketpair()
        with theirs:
            process = forkserver.context.Process(target=_work, args=(theirs, setup))
            await anyio.to_thread.run_sync(process.start)
        return cls(await UNIXSocketStream.from_socket(ours), process)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    async def cause_of_death(self) -> str:
        with anyio.move_on_after(1):
            await anyio.wait_readable(self._process.sentinel)
        return describe_exit(self._process.exitcode)

    async def kill(self) -> None:
        if self._process.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()  # in case it has no group of its own yet
        await super().kill()

    async def dismiss(self) -> None:
        """It gets time to close its databases."""
        await self._stream.aclose()
        with anyio.move_on_after(_PARTING_S):
            await anyio.wait_readable(self._process.sentinel)
        await self.kill()


def describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection to the service"
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _work(connection: socket.socket, setup: p.Setup) -> None:
    from batchwright.worker.process import main  # the service itself never imports what runs job code

    service = multiprocessing.parent_process()
    assert service is not None
    main(connection, setup, service.sentinel)
