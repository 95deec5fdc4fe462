"""Commands that create a job and fill it with requests."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from batchwright import bounds
from batchwright.engine.lifecycle import change_status
from batchwright.engine.state import State
from batchwright.engine.waiting import FLEX_QUEUE_FULL, enqueue
from batchwright.refusal import Busy, Invalid, TooLarge, WrongStatus
from batchwright.submission import NewJob
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.facts import Page
from batchwright_events.statuses import Status
from batchwright_projections.jobs import JOBS, Job, job_id, new_job
from batchwright_projections.queue import IDEMPOTENCY_KEYS, idempotency_scope


class AlreadySubmitted(Exception):
    def __init__(self, job: str) -> None:
        self.job = job


class Submit(Struct):
    new: NewJob
    actor: str
    signature: str | None = None
    idempotency_key: str | None = None

    def decide(self, state: State, now: datetime) -> list[Draft]:
        if key := self.idempotency_key:
            if earlier := state.rows.find(IDEMPOTENCY_KEYS, idempotency_scope(self.actor, key)):
                if state.job(earlier).signature != self.signature:
                    raise Invalid(f"This Idempotency-Key created {earlier}, from another submission.", "idempotency_key_reused")
                raise AlreadySubmitted(earlier)
        if state.queue.unfinished >= bounds.UNFINISHED_JOBS:
            raise Busy(f"There are {bounds.UNFINISHED_JOBS:,} unfinished jobs. Let some end, or abort them.", "too_many_jobs")
        check_leader(state, self.new)
        drafts = create_job(state, self.new, now, idempotency_key=key, signature=self.signature)
        _refuse_if_full(state, drafts[-1])
        return drafts


class Start(Struct):
    job: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = _new(state, self.job, "started")
        _refuse_if_full(state, started := enqueue(state, job, now))
        return [*discard_staged(job), started]


class Stage(Struct):
    """Part of an upload. Nothing counts until `AddStaged`."""

    job: str
    pages: list[Page]
    is_first: bool

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = open_for_requests(state, self.job)
        staged = job.requests if self.is_first else job.staged
        if staged + sum(page.count for page in self.pages) > state.policy.max_records:
            raise TooLarge(f"A job can take at most {state.policy.max_records:,} records. Nothing was added.")
        return [*(discard_staged(job) if self.is_first else ()), *store_pages(job.id, staged, self.pages)]


class AddStaged(Struct):
    job: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = open_for_requests(state, self.job)
        return [Draft(job.id, e.RequestsAdded(job.staged))]


def create_job(state: State, new: NewJob, now: datetime, *, after_others: int = 0, **about: str | None) -> list[Draft]:
    """`after_others` counts the jobs that the same decision has created before this one."""
    id = job_id(state.queue.last_job + after_others + 1)
    submitted = e.JobSubmitted(new.spec, f"{state.boot}-{id}", **about)
    drafts = [Draft(id, submitted), *store_pages(id, 0, new.pages)]
    if new.pages:
        drafts.append(Draft(id, e.RequestsAdded(sum(page.count for page in new.pages))))
    job = new_job(id, submitted, "", now)
    return [*drafts, enqueue(state, job, now, places_taken=after_others) if new.start else change_status(job, Status.NEW)]


def check_leader(state: State, new: NewJob) -> None:
    if (after := new.spec.options.after) and state.rows.find(JOBS, after) is None:
        raise Invalid(f"`after` names {after}, and there is no such job.")


def store_pages(job: str, staged: int, pages: Iterable[Page]) -> list[Draft]:
    drafts = []
    for page in pages:
        due = {staged + 1 + offset: at for offset, at in page.due.items()}
        drafts.append(Draft(job, e.RecordsStored(staged + 1, page.count, due), page.data))
        staged += page.count
    return drafts


def discard_staged(job: Job) -> list[Draft]:
    return [Draft(job.id, e.RecordsDiscarded())] if job.staged_from else []


def open_for_requests(state: State, id: str) -> Job:
    job = _new(state, id, "given requests")
    if job.spec.query:
        raise Invalid(f"{id} takes its records from its query, so it cannot be given requests too.")
    return job


def _new(state: State, id: str, verb: str) -> Job:
    job = state.job(id)
    if job.status is not Status.NEW or job.stop:
        raise WrongStatus(f'{id} is {job.status}. Only a New job, submitted with "start": false, can be {verb}.')
    return job


def _refuse_if_full(state: State, change: Draft) -> None:
    if isinstance(change.body, e.StatusChanged) and change.body.wait == FLEX_QUEUE_FULL:
        raise Busy(
            f"The flex queue is full: {state.policy.flex_queue} jobs are holding. Try again when one has started.",
            "flex_queue_full",
        )
