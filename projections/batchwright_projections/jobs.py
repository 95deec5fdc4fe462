"""The row of a job, and the fold of the events that concern the job as a whole."""

from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, structs

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.facts import Amount, Code, KeyedSource, Rehearsed, RowLayout, Selection, Spec, Usage, Wait
from batchwright_events.options import Fixed, Options, Until
from batchwright_events.spans import Spans
from batchwright_events.statuses import ACTIVE, ENDED, Outcome, Phase, Status
from batchwright_projections.rows import Rows, Table

OUTAGE_REBUFFS = 3

_TIMELINE_HEAD, _TIMELINE_TAIL = 10, 90


class Counts(Struct):
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.skipped


class Attempt(Struct):
    """An attempt that has started and not ended."""

    position: int
    at: datetime
    phase: Phase
    thread: int | None
    numbers: Spans
    chunk_size: int | None
    crashes: int  # workers that this work killed before
    lost: e.AttemptLost | None = None


class Run(Struct, omit_defaults=True):
    """What starts afresh when an ended job is resumed or retried."""

    number: int = 1
    began_at: datetime | None = None
    succeeded: int = 0
    failed: int = 0
    steps_done: list[Phase] = []
    step_crashes: int = 0
    failed_steps: list[int] = []  # positions
    fingerprints: list[str] = []
    poisoned_in_a_row: int = 0
    finish_again: bool = False


class Streak(Struct):
    """Rebuffs from one dependency, with no other outcome in between."""

    dependency: str
    count: int
    since: datetime  # of the first, from whichever dependency


class Job(Struct, omit_defaults=True):
    id: str
    uid: str
    spec: Spec
    code: Code
    created_by: str
    created_at: datetime
    run: Run
    counts: Counts
    parent: str | None = None
    schedule: str | None = None
    signature: str | None = None
    idempotency: str | None = None  # the scope of its row among the idempotency keys
    first_position: int = 0
    position: int = 0
    allowed_at: int = 0  # the position at which a user last let it run
    unsent: int = 0  # emails
    erased: bool = False  # its payloads
    fingerprints: list[str] = []  # These are of all the code that it has run, in the order of first use.

    status: Status = Status.NEW
    timeline: list[tuple[Status, datetime]] = []
    wait: Wait | None = None  # why it is Scheduled
    hold: Wait | None = None  # why it will be, once its work in flight has ended
    stop: e.StopRequested | None = None  # the same for a pause or an end
    stopped: e.StopRequested | None = None  # the stop that gave it its present status
    outcome: Outcome | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    setbacks: int = 0  # times in a row that something it needs was unavailable
    slowed: Wait | None = None  # it starts no chunk until then, and may keep its place
    streak: Streak | None = None

    requests: int = 0
    sampled_from: int = 0
    rehearsed: Rehearsed | None = None
    staged: int = 0  # records that are stored, with those that are not requests yet
    staged_from: int | None = None  # the position of the first page of those
    dated: bool = False  # some of its requests have dates of their own
    prepared: bool = False
    source: KeyedSource | None = None
    key: list[str] = []
    layouts: list[RowLayout] = []
    warnings: list[str] = []
    writes: list[str] = []
    state_at: int | None = None  # the position of the payload with the latest state

    assigned: int = 0  # requests up to this one have a thread
    threads: int = 0
    open_threads: list[int] = []
    retrying: Selection | None = None
    retry_from_block: int = 0
    attempts: dict[str, Attempt] = {}
    served_at: int = 0
    trial_over: bool = False  # pause_after has paused it once
    unreported: list[int] = []  # positions of failures that on_error has yet to see

    chunks_done: int = 0
    chunks_failed: int = 0
    chunks_ahead: int = 0
    first_error: str | None = None
    result: Any = None
    result_run: int | None = None
    counters: dict[str, Amount] = {}
    usage: Usage = {}
    peak_usage: Usage = {}
    pace: list[tuple[datetime, int]] = []  # recent moments, with the number of requests done by then
    rate: float | None = None

    @property
    def options(self) -> Options:
        return self.spec.options

    @property
    def pending(self) -> int:
        return self.requests - self.counts.done

    @property
    def running(self) -> int:
        """Attempts that hold a slot."""
        return sum(attempt.lost is None for attempt in self.attempts.values())

    @property
    def is_probing(self) -> bool:
        """Its dependency seems to be down, so it tries one thing at a time."""
        return self.streak is not None and self.streak.count >= OUTAGE_REBUFFS

    @property
    def deadline(self) -> datetime | None:
        limit, began = self.options.time_limit, self.run.began_at
        if isinstance(limit, Fixed) and began:
            return began + timedelta(seconds=limit.seconds)
        return limit.at if isinstance(limit, Until) else None


JOBS = Table("jobs", Job)


def job_id(number: int) -> str:
    return f"JOB-{number:06}"


def full_id(text: str) -> str:
    """People write 1 for JOB-000001."""
    digits = text.upper().removeprefix("JOB-")
    return f"JOB-{digits.lstrip('0'):0>6}" if digits.isascii() and digits.isdecimal() else text


