"""Which code each job runs.

A job's code is fixed at its first attempt, and again after each resume or retry. Every worker that the job gets until
then loads those very files, whatever is on disk by that time. This is held in memory, so a restart fixes it anew too.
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
        """`allowed_at` is the position at which a user last let the job run."""
        if not self._is_pinned(job, allowed_at):
            async with self._loading:
                if not self._is_pinned(job, allowed_at):
                    self._by_job[job] = PinnedCode(await self._current(), allowed_at, time.time())
        return self._by_job[job]

    def saw(self, job: str, report: Report) -> None:
        """Code that could not even begin is let go, so that the waiting job takes up the mended file."""
        if pinned := self._by_job.get(job):
            pinned.has_run |= not (isinstance(report.end, Unavailable) and report.end.is_about_code)
            if not pinned.has_run:
                self.forget(job)

    def forget(self, job: str) -> None:
        self._by_job.pop(job, None)

    def _is_pinned(self, job: str, allowed_at: int) -> bool:
        return job in self._by_job and self._by_job[job].allowed_at == allowed_at

    async def _current(self) -> p.CodeSnapshot:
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
