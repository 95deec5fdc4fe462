"""Every type of event. A body's `TYPE` is the event's `type`, and its fields are the event's `data`."""

from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Literal

from msgspec import field, structs

from batchwright_events import spans
from batchwright_events.options import Options
from batchwright_events.spans import Spans
from batchwright_events.statuses import ENDED, Loss, Outcome, Phase, Role, Status
from batchwright_events.types import (
    Amount,
    Blocker,
    Code,
    DryRunTotals,
    Failure,
    Idempotency,
    KeyedSource,
    MissedPolicy,
    Outcomes,
    Page,
    RowCounts,
    RowLayout,
    Selection,
    Spec,
    StoredStruct,
    Usage,
    Wait,
)

BODY_TYPES: dict[str, type["Body"]] = {}


class Body(StoredStruct):
    """The base of every event body. A subclass that sets `TYPE` is registered in `BODY_TYPES`."""

    TYPE: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "TYPE" in vars(cls):
            BODY_TYPES[cls.TYPE] = cls


class ServiceStarted(Body):
    """A process took over the ledger. No other process or ledger uses the ids that it makes from `boot`."""

    TYPE = "service.started"
    boot: str
    version: str
    slots: int


class JobSubmitted(Body):
    """A job was created, with the status New."""

    TYPE = "job.submitted"
    spec: Spec
    uid: str
    on_behalf_of: str | None = None  # The actor who created the job's parent or its schedule.
    parent: str | None = None
    schedule: str | None = None
    idempotency: Idempotency | None = None
    signature: str | None = None  # Jobs of one class over the same input and database have equal signatures.
    warnings: list[str] = []


class StatusChanged(Body):
    """A job changed its status or, while Scheduled, what it waits for."""

    TYPE = "job.status_changed"
    previous: Status
    status: Status
    wait: Wait | None = None
    outcome: Outcome | None = None
    previous_outcome: Outcome | None = None

    @property
    def is_resumption(self) -> bool:
        """Whether a job that had paused or ended goes on."""
        return self.previous in (Status.PAUSED, *ENDED) and self.status not in ENDED


class StopRequested(Body):
    """A job takes no new work, and goes to `status` once the work in flight is recorded."""

    TYPE = "job.stop_requested"
    status: Status
    reason: str | None = None
    detail: str | None = None


class JobHeld(Body):
    """An active job takes no new work, and goes back to Scheduled once the work in flight is recorded."""

    TYPE = "job.held"
    wait: Wait


class JobSlowed(Body):
    """A job met its rate limit or a lock, or was told to try later. With a `wait`, it starts no chunk until then."""

    TYPE = "job.slowed"
    wait: Wait | None = None
    dependency: str | None = None
    rebuffs: int = 0  # Counts the "try later" answers that `dependency` has given in a row.


class JobThrottled(Body):
    """A job must wait, for its replicas or because its `throttle` hook says so. Without a `wait`, it may go on."""

    TYPE = "job.throttled"
    wait: Wait | None = None


class JobResized(Body):
    """A job whose `batch_size` is "auto" takes chunks of this size from now on."""

    TYPE = "job.resized"
    size: int
    chunk_ms: float = 0  # The chunk that called for the change took this long.
    fixed_ms: float = 0  # Chunks have been found to take this long whatever their size.


class DryRunRecorded(Body):
    """An attempt of a dry run rolled back its work. The payload lists the rows that it would have changed."""

    TYPE = "job.rehearsed"
    rehearsed: DryRunTotals  # Holds the totals of what the attempt would have done.


class JobMoved(Body):
    """A job was moved to another place in the flex queue. Places are counted from 0."""

    TYPE = "job.moved"
    place: int


class OptionsChanged(Body):
    """A job's options were replaced."""

    TYPE = "job.options_changed"
    options: Options


class RunStarted(Body):
    """An ended job was resumed or retried."""

    TYPE = "job.run_started"
    run: int
    finish_again: bool = False  # If set, `finish` runs even though an earlier run has already completed it.


