"""The stored row of a job. Its fields come in groups, so that a feature edits one group."""

from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, field

from batchwright_events import bodies as e
from batchwright_events.options import Fixed, Options, Until
from batchwright_events.spans import Spans
from batchwright_events.statuses import Outcome, Phase, Status
from batchwright_events.types import Amount, Code, DryRunTotals, KeyedSource, RowLayout, Selection, Spec, Usage, Wait
from batchwright_projections.rows import Table

BREAKER_THRESHOLD = 3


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


class CircuitBreaker(Struct):
    """Counts the "try later" answers that one dependency has given in a row. At BREAKER_THRESHOLD the job probes."""

    dependency: str
    count: int
    since: datetime  # This is when the first such answer came, from whichever dependency.


class Records(Struct, omit_defaults=True):
    """Where a job's records come from, and how many are stored."""

    requests: int = 0
    is_prepared: bool = False  # The job has been through Preparing, so its records are fixed.
    is_erased: bool = False  # Pruning has erased the records, and the job's other payloads.
    stored: int = (
        0  # This includes the records of an upload or a `start` that has not ended, which are not requests yet.
    )
    staged_from: int | None = None  # This is the position of the first page of records that are not requests yet.
    sampled_from: int = 0  # In a dry run, this is how many records the whole job would have.
    have_dates: bool = False  # Some requests have a `scheduled_at` of their own.
    source: KeyedSource | None = None  # If this is set, the stored records are keys, and chunks read them afresh.
    key: list[str] = []
    layouts: list[RowLayout] = []


class Threads(Struct, omit_defaults=True):
    """How a job's requests have been shared out among its threads."""

    started: int = 0
    open: list[int] = []
    assigned: int = 0  # The requests up to this number belong to a thread.


class Progress(Struct, omit_defaults=True):
    """How far a job's chunks have come, and how fast."""

    chunks_done: int = 0
    chunks_failed: int = 0
    chunks_ahead: int = 0
    pace: list[tuple[datetime, int]] = []  # These are recent moments, each with the number of requests done by then.
    rate: float | None = None


class Failures(Struct, omit_defaults=True):
    """What is still to be done about a job's failures."""

    first_error: str | None = None
    unreported: list[int] = []  # These are the positions of failures that the hook on_error has yet to see.
    retrying: Selection | None = None  # These failed requests are being made Pending again, a block at a time.
    retry_from_block: int = 0


class Backoff(Struct, omit_defaults=True):
    """How a job gives way to a dependency, a database or a rate limit."""

    times_unavailable: int = 0  # This counts the times in a row that something it needs was unavailable.
    wait: Wait | None = None  # It starts no chunk until this has passed, but may stay active meanwhile.
    breaker: CircuitBreaker | None = None


class Stop(Struct, omit_defaults=True):
    """Why a job is leaving, or has left, its active status. Work in flight ends first, so leaving takes a while."""

    requested: e.StopRequested | None = None  # The job is on its way to Paused or to an end.
    reached: e.StopRequested | None = None  # This request gave the job its present status.
    hold: Wait | None = None  # The job is on its way to Scheduled, to wait for this.
    has_paused_for_approval: bool = False  # The option pause_after pauses a job only once.


class Output(Struct, omit_defaults=True):
    """What a job's code has produced and used."""

    result: Any = None
    result_run: int | None = None
    state_at: int | None = None  # This is the position of the payload with a Stateful job's latest state.
    counters: dict[str, Amount] = {}
    usage: Usage = {}
    peak_usage: Usage = {}
    written_databases: list[str] = []  # Its receipts are looked for in these.
    unsent_messages: int = 0
    dry_run: DryRunTotals | None = None
    warnings: list[str] = []


class Job(Struct, omit_defaults=True):
    id: str
    uid: str  # Unlike the id, this is not used by any other ledger.
    spec: Spec
    code: Code
    created_by: str
    created_at: datetime
    run: Run
    counts: Counts
    parent: str | None = None
    schedule: str | None = None
    signature: str | None = None  # `batchwright run` knows the same job again by this.
    idempotency: str | None = None  # This is the scope of its row among the idempotency keys.
    fingerprints: list[str] = []  # These are of all the code that it has run, in the order of first use.

    first_position: int = 0
    position: int = 0
    allowed_at: int = 0  # This is the position at which a user last let it run.
    served_at: int = 0  # This is the position at which it last got a slot. Jobs take turns by it.

    status: Status = Status.NEW
    wait: Wait | None = None  # This says why it is Scheduled.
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
    stop: Stop = field(default_factory=Stop)
    output: Output = field(default_factory=Output)

    @property
    def options(self) -> Options:
        return self.spec.options

    @property
    def pending(self) -> int:
        return self.records.requests - self.counts.done

    @property
    def running(self) -> int:
        """Attempts that hold a slot."""
        return sum(attempt.lost is None for attempt in self.attempts.values())

    @property
    def is_probing(self) -> bool:
        """Its dependency seems to be down, so it tries one thing at a time."""
        return self.backoff.breaker is not None and self.backoff.breaker.count >= BREAKER_THRESHOLD

    @property
    def deadline(self) -> datetime | None:
        limit, began = self.options.time_limit, self.run.began_at
        if isinstance(limit, Fixed) and began:
            return began + timedelta(seconds=limit.seconds)
        return limit.at if isinstance(limit, Until) else None


JOBS = Table("jobs", Job)
