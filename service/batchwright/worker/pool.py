"""The service's side of its workers: starting them, talking to them, and killing them."""

import math
import multiprocessing
import os
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import structlog
from anyio.abc import ByteStream, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from batchwright.refusal import Unavailable
from batchwright.worker import forkserver
from batchwright.worker import protocol as p

log = structlog.get_logger()

_BROKEN = (anyio.IncompleteRead, anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class WorkerDied(Exception):
    pass


class WorkerGone(WorkerDied):
    """Its machine has left, which is no record's fault."""


class NoWorker(Unavailable):
    """None could be started, so the order was never sent."""


class Worker(ABC):
    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._buffer = stream, BufferedByteReceiveStream(stream)
        self._sending = anyio.Lock(fast_acquire=True)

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


def describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection to the service"
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _work(connection: socket.socket, setup: p.Setup) -> None:
    from batchwright.worker.process import main  # the service itself never imports what runs job code

    service = multiprocessing.parent_process()
    assert service is not None
    main(connection, setup, service.sentinel)


class Call:
    """One order to one worker. It is timed by lack of progress, and can be told to stop."""

    def __init__(self, order: p.Order, timeout_s: float, **log_fields: Any) -> None:
        self.order, self._timeout_s, self._log_fields = order, timeout_s, log_fields
        self.worker: Worker | None = None
        self._stopping = False

    async def stop(self) -> None:
        self._stopping = True
        if self.worker:
            await self.worker.send(p.Stop())

    async def heard(self, notice: p.Store | p.Question, worker: Worker) -> None:
        """Only an attempt sends these."""

    async def converse(self, worker: Worker) -> p.Reply:
        with anyio.fail_after(self._timeout_s) as timer:
            await worker.send(self.order)
            self.worker = worker
            if self._stopping:
                await self.stop()
            while True:
                match message := await worker.receive():
                    case p.Log(level=level, event=event, fields=fields):
                        getattr(log.bind(**fields | self._log_fields), level, log.info)(event)
                        continue
                    case p.Waiting():
                        timer.deadline = math.inf
                        continue
                    case p.Store() | p.Declare() | p.Permit():
                        timer.deadline = math.inf
                        await self.heard(message, worker)
                    case p.Progress():
                        pass
                    case _:
                        return message
                timer.deadline = anyio.current_time() + self._timeout_s


class Workers:
    """Workers are started when needed and kept. The scheduler, not this pool, limits how many run at once."""

    def __init__(self, start: Callable[[p.Order], Awaitable[Worker]], keep: int) -> None:
        self._start, self._keep = start, keep
        self._idle: list[Worker] = []

    async def carry_out(self, call: Call) -> p.Reply:
        """Raises NoWorker, WorkerDied or TimeoutError. Whenever it does not return, the worker is dead."""
        while True:
            try:
                worker = self._idle.pop() if self._idle else await self._start(call.order)
            except (OSError, EOFError) as error:
                raise NoWorker(f"A worker process cannot be started: {error}.") from None
            reply: p.Reply = p.Stale()
            try:
                if worker.is_alive():
                    reply = await call.converse(worker)
            finally:
                call.worker = None
                if _is_fit_after(reply) and len(self._idle) < self._keep:
                    self._idle.append(worker)
                else:
                    with anyio.CancelScope(shield=True):
                        await (worker.dismiss() if _is_fit_after(reply) else worker.kill())
            if not isinstance(reply, p.Stale):
                return reply

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop().kill()


def _is_fit_after(reply: p.Reply) -> bool:
    out_of_memory = isinstance(reply, p.Report) and reply.failure and reply.failure.type == "MemoryError"
    return not isinstance(reply, p.Stale) and not out_of_memory
