"""Every type of event. A body's tag is the event's `type`, and its fields are the event's `data`."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from msgspec import field

from batchwright_events.options import Options
from batchwright_events.spans import Spans
from batchwright_events.statuses import Loss, Outcome, Phase, Role, Status
from batchwright_events.types import (
    Amount,
    Code,
    DryRunTotals,
    Failure,
    Idempotency,
    KeyedSource,
    MissedPolicy,
    Outcomes,
    Page,
    RowLayout,
    Selection,
    Spec,
    StoredStruct,
    Usage,
    Wait,
)

BODY_TYPES: dict[str, type["Body"]] = {}


class Body(StoredStruct):
    TYPE: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "TYPE" in vars(cls):
            BODY_TYPES[cls.TYPE] = cls


class ServiceStarted(Body):
    """A process took over the ledger. Ids made from `boot` are used by no other process or ledger."""

    TYPE = "service.started"
    boot: str
    version: str
    slots: int


class JobSubmitted(Body):
    """A job was created, as New."""

    TYPE = "job.submitted"
    spec: Spec
    uid: str
    on_behalf_of: str | None = None  # who created its parent or its schedule
    parent: str | None = None
    schedule: str | None = None
    idempotency: Idempotency | None = None
    signature: str | None = None  # equal for jobs of one class over the same input and database


class StatusChanged(Body):
    """A job changed its status or, while Scheduled, what it waits for."""

    TYPE = "job.status_changed"
    previous: Status
    status: Status
    wait: Wait | None = None
    outcome: Outcome | None = None
    previous_outcome: Outcome | None = None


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
    """A job starts no chunk until the wait is over. `rebuffs` counts those in a row from `dependency`."""

    TYPE = "job.slowed"
    wait: Wait | None = None
    dependency: str | None = None
    rebuffs: int = 0


class DryRunRecorded(Body):
    """An attempt of a dry run rolled this back. The payload lists the changed rows."""

    TYPE = "job.rehearsed"
    rehearsed: DryRunTotals


class JobMoved(Body):
    """A job took another place in the flex queue, counted from 0."""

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
    finish_again: bool = False


class RetryRequested(Body):
    """Failed requests are to be reopened before the job's next chunk."""

    TYPE = "job.retry_requested"
    selection: Selection


class CodeLoaded(Body):
    """The attempts whose ends follow, up to the next such event, ran this code."""

    TYPE = "job.code_loaded"
    run: int
    code: Code


class WritesDeclared(Body):
    """The job is about to write to a database, so lost attempts are looked for there."""

    TYPE = "job.writes_declared"
    database: str
    url: str


class JobPrepared(Body):
    """The job's records are fixed."""

    TYPE = "job.prepared"
    requests: int
    source: KeyedSource | None = None
    key: list[str] = []  # the key's columns, where whole rows were stored
    warnings: list[str] = []
    sampled_from: int | None = None  # in a dry run, how many records the source has
    layouts: list[RowLayout] = []


class RecordsStored(Body):
    """A page of records, the payload, was staged. It counts once `requests.added` or `job.prepared` follows."""

    TYPE = "records.stored"
    first: int
    count: int
    due: dict[int, datetime] = {}


class RecordsDiscarded(Body):
    """The staged records were dropped, because their upload or Preparing was cut short."""

    TYPE = "records.discarded"


class RequestsAdded(Body):
    """The staged records became requests of a New job, which now has this many."""

    TYPE = "requests.added"
    requests: int


class RequestsDeferred(Body):
    """A thread passed these requests over, to take each when it is due."""

    TYPE = "requests.deferred"
    thread: int
    numbers: Spans


class RequestsReopened(Body):
    """Failed requests of one block became Pending again, listed by thread."""

    TYPE = "requests.reopened"
    block: int
    numbers: dict[int, Spans] = {}


class RetryBegan(Body):
    """Every request that the retry takes has been reopened."""

    TYPE = "job.retry_began"


class InputCorrected(Body):
    """A failed request got a new input, the payload."""

    TYPE = "request.input_corrected"
    number: int


class ThreadStarted(Body):
    """A thread took a range of requests: from those that no thread had, or from the end of another thread's."""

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
    about: int | None = None  # for on_error: the position of the event with the errors


class AttemptLost(Body):
    """An attempt will not report. Its receipts, or their absence, will say how it ended."""

    TYPE = "attempt.lost"
    attempt: str
    loss: Loss
    boot: str  # of the process that is settling it
    detail: str = ""


class AttemptEnded(Body, kw_only=True):
    """What the two ways of ending share. The payload, if any, is a stateful job's new state."""

    attempt: str
    thread: int | None = None
    duration_ms: float = 0
    counters: dict[str, Amount] = {}
    usage: Usage = {}
    peak: Usage = {}  # the most that one chunk used, where there were several
    loss: Loss | None = None  # set where the attempt was settled and did not report
    crashes: int = 0  # how many workers the work that is left has killed


class RequestsEnded(AttemptEnded, kw_only=True):
    """An attempt at a chunk ended. The `returned` requests are Pending again and run next, in halves if `halve`."""

    TYPE = "attempt.requests_ended"
    outcomes: Outcomes
    retry_at: dict[int, datetime] = {}  # failed requests that have attempts left
    rebuffed: dict[int, datetime] = {}  # requests that were told to try later, and when they do
    answered: int = 0  # with those: how many requests of the job have succeeded so far
    returned: Spans = []
    halve: bool = False
    chunks: int = 1  # how many it came to; only the last can be unfinished or have failures
    unreached: int | None = None  # the first request of the chunks that it did not come to


class StepEnded(AttemptEnded, kw_only=True):
    """An attempt at `start`, `finish` or a hook ended: `done`, with a `failure`, or neither and so to be run again."""

    TYPE = "attempt.step_ended"
    phase: Phase
    done: bool = False
    failure: Failure | None = None
    result: Any = None


class MessageQueued(Body):
    """A message of some kind entered the outbox. The event's payload is the message."""

    KIND: ClassVar[str]


class MessageEnded(Body):
    """A message left the outbox, because it was sent or because it never can be."""

    KIND: ClassVar[str]
    queued_at: int  # This is the position of the event that queued it.
    error: str | None = None


class EmailQueued(MessageQueued):
    """An email, the payload, entered the outbox."""

    TYPE, KIND = "email.queued", "email"


class EmailEnded(MessageEnded):
    """The email queued at that position left the outbox: sent, or refused for good."""

    TYPE, KIND = "email.ended", "email"
    queued_at: int = field(name="email")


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
    pages: list[Page] = []


class ScheduleFired(Body):
    """A schedule submitted a job for the time `due`."""

    TYPE = "schedule.fired"
    name: str
    due: datetime
    job: str
    next_at: datetime | None


class ScheduleSkipped(Body):
    """A schedule let `count` of its times pass, from `due` on."""

    TYPE = "schedule.skipped"
    name: str
    due: datetime
    count: int
    reason: Literal["missed", "overlap"]
    next_at: datetime | None


class ScheduleDeleted(Body):
    """A schedule was deleted. The jobs that it submitted go on."""

    TYPE = "schedule.deleted"
    name: str


class PayloadsErased(Body):
    """An ended job's records and state were erased. Its outcomes stay, and it cannot run again."""

    TYPE = "job.payloads_erased"


class LedgerPruned(Body):
    """These ended jobs were erased, and the log now begins after `cut`. The payload is a checkpoint."""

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
