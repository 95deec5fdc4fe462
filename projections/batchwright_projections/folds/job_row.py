"""The stored row of a job. Its fields come in groups, so that a feature edits one group."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from msgspec import Struct, field

from batchwright_events import bodies as e
from batchwright_events.options import DEFAULT_BATCH_SIZE, Fixed, Options, Until
from batchwright_events.spans import Spans
from batchwright_events.statuses import Outcome, Phase, Status
from batchwright_events.types import (
    Amount,
    Blocker,
    Code,
    DryRunTotals,
    KeyedSource,
    RowCounts,
    RowLayout,
    Selection,
    Spec,
    Usage,
    Wait,
)
from batchwright_projections.rows import Table

BREAKER_THRESHOLD = 3  # This many "try later" answers in a row open the circuit breaker.


class Counts(Struct):
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.skipped


class OpenChunk(Struct):
    """A chunk of a sliding attempt, which was taken at `position`. Its `numbers` have no outcome yet."""

    position: int
    numbers: Spans
    has_failures: bool = False


class Attempt(Struct):
    """An attempt that has started and not ended."""

    position: int
    at: datetime
    phase: Phase
    thread: int | None
    numbers: Spans
    chunk_size: int | None
    crashes: int  # Earlier attempts at the same work killed this many workers.
    lost: e.AttemptLost | None = None
    # Once an attempt slides, `numbers` has only the requests with no outcome, and `at` is the time of its last report.
    open_chunks: list[OpenChunk] | None = None

    @property
    def chunks(self) -> list[OpenChunk]:
        return [OpenChunk(self.position, self.numbers)] if self.open_chunks is None else self.open_chunks


class Run(Struct, omit_defaults=True):
    """The part of a job's state that starts afresh when an ended job is resumed or retried."""

    number: int = 1
    began_at: datetime | None = None
    active_s: float = 0
    succeeded: int = 0
    failed: int = 0
    steps_done: list[Phase] = []
    step_crashes: int = 0  # The current step has killed this many workers.
    failed_steps: list[int] = []  # Holds the positions of the last few events in which a step failed.
    first_failed_at: dict[str, int] = {}  # `on_error` gets each cause only from the event at this position.
    fingerprints: list[str] = []
    poisoned_in_a_row: int = 0  # Counts the requests in a row that timed out or killed their worker.
    finish_again: bool = False
    selection: Selection | None = None  # A user asked for these failed requests to be retried.
    overwrite: bool = False
    last_round: list[str] | None = None  # An undo last gave the requests with these causes another turn.
    failed_at_last_round: int | None = None


class CircuitBreaker(Struct):
    """The count of "try later" answers that one dependency has given in a row.

    At `BREAKER_THRESHOLD` the breaker opens, and the job tries one thing at a time until the dependency is back.
    """

    dependency: str
    count: int
    since: datetime  # The first such answer, from any dependency, came at this time.


class Records(Struct, omit_defaults=True):
    """Where a job's records come from, and how many are stored."""

    requests: int = 0
    is_prepared: bool = False  # The job has been through Preparing, so its records are fixed.
    is_erased: bool = False  # Pruning has erased the records, and the job's other payloads.
    stored: int = 0  # Unlike `requests`, this includes the records of an unfinished upload or `start`.
    staged_from: int | None = None  # The pages of records that are not requests yet begin at this position.
    last_page_at: int | None = None
    sampled_from: int = 0  # In a dry run, the whole job would have this many records.
    have_dates: bool = False  # Some requests have a `scheduled_at` of their own.
    source: KeyedSource | None = None  # If this is set, the stored records are keys, and chunks read them afresh.
    key: list[str] = []  # Names the key's columns, if whole rows were stored.
    layouts: list[RowLayout] = []


class Threads(Struct, omit_defaults=True):
    """How a job's requests have been shared out among its threads."""

    started: int = 0
    open: list[int] = []  # These threads have not ended.
    assigned: int = 0  # The requests up to this number belong to a thread.


class Progress(Struct, omit_defaults=True):
    """How far a job's chunks have come, and how fast."""

    chunks_done: int = 0
    chunks_failed: int = 0
    chunks_ahead: int = 0  # The threads that have started have this many chunks left.
    pace: list[tuple[datetime, int]] = []  # Each sample is a recent time and the requests done by then.
    rate: float | None = None  # The rate is in requests per second.
    active_s: float = 0  # The job has been at work for this long, in all its runs, up to `counted_to`.
    counted_to: datetime | None = None
    auto_size: int = DEFAULT_BATCH_SIZE  # Chunks have this size while `batch_size` is "auto".
    fixed_ms: float = 0  # Chunks have been found to take this long whatever their size.
    shrinks: list[tuple[int, float]] = []  # The latest shrinks in a row followed chunks of this size and time.


class Failures(Struct, omit_defaults=True):
    """What is still to be done about a job's failures."""

    first_error: str | None = None
    unreported: list[int] = []  # The `on_error` hook has yet to see the failures at these positions.
    retrying: Selection | None = None  # These failed requests are being made Pending again, a block at a time.
    retry_from_block: int = 0


class Throttle(Struct):
    """A wait that lasts until a worker, which is asked again and again, finds no more reason for it."""

    wait: Wait
    at: datetime
    position: int


