"""What a worker reports of an attempt: the transactions that it committed, and how it ended."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from batchwright.protocol.submission import NewJob
from batchwright_events.bodies import EmailQueued
from batchwright_events.spans import Spans
from batchwright_events.types import (
    Amount,
    Blocker,
    Change,
    Code,
    DryRunTotals,
    Email,
    Failure,
    KeyedSource,
    Outcomes,
    RowCounts,
    RowLayout,
    Usage,
    Wait,
)

Blame = Literal["chunk", "one request", "size", "job"]
UNNAMED_DEPENDENCY = "what it depends on"  # Messages use this where job code does not say what it waits for.


class _End(Struct, tag=True, omit_defaults=True):
    pass


class Done(_End):
    """Nothing went wrong. Any requests that the attempt did not reach are Pending again."""


class GoesOn(_End):
    """The attempt has not ended. It slides, and this report has the requests that have ended since its last."""

    returned: Spans = []  # It will not begin these, so they are not in doubt if it is lost.


class Failed(_End):
    """The attempt failed. `blame` says what the failure counts against.

    - "chunk": every request of the current chunk that has no outcome yet.
    - "one request": one of those requests, which halving the chunk will find.
    - "size": the same, but the chunk may only have been too large.
    - "job": the job itself. Its requests stay Pending.
    """

    failure: Failure
    blame: Blame = "chunk"


class TryLater(_End):
    """Something that job code called, or job code itself, said to try later."""

    dependency: str
    detail: str
    after_s: float | None = None
    is_for_all: bool = False  # The wait applies to every call to the dependency, and not only to this one.
    is_blameless: bool = False  # No record can be the cause, as when a quota is used up.


class RateLimited(_End):
    """The job's rate limit ended the attempt early. The next request may start in `wait_s` seconds."""

    wait_s: float


class Blocked(_End):
    """Other transactions were in the way of the current chunk or, if it is known, of this one request."""

    by: Blocker
    request: int | None = None


class Throttled(_End):
    """The job must wait before its next chunk."""

    wait: Wait


class Unavailable(_End):
    """The database, or something else that the job needs, cannot be reached."""

    detail: str
    is_about_code: bool = False  # The code cannot run this job at all, so the next attempt may load it afresh.


class InDoubt(_End):
    """A commit got no answer, so only the receipts can say what the attempt did."""

    detail: str


End = Done | GoesOn | Failed | TryLater | RateLimited | Blocked | Throttled | Unavailable | InDoubt


class Prepared(Struct, omit_defaults=True):
    """What a source found out while it stored a job's records or keys."""

    source: KeyedSource | None = None
    key: list[str] = []
    warnings: list[str] = []
    count: int | None = None  # In a dry run, the count includes the records that were not stored.
    layouts: list[RowLayout] = []


class OutgoingMessage(Struct):
    """A message for the outbox. `kind` is the KIND of its events, and only its sender reads the payload."""

    kind: str
    payload: bytes

    @classmethod
    def of_email(cls, email: Email) -> "OutgoingMessage":
        return cls(EmailQueued.KIND, msgspec.msgpack.encode(email))


class TransactionResult(Struct, omit_defaults=True):
    """What one transaction did. Receipts store this type, so its fields must never be renamed."""

    id: int = 0
    sequence: int = 0
    outcomes: Outcomes = msgspec.field(default_factory=Outcomes)
    state: bytes | None = None
    counters: dict[str, Amount] = {}
    jobs: list[NewJob] = []
    messages: list[OutgoingMessage] = []
    emails: list[Email] = []  # Only a receipt of version 1 has these. Reading it turns them into messages.
    result: Any = None
    prepared: Prepared | None = None
    rehearsed: DryRunTotals | None = None  # Only a dry run has these totals.
    changes: list[Change] = []
    written: RowCounts = {}
    by_triggers: dict[str, int] = {}
    recorded: bytes | None = None  # An undoable job has its encoded ChangeSet here.
    details: dict[int, str] = {}  # These messages hold production data, so they are kept out of events.
    results: dict[int, bytes] = {}  # Each request's result is encoded by `values.encode`.
    try_later: TryLater | None = None  # Requests that were told to try later stay Pending, and the reason is kept here.


class ChunkCost(Struct):
    """What a chunk that committed took, from which the size of the next can be chosen."""

    requests: int
    ms: float
    most_within_limits: int | None  # A larger chunk would come close to one of the governor's limits.


class Report(Struct, tag=True, omit_defaults=True):
    """A worker's reply to an attempt. `parts` has the result of each transaction."""

    parts: list[TransactionResult] = []
    end: End = msgspec.field(default_factory=Done)
    usage: Usage = {}
    peak: Usage = {}
    code: Code | None = None
    reached: int | None = None  # No request after this number can be to blame for a failure.
    called_out: Spans = []  # These requests have made calls that may have had an effect.
    warnings: list[str] = []
    work_ms: float = 0
    last_chunk: ChunkCost | None = None
    repeated: Spans = []  # These requests have made a call that an earlier attempt may have made too.
    in_doubt: Spans = []  # These may have made calls besides those that are remembered. Their next run will show.
