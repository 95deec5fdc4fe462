"""The service's side of receipts: looking for those of a lost attempt, and deleting those that the ledger has."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from batchwright.engine.commands import reports
from batchwright.engine.state import Command
from batchwright.protocol import messages as p
from batchwright.protocol.receipt import possible_parts
from batchwright.supervisor.pool import NoWorker, WorkerCall, Workers
from batchwright.supervisor.processes import WorkerDied
from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.statuses import ACTIVE, Phase
from batchwright_projections.folds.job_row import Job

_SWEEP_EVERY = 500  # attempts
_TIMEOUT_S = 60


class Recovery:
    """`tell` and `pause` answer False when it should give up."""

    def __init__(
        self, workers: Workers, tell: Callable[[Command], Awaitable[bool]], pause: Callable[[float], Awaitable[bool]]
    ) -> None:
        self._workers, self._tell, self._pause = workers, tell, pause
        self._unswept: Counter[str] = Counter()

    async def settle(self, job: str, order: p.Settle) -> None:
        for tries in count():
            settled = await self.send_order(order) if order.databases else p.Settled()
            if settled.outage is None:
                await self._tell(reports.Settle(job, order.attempt, settled.receipts))
                return
            if not await self._tell(reports.AwaitDatabase(job, order.attempt, settled.outage)):
                return
            if not await self._pause(min(0.1 * 2 ** min(tries, 10), 5)):
                return

    def sweep_after(self, job: Job, event: Event) -> p.Sweep | None:
        """Now and then while the job runs, and when it stops."""
        if isinstance(event.body, e.AttemptEnded) and job.output.written_databases:
            self._unswept[job.id] += 1
        has_stopped = isinstance(event.body, e.StatusChanged) and event.body.status not in ACTIVE
        if self._unswept[job.id] < (1 if has_stopped else _SWEEP_EVERY):
            return None
        del self._unswept[job.id]
        before = min([event.position, *(attempt.position for attempt in job.attempts.values())])
        return p.Sweep(job.uid, before, _written_databases(job))

    async def send_order(self, order: p.Settle | p.Sweep) -> p.Settled:
        reply = None
        with suppress(WorkerDied, TimeoutError, NoWorker):
            reply = await self._workers.send_order(WorkerCall(order, _TIMEOUT_S))
        return reply if isinstance(reply, p.Settled) else p.Settled(outage="The database did not answer.")


def settle_order(job: Job, id: str) -> p.Settle:
    attempt = job.attempts[id]
    parts = possible_parts(job.spec.kind, attempt.numbers, attempt.chunk_size)
    databases = {} if attempt.phase is Phase.START else _written_databases(job)
    return p.Settle(id, job.uid, attempt.position, parts, databases)


def _written_databases(job: Job) -> dict[str, str]:
    return {name: job.spec.databases[name] for name in job.output.written_databases}