class RetryRequested(Body):
    """Failed requests are to be reopened before the job's next chunk."""

    TYPE = "job.retry_requested"
    selection: Selection
    overwrite: bool = False  # In this run, an undo also takes back rows that have been edited since.
    is_round: bool = False  # An undo gives the rows that were waiting for others another turn, within its run.


class CodeLoaded(Body):
    """A job loaded a version of its code. The attempts that end between this event and the next such one ran it."""

    TYPE = "job.code_loaded"
    run: int
    code: Code


class WritesDeclared(Body):
    """A job is about to write to a database, so the receipts of its lost attempts are looked for there."""

    TYPE = "job.writes_declared"
    database: str
    url: str


class JobPrepared(Body):
    """A job finished Preparing, and its set of records no longer changes."""

    TYPE = "job.prepared"
    requests: int
    source: KeyedSource | None = None
    key: list[str] = []  # Names the key's columns, if whole rows were stored.
    warnings: list[str] = []
    sampled_from: int | None = None  # In a dry run, the source has this many records in all.
    layouts: list[RowLayout] = []


class RecordsStored(Body):
    """A page of records (the payload) was staged. They become requests at `requests.added` or `job.prepared`."""

    TYPE = "records.stored"
    first: int
    count: int
    due: dict[int, datetime] = {}  # Requests with a date of their own are listed here, by number.


class RecordsDiscarded(Body):
    """The staged records were dropped, because their upload or Preparing was cut short."""

    TYPE = "records.discarded"
    last_page_at: int | None = None  # The payloads after this position, such as a webhook's, are not erased.


class RequestsAdded(Body):
    """The staged records became requests of a New job. `requests` is the job's new total."""

    TYPE = "requests.added"
    requests: int
    warnings: list[str] = []  # These say which rows of the file were passed over.


class RequestsDeferred(Body):
    """A thread passed over requests that are not due yet, and will run each when it is due."""

    TYPE = "requests.deferred"
    thread: int
    numbers: Spans


class RequestsReopened(Body):
    """Failed requests of one block became Pending again, listed by thread."""

    TYPE = "requests.reopened"
    block: int
    numbers: dict[int, Spans] = {}
    forget: bool = False  # Their remembered calls are erased.


class RetryBegan(Body):
    """Every request that a retry selected has been reopened."""

    TYPE = "job.retry_began"


class InputCorrected(Body):
    """A failed request got a new input, which is the payload."""

    TYPE = "request.input_corrected"
    number: int


class ThreadStarted(Body):
    """A thread took a range of requests: either unassigned ones, or the end of the thread `split_from`."""

    TYPE = "thread.started"
    thread: int
    first: int
    last: int
    split_from: int | None = None


class ThreadEnded(Body):
    """A thread has no Pending request left."""

    TYPE = "thread.ended"
    thread: int


class AttemptStarted(Body):
    """A step, a chunk, or several quick chunks of `chunk_size` requests each, went to a worker."""

    TYPE = "attempt.started"
    attempt: str
    phase: Phase
    thread: int | None = None
    numbers: Spans = []
    chunk_size: int | None = None
    about: int | None = None  # For `on_error`, this is the position of the event with the errors.


class AttemptExtended(AttemptStarted):
    """A running attempt took one more chunk, so that its `concurrency` stays in use while slow requests go on."""

    TYPE = "attempt.extended"


class AttemptLost(Body):
    """An attempt will never report back. Its receipts, or their absence, will show how it ended."""

    TYPE = "attempt.lost"
    attempt: str
    loss: Loss
    boot: str  # Identifies the service process that is recovering the attempt.
    detail: str = ""


