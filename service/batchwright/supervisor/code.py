"""Choosing which version of the code each job runs.

A job's code is pinned at its first attempt, and again after each resume or retry. In between, every worker that the job
gets loads the same files, whatever is on disk by then. Pins are held in memory, so a restart also pins the code anew.
"""

import time
from dataclasses import dataclass

import anyio

from batchwright.protocol import messages as p
from batchwright.protocol.report import Report, Unavailable
from batchwright.supervisor.pool import NoWorker, WorkerCall, Workers
from batchwright.supervisor.processes import WorkerDied

_TIMEOUT_S = 60


@dataclass
class PinnedCode:
    """The code that one job runs. `time` is when it was pinned, in seconds since the epoch."""

    code: p.CodeSnapshot
    allowed_at: int
    time: float
    has_run: bool = False


class CodePins:
    def __init__(self, workers: Workers) -> None:
        self._workers, self._loading = workers, anyio.Lock(fast_acquire=True)
        self._by_job: dict[str, PinnedCode] = {}
        self._latest: p.CodeSnapshot | None = None

    async def pin(self, job: str, allowed_at: int) -> PinnedCode:
        """Return the job's pinned code, first pinning what is on disk if the job has no current pin.

        `allowed_at` is the ledger position at which a user last let the job run. A pin lasts until that changes.
        """
        if not self._is_pinned(job, allowed_at):
            async with self._loading:
                if not self._is_pinned(job, allowed_at):
                    self._by_job[job] = PinnedCode(await self._load_from_disk(), allowed_at, time.time())
        return self._by_job[job]

    def unpin_if_never_ran(self, job: str, report: Report) -> None:
        """Drop the job's pin if the report shows that its code has never run, so that the job picks up a fixed file."""
        if pinned := self._by_job.get(job):
            pinned.has_run |= not (isinstance(report.end, Unavailable) and report.end.is_about_code)
            if not pinned.has_run:
                self.forget(job)

    def forget(self, job: str) -> None:
        self._by_job.pop(job, None)

    def _is_pinned(self, job: str, allowed_at: int) -> bool:
        return job in self._by_job and self._by_job[job].allowed_at == allowed_at

    async def _load_from_disk(self) -> p.CodeSnapshot:
        order = p.LoadCode([self._latest.fingerprint] if self._latest else [])
        try:
            reply = await self._workers.send_order(WorkerCall(order, _TIMEOUT_S))
        except WorkerDied as death:
            raise NoWorker(f"The job code cannot be loaded: its worker {death}.") from None
        except TimeoutError:
            raise NoWorker(f"Loading the job code took more than {_TIMEOUT_S} seconds.") from None
        assert isinstance(reply, p.LoadedCode)
        if self._latest is None or self._latest.fingerprint != reply.code.fingerprint:
            self._latest = reply.code
        return self._latest
