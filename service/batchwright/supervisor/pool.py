"""The pool of workers, which hands each order to a free one."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import structlog

from batchwright.protocol import messages as p
from batchwright.protocol.report import Failed, Report
from batchwright.refusal import Unavailable
from batchwright.supervisor.processes import Worker

log = structlog.get_logger()


class NoWorker(Unavailable):
    """No worker could be started, so the order was never sent."""


class WorkerCall:
    """One order to one worker. It times out when the worker reports no progress, and it can be told to stop."""

    def __init__(self, order: p.Order, timeout_s: float, **log_fields: Any) -> None:
        self.order, self._timeout_s, self._log_fields = order, timeout_s, log_fields
        self.worker: Worker | None = None
        self.code: p.CodeSnapshot | None = None  # If no code is set, any worker will do.
        self.dry_run = order.uid if isinstance(order, p.RunAttempt) and order.spec.options.dry_run else None
        self.own_write = ""  # This is the worker's warning that job code writes through a connection of its own.
        self.is_sent = self._stopping = False

    async def stop(self) -> None:
        self._stopping = True
        if self.worker:
            await self.worker.send(p.Stop())

    async def handle_notice(self, notice: p.StorePages | p.Question, worker: Worker) -> None:
        """Handle pages to store or a question from the worker. Only attempts send these, so a subclass does it."""

    async def run_on(self, worker: Worker) -> p.Reply:
        """Send the order, handle the worker's notices, and return its reply."""
        with anyio.fail_after(self._timeout_s) as timer:
            self.is_sent = True
            await worker.send(self.order)
            self.worker = worker
            if self._stopping:
                await self.stop()
            while True:
                match message := await worker.receive():
                    case p.Log(level=level, event=event, fields=fields):
                        getattr(log.bind(**fields | self._log_fields), level, log.info)(event)
                        if event == p.OWN_WRITE:
                            self.own_write = str(fields.get("detail", ""))
                        continue
                    case p.Waiting(seconds=seconds):
                        timer.deadline = anyio.current_time() + max(seconds, self._timeout_s)
                        continue
                    case _ if isinstance(message, p.StorePages | p.Question):
                        timer.deadline = math.inf
                        await self.handle_notice(message, worker)
                    case p.Ready(fingerprint=fingerprint):
                        worker.fingerprint = fingerprint
                    case p.Progress():
                        pass
                    case _:
                        return message
                timer.deadline = anyio.current_time() + self._timeout_s


class Workers:
    """A pool that starts workers when needed and keeps up to `keep` idle. It does not limit how many run at once."""

    def __init__(self, start: Callable[[p.CodeSnapshot | None], Awaitable[Worker]], keep: int) -> None:
        self._start, self._keep = start, keep
        self._idle: list[Worker] = []

    async def send_order(self, call: WorkerCall) -> p.Reply:
        """Have a worker carry out the order, and return the reply. A worker with stale code is replaced by another.

        Raise NoWorker, WorkerDied or TimeoutError. After any exception, including cancellation, the worker is dead.
        """
        while True:
            try:
                worker = self._take_idle(call) or await self._start(call.code)
            except (OSError, EOFError) as error:
                raise NoWorker(f"A worker process cannot be started: {error}.") from None
            worker.dry_run = call.dry_run
            reply: p.Reply | None = None
            try:
                if worker.is_alive():
                    reply = await call.run_on(worker)
            finally:
                call.worker = None
                with anyio.CancelScope(shield=True):
                    if _is_reusable_after(reply):
                        await self._put_back(worker)
                    elif isinstance(reply, p.Stale):  # It is leaving by itself, and its exit hooks may flush spans.
                        await worker.dismiss()
                    else:
                        await worker.kill()
            if reply and not isinstance(reply, p.Stale):
                return reply
            call.is_sent = False

    def _take_idle(self, call: WorkerCall) -> Worker | None:
        """Take a worker that has the call's code. A dry run shares no worker, or open client, with other jobs."""
        code = call.code
        for worker in reversed(self._idle):
            if worker.dry_run == call.dry_run and (code is None or worker.fingerprint == code.fingerprint):
                self._idle.remove(worker)
                return worker
        return None

    async def _put_back(self, worker: Worker) -> None:
        self._idle.append(worker)
        if len(self._idle) > self._keep:
            await self._idle.pop(0).dismiss()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop().dismiss()


def _is_reusable_after(reply: p.Reply | None) -> bool:
    if isinstance(reply, Report) and isinstance(reply.end, Failed):
        return reply.end.failure.type != "MemoryError"
    return reply is not None and not isinstance(reply, p.Stale)
