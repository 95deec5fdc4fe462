"""The types of the views that users see."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, TypeVar

from msgspec import Struct

from batchwright_events.options import Options
from batchwright_events.statuses import Kind, Outcome, RequestStatus, Status
from batchwright_events.types import Amount, MissedPolicy, RowCounts, SubmittedQuery, Usage, Wait
from batchwright_projections.views.base import View
from batchwright_projections.views.dry_run import DryRunView

T = TypeVar("T")


class Listing(Struct, Generic[T]):
    """One page of a list. `next` is the cursor of the following page, or null on the last page."""

    items: list[T]
    next: str | None = None


class Moment(View):
    status: Status
    at: datetime


class UsageView(View):
    total: Usage
    peak: Usage  # The peak is the most that one chunk or step used.


class JobView(View, kw_only=True):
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
    erased: bool  # The job's records and state have been erased.
    keyed: bool  # Only the records' keys are stored, and each chunk reads its rows afresh.
    records_read: int  # This count grows while the job prepares or takes an upload.
    requests: int
    succeeded: int
    failed: int
    skipped: int
    pending: int
    success_ratio: float | None
    percent_completed: float
    rate: float | None
    eta_s: float | None
    active_s: float  # The job has been at work for this long. Pauses and waits do not count.
    total_job_items: int
    job_items_processed: int
    number_of_errors: int
    chunk_size: int  # This is `batch_size` or, where that is "auto", the size at present.
    running: int
    result: Any
    result_run: int | None
    counters: dict[str, Amount]
    spent: dict[str, Decimal]
    usage: UsageView
    written: RowCounts  # Rows are counted by table and action. A helper's key that matched no row is `missing`.
    written_by_triggers: dict[str, int]  # An undo does not take these rows back.
    undoes: str | None
    undone_by: str | None
    cloned_as: str | None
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


class ThreadView(View, kw_only=True):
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


class RequestView(View, kw_only=True):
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
    result: Any = None


class RequestEvent(View, kw_only=True):
    """One line in a request's history."""

    position: int
    at: datetime
    actor: str
    type: str  # The type is started, ended, returned, rebuffed (told to try later), blocked, reopened or corrected.
    status: RequestStatus
    attempt: str | None = None
    thread: int | None = None
    message: str | None = None
    error_type: str | None = None
    retry_at: datetime | None = None
    repeated: bool = False


class ErrorView(View, kw_only=True):
    id: str | None  # A retry and the list of requests take this as `cause`. It is None for a step.
    error_type: str
    count: int
    message: str
    example: int | None  # This request is Failed with the error. It is None for a step, such as `start`.
    phase: str
    traceback: str


class PruneResult(View):
    jobs: int = 0
    cut: int | None = None  # The log now begins after this position.


class ScheduledJob(View):
    id: str
    status: Status
    outcome: Outcome | None
    created_at: datetime


class ScheduleView(View):
    name: str
    cron: str
    timezone: str
    missed: MissedPolicy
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
    paused: bool
    query: SubmittedQuery | None
    requests: int  # Each of its jobs is given this many records.
    last_jobs: list[ScheduledJob]