class Contention(Struct, omit_defaults=True):
    """How other transactions have been in a job's way."""

    by: Blocker = "row"
    in_a_row: int = 0  # This many attempts have been blocked since a request last ended, the first of them at `since`.
    since: datetime | None = None
    impatient_until: datetime | None = None  # Until then, a chunk waits only briefly for a lock.
    postponed: int = 0  # This many Pending requests have been blocked.


class Backoff(Struct, omit_defaults=True):
    """How a job is backing off from a dependency, a database or a rate limit."""

    times_unavailable: int = 0  # Counts the times in a row that something the job needs was unavailable.
    wait: Wait | None = None  # The job starts no chunk until this has passed, but may stay active meanwhile.
    breaker: CircuitBreaker | None = None
    throttle: Throttle | None = None


class Stop(Struct, omit_defaults=True):
    """Why a job is leaving, or has left, its active status. Work in flight ends first, so leaving takes a while."""

    requested: e.StopRequested | None = None  # The job is on its way to Paused or to an end.
    reached: e.StopRequested | None = None  # This stop request gave the job its present status.
    hold: Wait | None = None  # The job is on its way to Scheduled, to wait for this.
    has_paused_for_approval: bool = False  # The `pause_after` option pauses a job only once.


class Output(Struct, omit_defaults=True):
    """What a job's code has produced and used."""

    result: Any = None
    result_run: int | None = None
    state_at: int | None = None  # The payload at this position is a stateful job's latest state.
    counters: dict[str, Amount] = {}
    spent: dict[str, Decimal] = {}
    usage: Usage = {}
    peak_usage: Usage = {}
    written_databases: list[str] = []  # The receipts of a lost attempt are looked for in these databases.
    queued_messages: int = 0
    unsent_messages: int = 0
    delayed_webhooks: dict[int, str] = {}  # Says why a try failed, by the position at which the webhook was queued.
    undelivered: list[str] = []  # Holds a warning for each of the first few reasons that messages were given up.
    told_waiting_at: datetime | None = None  # A webhook last said at this time that the job is waiting.
    dry_run: DryRunTotals | None = None
    warnings: list[str] = []


class Changes(Struct, omit_defaults=True):
    """What a job has done to rows, and whether that can still be taken back."""

    written: RowCounts = {}
    by_triggers: dict[str, int] = {}
    are_erased: bool = False
    undone_by: str | None = None


class Job(Struct, omit_defaults=True):
    """Everything that is known about a job, apart from the details of its threads and requests."""

    id: str
    uid: str  # Unlike `id`, the uid is unique across ledgers.
    spec: Spec
    code: Code
    created_by: str
    created_at: datetime
    run: Run
    counts: Counts
    parent: str | None = None
    schedule: str | None = None
    cloned_as: str | None = None
    signature: str | None = None  # `batchwright run` recognises a repeat of the same job by its signature.
    idempotency: str | None = None  # The job's row in `IDEMPOTENCY_KEYS` has this scope.
    fingerprints: list[str] = []  # Lists every version of the code that the job has run, in order of first use.

    first_position: int = 0
    position: int = 0  # The job's latest event is at this position.
    allowed_at: int = 0  # A user last submitted, resumed or retried the job at this position.
    served_at: int = 0  # The job last got a slot or changed status at this position. Jobs take turns by it.

    status: Status = Status.NEW
    wait: Wait | None = None  # Says why the job is Scheduled.
    outcome: Outcome | None = None
    timeline: list[tuple[Status, datetime]] = []
    started_at: datetime | None = None
    ended_at: datetime | None = None
    attempts: dict[str, Attempt] = {}

    records: Records = field(default_factory=Records)
    threads: Threads = field(default_factory=Threads)
    progress: Progress = field(default_factory=Progress)
    failures: Failures = field(default_factory=Failures)
    backoff: Backoff = field(default_factory=Backoff)
    contention: Contention = field(default_factory=Contention)
    stop: Stop = field(default_factory=Stop)
    output: Output = field(default_factory=Output)
    changes: Changes = field(default_factory=Changes)

    @property
    def options(self) -> Options:
        return self.spec.options

    @property
    def chunk_size(self) -> int:
        size = self.options.batch_size
        return size if isinstance(size, int) else self.progress.auto_size

    @property
    def pending(self) -> int:
        return self.records.requests - self.counts.done

    @property
    def running(self) -> int:
        """The number of the job's attempts that hold a slot."""
        return sum(attempt.lost is None for attempt in self.attempts.values())

    @property
    def calls_out(self) -> bool:
        """Whether the job's chunks may call other services, which a rollback does not take back."""
        return self.code.callouts or "salesforce_calls" in self.output.usage

    @property
    def is_probing(self) -> bool:
        """Whether the circuit breaker is open, so that the job tries one thing at a time."""
        return self.backoff.breaker is not None and self.backoff.breaker.count >= BREAKER_THRESHOLD

    @property
    def deadline(self) -> datetime | None:
        """The time at which the job's time limit stops the current run, if there is such a time."""
        limit, began = self.options.time_limit, self.run.began_at
        if isinstance(limit, Fixed) and began:
            return began + timedelta(seconds=limit.seconds)
        return limit.at if isinstance(limit, Until) else None


JOBS = Table("jobs", Job)