class AttemptEnded(Body, kw_only=True):
    """The fields that `RequestsEnded` and `StepEnded` share. The payload, if any, is a stateful job's new state."""

    attempt: str
    thread: int | None = None
    duration_ms: float = 0
    counters: dict[str, Amount] = {}
    usage: Usage = {}
    peak: Usage = {}  # If the attempt ran several chunks, this is the most that one of them used.
    loss: Loss | None = None  # Only an attempt that was lost, and settled from its receipts, has a loss.
    crashes: int = 0  # The unfinished work has killed this many workers so far.
    warnings: list[str] = []  # Holds what the worker noticed about the job's code, if the job had not been told yet.
    written: RowCounts = {}
    by_triggers: dict[str, int] = {}  # Triggers wrote this many rows of each table that an undo does not take back.
    blocked_by: Blocker | None = None  # Other transactions kept the attempt from going on.


class RequestsEnded(AttemptEnded, kw_only=True):
    """An attempt at a chunk ended. The `returned` requests are Pending again and run next, in halves if `halve`."""

    TYPE = "attempt.requests_ended"
    outcomes: Outcomes
    retry_at: dict[int, datetime] = {}  # Says when to retry each failed request that has attempts left.
    rebuffed: dict[int, datetime] = {}  # Says when to run each request that was told to try later.
    answered: int = 0  # If `rebuffed` is set, this many of the job's requests have succeeded so far.
    returned: Spans = []
    halve: bool = False
    chunks: int = 1  # The attempt reached this many chunks. Only the last can be unfinished.
    unreached: int | None = None  # The chunks that the attempt never reached begin at this request.
    blocked: dict[int, datetime] = {}  # Says when to run each request that other transactions were in the way of.
    rest_ms: float = 0  # The job starts no chunk for this long.
    goes_on: bool = False  # Only these requests ended. The attempt is still running its others.

    @property
    def postponed(self) -> int:
        return len(self.rebuffed) + len(self.blocked)

    def final_failures(self) -> list[Failure]:
        """Return the failures, leaving out the requests that have attempts left."""
        retried = spans.pack(sorted(self.retry_at))
        left = (structs.replace(each, numbers=spans.without(each.numbers, retried)) for each in self.outcomes.failures)
        return [failure for failure in left if failure.numbers]


class StepEnded(AttemptEnded, kw_only=True):
    """An attempt at `start`, `finish` or a hook ended. If it has neither `done` nor a `failure`, it runs again."""

    TYPE = "attempt.step_ended"
    phase: Phase
    done: bool = False
    failure: Failure | None = None
    result: Any = None


class RequestsDetailed(Body):
    """The payload has fuller messages for requests that have just ended, which hold production data."""

    TYPE = "requests.detailed"
    numbers: Spans


class ResultsStored(Body):
    """The payload has the results of requests that have just ended, by number."""

    TYPE = "requests.results_stored"
    numbers: Spans


class CallRemembered(Body):
    """The payload has the name and value of a request's `ctx.once`, until the request can no longer need it."""

    TYPE = "request.call_remembered"
    number: int


class AmountSpent(Body):
    """Job code is about to spend this amount, which is within the job's budget."""

    TYPE = "job.spent"
    name: str
    amount: Decimal


class ChangesRecorded(Body):
    """An attempt of an undoable job committed changes to these tables. The payload has the rows, before and after."""

    TYPE = "job.changes_recorded"
    tables: list[str]
    fingerprint: str


class ChangesErased(Body):
    """A job's recorded changes, the payloads at these positions, were erased. It can no longer be undone."""

    TYPE = "job.changes_erased"
    positions: list[int]


class UndoSubmitted(Body):
    """The job `undo` takes this job's changes back."""

    TYPE = "job.undo_submitted"
    undo: str


class JobCloned(Body):
    """The job `clone`, which is no dry run, was made from this one."""

    TYPE = "job.cloned"
    clone: str


class MessageQueued(Body):
    """A message of some kind entered the outbox. The event's payload is the message."""

    KIND: ClassVar[str]


