"""The views that users see, and how a job's and a thread's are made from their rows."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

from batchwright_events.facts import Amount, Missed, Usage, Wait
from batchwright_events.options import Options
from batchwright_events.statuses import ENDED, Kind, Outcome, RequestStatus, Status
from batchwright_projections.jobs import Counts, Job
from batchwright_projections.rehearsal import DryRunView, dry_run_view
from batchwright_projections.threads import Thread, chunks_in_new_threads

T = TypeVar("T")


class Listing(Struct, Generic[T]):
    items: list[T]
    next: str | None = None


class Moment(Struct):
    status: Status
    at: datetime


class UsageView(Struct):
    total: Usage
    peak: Usage  # the most that one attempt used


class JobView(Struct, kw_only=True):
    id: str
    job: str
    kind: Kind
    status: Status
    stopping: bool
    waiting_for: Wait | None
    outcome: Outcome | None
    stop_reason: str | None
    extended_status: str | None
    warnings: list[str]
    erased: bool  # its records and state
    records_read: int  # so far, while it prepares or takes an upload
    requests: int
    succeeded: int
    failed: int
    skipped: int
    pending: int
    success_ratio: float | None
    percent_completed: float
    rate: float | None
    eta_s: float | None
    total_job_items: int
    job_items_processed: int
    number_of_errors: int
    running: int
    result: Any
    result_run: int | None
    counters: dict[str, Amount]
    usage: UsageView
    dry_run: DryRunView | None
    params: dict[str, Any]
    options: Options
    run: int
    fingerprint: str
    fingerprints: list[str]
    parent: str | None
    schedule: str | None
    created_by: str
    created_at: datetime
    scheduled_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    timeline: list[Moment]
    first_position: int
    position: int


class ThreadView(Struct, kw_only=True):
    id: int
    status: Status
    first: int
    last: int
    requests: int
    succeeded: int
    failed: int
    skipped: int
    pending: int
    success_ratio: float | None
    started_at: datetime
    ended_at: datetime | None


class RequestView(Struct, kw_only=True):
    number: int
    key: Any = None
    thread: int | None = None
    input: Any = None
    status: RequestStatus = RequestStatus.PENDING
    message: str | None = None
    error_type: str | None = None
    attempts: int = 0
    repeated: bool = False
    scheduled_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


class RequestEvent(Struct, kw_only=True):
    """One line in a request's history."""

    position: int
    at: datetime
    actor: str
    type: str  # started, ended, returned, rebuffed, reopened or corrected
    status: RequestStatus
    attempt: str | None = None
    thread: int | None = None
    message: str | None = None
    error_type: str | None = None
    retry_at: datetime | None = None
    repeated: bool = False


class ErrorView(Struct, kw_only=True):
    error_type: str
    count: int
    message: str
    example: int | None  # a request that failed so; None for a step such as `start`
    phase: str
    traceback: str


class PruneResult(Struct):
    jobs: int = 0
    cut: int | None = None  # the log now begins after this position


class ScheduleView(Struct):
    name: str
    cron: str
    timezone: str
    missed: Missed
    overlap: bool
    job: str
    params: dict[str, Any]
    options: Options
    next_runs: list[datetime]
    fired: int
    skipped: int
    last_job: str | None
    created_by: str
    created_at: datetime


def success_ratio(counts: Counts) -> float | None:
    judged = counts.succeeded + counts.failed
    return counts.succeeded / judged if judged else None


def job_view(job: Job) -> JobView:
    counts, stop = job.counts, job.stopped or job.stop
    unassigned = chunks_in_new_threads(job.requests - job.assigned, job.threads, job.options)
    finished = 100.0 if job.status is Status.COMPLETED else 0.0
    return JobView(
        id=job.id,
        job=job.spec.job,
        kind=job.spec.kind,
        status=job.status,
        stopping=job.stop is not None and job.stop.status is not Status.COMPLETED,
        waiting_for=job.wait or (job.slowed if job.is_probing else None),
        outcome=job.outcome,
        stop_reason=stop.reason if stop else None,
        extended_status=(stop.detail if stop else None) or job.first_error,
        warnings=[*job.warnings, *_code_changes(job)],
        erased=job.erased,
        records_read=job.staged,
        requests=job.requests,
        succeeded=counts.succeeded,
        failed=counts.failed,
        skipped=counts.skipped,
        pending=job.pending,
        success_ratio=success_ratio(counts),
        percent_completed=counts.done * 10_000 // job.requests / 100 if job.requests else finished,
        rate=None if job.rate is None else round(job.rate, 2),
        eta_s=round(job.pending / job.rate, 1) if job.rate and job.status not in ENDED else None,
        total_job_items=job.chunks_done + job.chunks_ahead + unassigned,
        job_items_processed=job.chunks_done,
        number_of_errors=job.chunks_failed,
        running=job.running,
        result=job.result,
        result_run=job.result_run,
        counters=dict(job.counters),
        usage=UsageView(*({k: round(v, 3) for k, v in usage.items()} for usage in (job.usage, job.peak_usage))),
        dry_run=dry_run_view(job),
        params=job.spec.params,
        options=job.options,
        run=job.run.number,
        fingerprint=job.code.fingerprint,
        fingerprints=list(job.fingerprints),
        parent=job.parent,
        schedule=job.schedule,
        created_by=job.created_by,
        created_at=job.created_at,
        scheduled_at=job.options.scheduled_at,
        started_at=job.started_at,
        ended_at=job.ended_at,
        timeline=[Moment(*moment) for moment in job.timeline],
        first_position=job.first_position,
        position=job.position,
    )


def _code_changes(job: Job) -> list[str]:
    if len(job.fingerprints) < 2:
        return []
    versions = ", then ".join(job.fingerprints)
    return [f"Its code changed between attempts: it ran {versions}. Its report says which requests ran under which."]


def thread_view(job: Job, thread: Thread) -> ThreadView:
    counts = thread.counts
    return ThreadView(
        id=thread.id,
        status=Status.COMPLETED if thread.ended_at else job.status,
        first=thread.first,
        last=thread.last,
        requests=thread.requests,
        succeeded=counts.succeeded,
        failed=counts.failed,
        skipped=counts.skipped,
        pending=thread.pending,
        success_ratio=success_ratio(counts),
        started_at=thread.started_at,
        ended_at=thread.ended_at,
    )
