"""Commands that come from workers: what an attempt needs, how it ended, or that it was lost."""

from datetime import datetime

from msgspec import Struct

from batchwright.engine.attempt_end import end_attempt
from batchwright.engine.creation import store_pages
from batchwright.engine.state import State
from batchwright.protocol.receipt import Receipt
from batchwright.protocol.report import (
    Done,
    Failed,
    InDoubt,
    Report,
)
from batchwright.refusal import WrongStatus
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.statuses import Loss, Phase
from batchwright_events.types import Failure, Page, Wait
from batchwright_projections.folds.blocks import BLOCKS, blocks_of
from batchwright_projections.folds.job_row import Attempt, Job

MAX_CRASHES = 2  # Work that has killed this many workers is taken to be the cause.


class StaleAttempt(WrongStatus):
    """A command came about an attempt that has ended, was marked as lost, or may not go on."""

    code = "stale_attempt"


class AboutAttempt(Struct):
    job: str
    attempt: str

    def find(self, state: State, *, lost: bool = False) -> tuple[Job, Attempt]:
        """Return the job and the attempt. Raise StaleAttempt unless it is running or, with `lost`, awaits settling."""
        job = state.job(self.job)
        attempt = job.attempts.get(self.attempt)
        if attempt is None or (attempt.lost is not None) != lost:
            raise StaleAttempt(f"The attempt {self.attempt} has ended or was given up for lost.")
        return job, attempt


class StoreRecords(AboutAttempt):
    """Store pages of the records that a Preparing job has read."""

    pages: list[Page]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, _ = self.find(state)
        return store_pages(job.id, job.records.stored, self.pages)


class DeclareWrites(AboutAttempt):
    """Record that a job is about to write to a database, so that recovery looks for its receipts there."""

    database: str
    url: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, _ = self.find(state)
        if self.database in job.output.written_databases:
            return []
        return [Draft(job.id, e.WritesDeclared(self.database, self.url))]


class RecordReport(AboutAttempt):
    """Record a worker's report, or mark its attempt as lost if the worker is in doubt about a commit."""

    report: Report

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, attempt = self.find(state)
        if isinstance(end := self.report.end, InDoubt):
            return LoseAttempt(self.job, self.attempt, Loss.CONNECTION, end.detail).decide(state, now)
        if job.spec.undoes and isinstance(end, Failed) and attempt.phase is Phase.CHUNK:
            # A database quotes rows after its error's first line. Viewers read events, and erasure leaves them.
            end.failure = Failure(end.failure.cause, end.failure.type, end.failure.message.partition("\n")[0])
        crashes = 0 if self.report.parts else attempt.crashes
        return end_attempt(state, job, self.attempt, self.report, crashes, now)


class LoseAttempt(AboutAttempt):
    """Mark an attempt as lost, so that it is settled from its receipts and a late report is refused."""

    loss: Loss
    detail: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, _ = self.find(state)
        return [Draft(job.id, e.AttemptLost(self.attempt, self.loss, state.boot, self.detail))]


class AwaitDatabase(AboutAttempt):
    """Send a job back to Scheduled while the database that must settle its lost attempt cannot be reached."""

    detail: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, _ = self.find(state, lost=True)
        wait = Wait("unsettled", f"Waiting to learn whether an attempt committed. {self.detail}")
        return [Draft(job.id, e.JobHeld(wait))] if job.id in state.queue.active and not job.stop.hold else []


class Settle(AboutAttempt):
    """End a lost attempt from its receipts. Work that has no receipt did not commit, and never will."""

    receipts: list[Receipt]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, attempt = self.find(state, lost=True)
        assert attempt.lost is not None
        loss, detail = attempt.lost.loss, attempt.lost.detail
        parts = {part.sequence: part for receipt in self.receipts for part in receipt.parts}
        latest = max(self.receipts, key=lambda receipt: receipt.parts[-1].sequence, default=Receipt())
        report = Report(list(parts.values()), Done(), latest.usage, latest.peak, latest.code)
        _assume_calls(state, job, attempt, report)
        crashes = attempt.crashes + (loss is Loss.CRASH)
        is_to_blame = loss is Loss.TIMEOUT or (loss is Loss.CRASH and crashes >= MAX_CRASHES)
        # A chunk group is not failed. Its chunks run again one by one, which shows the one that is to blame.
        if is_to_blame and not attempt.chunk_size:
            error_type = "Timeout" if loss is Loss.TIMEOUT else "WorkerCrashed"
            report.end = Failed(Failure(error_type, error_type, detail), "one request")
        return end_attempt(state, job, self.attempt, report, crashes, now)


def _assume_calls(state: State, job: Job, attempt: Attempt, report: Report) -> None:
    """Say in a lost attempt's report which calls it may have made. A request's remembered calls are no repeats."""
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(attempt.numbers)).values()
    requests = sorted(pair for block in blocks for pair in block.states.items())
    remembered = spans.pack([number for number, each in requests if each.remembered and not each.has_called_out])
    called_before = spans.pack([number for number, each in requests if each.has_called_out])
    report.in_doubt = spans.intersection(remembered, attempt.numbers)
    report.repeated = spans.intersection(called_before, attempt.numbers)
    report.called_out = spans.without(attempt.numbers, remembered)