class MessageEnded(Body):
    """A message left the outbox, because it was sent or because it never can be."""

    KIND: ClassVar[str]
    queued_at: int  # The event at this position queued the message.
    error: str | None = None


class EmailQueued(MessageQueued):
    """An email entered the outbox. The payload is the email."""

    TYPE, KIND = "email.queued", "email"


class EmailEnded(MessageEnded):
    """An email left the outbox, because it was sent or refused for good."""

    TYPE, KIND = "email.ended", "email"
    queued_at: int = field(name="email")


class WebhookQueued(MessageQueued):
    """A webhook entered the outbox. The payload is its body."""

    TYPE, KIND = "webhook.queued", "webhook"
    receiver: str  # This is a digest of the receiver's URL, since the URL is a secret.
    about: str


class WebhookDelayed(Body):
    """The first try at a webhook failed. It stays in the outbox."""

    TYPE = "webhook.delayed"
    queued_at: int
    error: str


class WebhookEnded(MessageEnded):
    """A webhook left the outbox, because it was sent or given up."""

    TYPE, KIND = "webhook.ended", "webhook"


class ScheduleCreated(Body):
    """A named schedule was created."""

    TYPE = "schedule.created"
    name: str
    cron: str
    timezone: str
    missed: MissedPolicy
    overlap: bool
    spec: Spec
    next_at: datetime | None
    pages: list[Page] = []  # Only format 1 has the schedule's records here, where they cannot be erased.


class ScheduleChanged(Body):
    """A schedule got these times and this submission."""

    TYPE = "schedule.changed"
    name: str
    cron: str
    timezone: str
    missed: MissedPolicy
    overlap: bool
    spec: Spec
    next_at: datetime | None


class ScheduleRecordsStored(Body):
    """The payload has the pages of records that a schedule gives its jobs. The earlier ones were at `erases`."""

    TYPE = "schedule.records_stored"
    name: str
    count: int
    erases: int | None = None


class SchedulePaused(Body):
    """A schedule submits no job by itself until it is resumed."""

    TYPE = "schedule.paused"
    name: str


class ScheduleResumed(Body):
    """A paused schedule goes on from `next_at`. It does not make up for the times in between."""

    TYPE = "schedule.resumed"
    name: str
    next_at: datetime | None


class ScheduleFired(Body):
    """A schedule submitted a job for the time `due`, or because a user asked it to at that time."""

    TYPE = "schedule.fired"
    name: str
    due: datetime
    job: str
    next_at: datetime | None


class ScheduleSkipped(Body):
    """A schedule skipped `count` of its times, beginning with `due`."""

    TYPE = "schedule.skipped"
    name: str
    due: datetime
    count: int
    reason: Literal["missed", "overlap", "damaged"]
    next_at: datetime | None


class ScheduleDeleted(Body):
    """A schedule was deleted. The jobs that it submitted go on."""

    TYPE = "schedule.deleted"
    name: str
    erases: int | None = None  # The payload at this position had its records.


class PayloadsErased(Body):
    """An ended job's records and state were erased. Its outcomes stay, and it cannot run again."""

    TYPE = "job.payloads_erased"


class LedgerPruned(Body):
    """The ended `jobs` were erased, and the log now begins after position `cut`. The payload is a checkpoint."""

    TYPE = "ledger.pruned"
    jobs: list[str]
    cut: int
    cut_hash: str


class LedgerRestored(Body):
    """The ledger was restored from a backup that ends at the event before this one."""

    TYPE = "ledger.restored"


class TokenCreated(Body):
    """A named token was created. Only its SHA-256 is kept."""

    TYPE = "token.created"
    name: str
    role: Role
    digest: str


class TokenRevoked(Body):
    """A named token was revoked."""

    TYPE = "token.revoked"
    name: str


class SessionEnded(Body):
    """A browser signed out. Its cookie, which has this digest, would have been valid until `expires_at`."""

    TYPE = "session.ended"
    digest: str
    expires_at: datetime
