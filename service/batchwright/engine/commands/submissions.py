"""Commands that create a job and fill it with requests."""

from datetime import datetime

from msgspec import Struct, structs

from batchwright import bounds
from batchwright.engine.commands.options import change_options
from batchwright.engine.creation import check_start, create_job, discard_staged, store_pages
from batchwright.engine.state import State
from batchwright.engine.waiting import FLEX_QUEUE_FULL, enqueue
from batchwright.protocol.submission import NewJob
from batchwright.refusal import Busy, Invalid, TooLarge, WrongStatus
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.options import Options
from batchwright_events.statuses import Status
from batchwright_events.types import Idempotency, Page
from batchwright_projections.folds.indexes import IDEMPOTENCY_KEYS
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.jobs import idempotency_scope
from batchwright_projections.rows import Rows


class AlreadySubmitted(Exception):
    """The same submission, with the same idempotency key, has already created `job`."""

    def __init__(self, job: str) -> None:
        self.job = job


class Submit(Struct):
    """Create a job."""

    new: NewJob
    actor: str
    idempotency: Idempotency | None = None
    awaits_file: bool = False  # The job stays New until the records of its file have been added.

    def decide(self, state: State, now: datetime) -> list[Draft]:
        if self.idempotency and (earlier := earlier_job(state.rows, self.actor, self.idempotency)):
            raise AlreadySubmitted(earlier.id)
        check_room(state)
        check_start(state, self.new.spec.options, now)
        drafts = create_job(state, self.new, now, idempotency=self.idempotency)
        _refuse_if_full(state, drafts[-1])
        if self.awaits_file:
            drafts = create_job(state, structs.replace(self.new, start=False), now, idempotency=self.idempotency)
        if self.new.clone_of and not self.new.spec.options.dry_run:
            drafts.append(Draft(state.job(self.new.clone_of).id, e.JobCloned(drafts[0].job or "")))
        return drafts


class CheckChained(Struct):
    """Refuse the options of a job that job code submits, as those of any other would be. This records nothing."""

    options: Options

    def decide(self, state: State, now: datetime) -> list[Draft]:
        check_start(state, self.options, now)
        return []


class Start(Struct):
    """Put a New job in the queue, or one that waits for its date."""

    job: str
    is_accepted: bool = False  # The submission was accepted earlier, so a full flex queue makes it wait.

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.job(self.job)
        if job.wait and job.wait.reason == "date" and not job.stop.requested:
            return change_options(state, job, structs.replace(job.options, scheduled_at=None), now)
        if job.status is Status.SCHEDULED and job.wait:
            raise WrongStatus(f"{job.id} waits for something other than a date. {job.wait.detail}")
        _require_new(job, "started")
        started = enqueue(state, job, now)
        if not self.is_accepted:
            _refuse_if_full(state, started)
        return [*discard_staged(job), started]


class DiscardStaged(Struct):
    """Drop the records that an interrupted upload has left staged."""

    job: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return discard_staged(open_for_requests(state.job(self.job)))


class Stage(Struct):
    """Store part of an upload. Its records become requests only with `AddStaged`."""

    job: str
    pages: list[Page]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = open_for_requests(state.job(self.job))
        if job.records.stored + sum(page.count for page in self.pages) > state.policy.max_records:
            raise TooLarge(f"A job can take at most {state.policy.max_records:,} records. Nothing was added.")
        return store_pages(job.id, job.records.stored, self.pages)


class AddStaged(Struct):
    """Turn a New job's staged records into requests."""

    job: str
    warnings: list[str] = []

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = open_for_requests(state.job(self.job))
        return [Draft(job.id, e.RequestsAdded(job.records.stored, self.warnings))]


def check_room(state: State) -> None:
    if state.queue.unfinished >= bounds.UNFINISHED_JOBS:
        raise Busy(
            f"There are {bounds.UNFINISHED_JOBS:,} unfinished jobs. Let some end, or abort them.", "too_many_jobs"
        )


def earlier_job(rows: Rows, actor: str, sent: Idempotency) -> Job | None:
    """Return the job that this actor's idempotency key created, if any. Refuse a key reused for another submission."""
    if not (found := rows.find(IDEMPOTENCY_KEYS, idempotency_scope(actor, sent.key))):
        return None
    id, digest = found
    if digest != sent.digest:
        raise Invalid(
            f"This Idempotency-Key created {id}, from another submission. Use a new key.", "idempotency_key_reused"
        )
    return rows.get(JOBS, id)


def open_for_requests(job: Job) -> Job:
    """Return the job if requests can be added to it, and refuse otherwise."""
    if _require_new(job, "given requests").spec.query:
        raise Invalid(f"{job.id} takes its records from its query, so it cannot be given requests too.")
    return job


def _require_new(job: Job, verb: str) -> Job:
    if job.status is not Status.NEW or job.stop.requested:
        raise WrongStatus(f'{job.id} is {job.status}. Only a New job, submitted with "start": false, can be {verb}.')
    return job


def _refuse_if_full(state: State, change: Draft) -> None:
    """Refuse if the status change would leave the job waiting for a place in the flex queue."""
    if isinstance(change.body, e.StatusChanged) and change.body.wait == FLEX_QUEUE_FULL:
        raise Busy(
            f"The flex queue is full: {state.policy.flex_queue} jobs are holding. Try again when one has started.",
            "flex_queue_full",
        )
