"""Having an order carried out by whichever worker is free."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import structlog

from batchwright.refusal import Unavailable
from batchwright.worker import protocol as p
from batchwright.worker.handles import Worker

log = structlog.get_logger()


class NoWorker(Unavailable):
    """None could be started, so the order was never sent."""


class Exchange:
    """One order to one worker. It is timed by lack of progress, and can be told to stop."""

    def __init__(self, order: p.Order, timeout_s: float, **log_fields: Any) -> None:
        self.order, self._timeout_s, self._log_fields = order, timeout_s, log_fields
        self.worker: Worker | None = None
        self._stopping = False

    async def stop(self) -> None:
        self._stopping = True
        if self.worker:
            await self.worker.send(p.Stop())

    async def heard(self, notice: p.StorePages | p.Question, worker: Worker) -> None:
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
                    case p.Waiting(seconds=seconds):
                        timer.deadline = anyio.current_time() + max(seconds, self._timeout_s)
                        continue
                    case p.StorePages() | p.Declare() | p.Permit():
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

    async def carry_out(self, exchange: Exchange) -> p.Reply:
        """Raises NoWorker, WorkerDied or TimeoutError. Whenever it does not return, the worker is dead."""
        while True:
            try:
                worker = self._idle.pop() if self._idle else await self._start(exchange.order)
            except (OSError, EOFError) as error:
                raise NoWorker(f"A worker process cannot be started: {error}.") from None
            reply: p.Reply = p.Stale()
            try:
                if worker.is_alive():
                    reply = await exchange.converse(worker)
            finally:
                exchange.worker = None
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
                await self._idle.pop().dismiss()


def _is_fit_after(reply: p.Reply) -> bool:
    out_of_memory = isinstance(reply, p.Report) and reply.failure and reply.failure.type == "MemoryError"
    return not isinstance(reply, p.Stale) and not out_of_memory
