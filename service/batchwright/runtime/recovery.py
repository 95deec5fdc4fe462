"""How a lost attempt is settled, and how receipts are deleted once they are no longer needed.

An attempt, at a chunk or at a step, is lost when no report says whether it committed. A worker commits a receipt in the
same transaction as its writes, so the user's database has the answer:

1. An `attempt.lost` event is recorded, after which a late report is refused. The cause is one of these:
   - its worker died, timed out or did not stop when asked (`Dispatcher._run_attempt` in runtime/dispatcher.py);
   - its commit got no answer (`RecordReport` in engine/commands/reports.py);
   - the service itself stopped, and the next one to start finds it (engine/scheduler/lost_attempts.py).
2. The dispatcher sees the event and calls `Recovery.settle`, which sends a worker to each database that the job has
   written to. If there is none, there are no receipts to look for.
3. The worker inserts a void receipt under every key that the attempt could have used, which bars any further commit
   by the attempt, and returns the real receipts that were there first (databases/receipts.py).
4. While a database cannot be reached, the job waits as Scheduled and `Recovery.settle` keeps trying (`AwaitDatabase` in
   engine/commands/reports.py).
5. The receipts are recorded in place of the report, and work without a receipt runs again under a new attempt id
   (`Settle` in engine/commands/reports.py).

Work that timed out, or killed its worker twice, does not simply run again. A step fails, and a chunk is halved until
the request that is to blame fails alone (`Settle` again, and `end_requests` in engine/outcomes.py).
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from batchwright.engine.commands import reports
from batchwright.engine.state import Command
from batchwright.protocol import messages as p
from batchwright.protocol.receipt import possible_transactions
from batchwright.supervisor.pool import NoWorker, WorkerCall, Workers
from batchwright.supervisor.processes import WorkerDied
from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.statuses import ACTIVE, Phase
from batchwright_projections.folds.job_row import Job

_ATTEMPTS_PER_SWEEP = 500
_TIMEOUT_S = 60


class Recovery:
    """Settles lost attempts and deletes old receipts, by sending orders to workers.

    `record` executes a command and `sleep` waits between tries. Each returns False when recovery should give up.
    """

    def __init__(
        self, workers: Workers, record: Callable[[Command], Awaitable[bool]], sleep: Callable[[float], Awaitable[bool]]
    ) -> None:
        self._workers, self._record, self._sleep = workers, record, sleep
        self._attempts_since_sweep: Counter[str] = Counter()

    async def settle(self, job: str, order: p.Settle) -> None:
        """Fetch a lost attempt's receipts and record them, trying again for as long as a database is unreachable."""
        for tries in count():
            settled = await self.send_order(order) if order.databases else p.Settled()
            if settled.outage is None:
                await self._record(reports.Settle(job, order.attempt, settled.receipts))
                return
            if not await self._record(reports.AwaitDatabase(job, order.attempt, settled.outage)):
                return
            if not await self._sleep(min(0.1 * 2 ** min(tries, 10), 5)):
                return

    def sweep_after(self, job: Job, event: Event) -> p.Sweep | None:
        """Return an order to delete the receipts of a job's ended attempts, if this event makes one due.

        One is due every so many attempts, and when the job stops being active.
        """
        if isinstance(event.body, e.AttemptEnded) and job.output.written_databases:
            self._attempts_since_sweep[job.id] += 1
        has_stopped = isinstance(event.body, e.StatusChanged) and event.body.status not in ACTIVE
        if self._attempts_since_sweep[job.id] < (1 if has_stopped else _ATTEMPTS_PER_SWEEP):
            return None
        del self._attempts_since_sweep[job.id]
        before = min([event.position, *(chunk.position for each in job.attempts.values() for chunk in each.chunks)])
        return p.Sweep(job.uid, before, _written_databases(job))

    async def send_order(self, order: p.Settle | p.Sweep) -> p.Settled:
        """Have a worker carry out the order. A worker that dies, times out or cannot be had counts as an outage."""
        reply = None
        with suppress(WorkerDied, TimeoutError, NoWorker):
            reply = await self._workers.send_order(WorkerCall(order, _TIMEOUT_S))
        return reply if isinstance(reply, p.Settled) else p.Settled(outage="The database did not answer.")


def settle_order(job: Job, id: str) -> p.Settle:
    """Build the order that says which receipts a lost attempt could have left, and in which databases."""
    attempt = job.attempts[id]
    parts = possible_transactions(job.spec.kind, attempt.numbers, attempt.chunk_size)
    databases = {} if attempt.phase is Phase.START else _written_databases(job)
    return p.Settle(id, job.uid, attempt.position, parts, databases)


def _written_databases(job: Job) -> dict[str, str]:
    return {name: job.spec.databases[name] for name in job.output.written_databases}
