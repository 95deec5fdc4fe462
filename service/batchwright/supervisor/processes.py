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

_CONNECTION_ERRORS = (
    anyio.IncompleteRead,
    anyio.EndOfStream,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    OSError,
)
_EXIT_GRACE_S = 5


class WorkerDied(Exception):
    """A worker ended before it replied. The message completes a sentence that begins "Its worker"."""


class WorkerGone(WorkerDied):
    """A worker was lost with its machine, so no record is to blame."""


class Worker(ABC):
    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._buffer = stream, BufferedByteReceiveStream(stream)
        self._sending = anyio.Lock(fast_acquire=True)
        self.fingerprint: str | None = None  # The worker reports the fingerprint once it has loaded its code.
        self.dry_run: str | None = None  # A worker that was started for a dry run serves only the job with this uid.

    async def send(self, message: p.Message) -> None:
        async with self._sending:
            with suppress(*_CONNECTION_ERRORS):  # The next `receive` reports why the connection broke.
                await self._stream.send(p.frame(message))

    async def receive(self) -> p.Notice | p.Reply:
        try:
            header = await self._buffer.receive_exactly(p.LENGTH.size)
            message: p.Notice | p.Reply = p.decode_for_service(
                await self._buffer.receive_exactly(*p.LENGTH.unpack(header))
            )
        except _CONNECTION_ERRORS:
            raise WorkerDied(await self.cause_of_death()) from None
        return message

    def is_alive(self) -> bool:
        return True

    @abstractmethod
    async def cause_of_death(self) -> str: ...

    async def kill(self) -> None:
        await self._stream.aclose()

    async def dismiss(self) -> None:
        """Shut down a healthy worker that is no longer needed."""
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
            process = forkserver.context.Process(target=_worker_main, args=(theirs, setup))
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
        self._process.kill()  # The process may not have made its own process group yet.
        await super().kill()

    async def dismiss(self) -> None:
        """Close the connection, give the process time to close its databases, and then kill it."""
        await self._stream.aclose()
        with anyio.move_on_after(_EXIT_GRACE_S):
            await anyio.wait_readable(self._process.sentinel)
        await self.kill()


def describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection to the service"
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _worker_main(connection: socket.socket, setup: p.Setup) -> None:
    # The import is deferred so that the service never loads the modules that run job code.
    from batchwright.worker.process import main

    service = multiprocessing.parent_process()
    assert service is not None
    main(connection, setup, service.sentinel)