def job_number(id: str) -> int:
    return int(id.removeprefix("JOB-"))


def new_job(id: str, body: e.JobSubmitted, actor: str, at: datetime) -> Job:
    job = Job(id, body.uid, body.spec, body.spec.code, body.on_behalf_of or actor, at, Run(), Counts())
    job.parent, job.schedule, job.signature = body.parent, body.schedule, body.signature
    job.idempotency = idempotency_scope(actor, body.idempotency.key) if body.idempotency else None
    return job


def idempotency_scope(actor: str, key: str) -> str:
    return f"{actor}\n{key}"


def fold_job(rows: Rows, event: Event) -> None:
    if event.job is None:
        return
    if isinstance(event.body, e.JobSubmitted):
        rows.put(JOBS, event.job, 0, new_job(event.job, event.body, event.actor, event.at))
    job = rows.edit(JOBS, event.job)
    job.position = event.position
    match event.body:
        case e.JobSubmitted():
            job.first_position = job.allowed_at = event.position
        case e.StatusChanged() as change:
            _change_status(job, change, event.at)
            job.served_at = event.position  # a newcomer does not go before those that have been waiting
            if change.previous in (Status.PAUSED, *ENDED) and change.status not in ENDED:
                job.allowed_at = event.position
        case e.EmailQueued() | e.EmailEnded():
            job.unsent += 1 if isinstance(event.body, e.EmailQueued) else -1
        case e.PayloadsErased():
            rows.erase_payloads(job.id, job.first_position, event.position)
            rows.pending.is_pruning = job.erased = True
        case e.StopRequested() as stop:
            job.stop = stop
        case e.JobHeld(wait=wait):
            job.hold = wait
            job.setbacks += wait.reason == "unavailable"
        case e.OptionsChanged(options=options):
            job.spec = structs.replace(job.spec, options=options)
            job.slowed = None if job.slowed and job.slowed.reason == "rate_limit" else job.slowed
        case e.JobSlowed(wait=wait, dependency=dependency, rebuffs=rebuffs):
            job.slowed = wait or job.slowed
            if dependency:
                since = job.streak.since if job.streak else event.at
                job.streak = Streak(dependency, rebuffs, since)
        case e.JobRehearsed(rehearsed=rehearsed):
            job.rehearsed = job.rehearsed or Rehearsed()
            job.rehearsed.add(rehearsed)
        case e.RunStarted(run=number, finish_again=finish_again):
            job.run = Run(number, finish_again=finish_again)
            job.first_error = job.first_error if job.counts.failed else None
        case e.RetryRequested(selection=selection):
            job.retrying, job.retry_from_block = selection, 0
        case e.RetryBegan():
            job.retrying = None
        case e.CodeLoaded(code=code):
            job.code = code
            for used in (job.fingerprints, job.run.fingerprints):
                if code.fingerprint not in used:
                    used.append(code.fingerprint)
        case e.WritesDeclared(database=name, url=url):
            job.writes.append(name)
            job.spec = structs.replace(job.spec, databases=job.spec.databases | {name: url})
        case e.RecordsStored(first=first, count=count, due=due):
            job.staged = first + count - 1
            job.staged_from = job.staged_from or event.position
            job.dated |= bool(due)
        case e.RecordsDiscarded() if job.staged_from:
            rows.erase_payloads(job.id, job.staged_from, event.position)
            job.staged, job.staged_from = job.requests, None
        case e.RequestsAdded(requests=requests):
            job.requests, job.staged_from = requests, None
            job.spec = structs.replace(job.spec, origin="requests")
        case e.JobPrepared() as prepared:
            job.requests, job.staged_from, job.prepared = prepared.requests, None, True
            job.source, job.key, job.warnings = prepared.source, prepared.key, prepared.warnings
            job.sampled_from, job.layouts = prepared.sampled_from or 0, prepared.layouts


def _change_status(job: Job, change: e.StatusChanged, at: datetime) -> None:
    status = change.status
    if status is not job.status or not job.timeline:
        job.timeline.append((status, at))
        del job.timeline[_TIMELINE_HEAD:-_TIMELINE_TAIL]
    job.stopped = job.stop if job.stop and job.stop.status is status else None
    if job.stopped:
        job.stop = None
        job.trial_over |= job.stopped.reason == "PauseAfter"
    job.status, job.wait, job.hold, job.outcome = status, change.wait, None, change.outcome
    if status in (Status.PAUSED, *ENDED):
        job.slowed = job.streak = None
    job.ended_at = at if status in ENDED else None
    if status in (Status.PREPARING, Status.PROCESSING):
        job.started_at = job.started_at or at
        job.run.began_at = job.run.began_at or at
    job.pace = [(at, job.counts.done)] if status is Status.PROCESSING else []
    if status in ENDED and job.run.began_at and at > job.run.began_at:
        job.rate = (job.run.succeeded + job.run.failed) / (at - job.run.began_at).total_seconds()
    elif status not in ACTIVE:
        job.rate = None
