"""What a worker reports of an attempt: the transactions that it committed, and how it ended."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from batchwright.protocol.submission import NewJob
from batchwright_events.spans import Spans
from batchwright_events.types import (
    Amount,
    Change,
    Code,
    DryRunTotals,
    Email,
    Failure,
    KeyedSource,
    Outcomes,
    RowLayout,
    Usage,
)


class _End(Struct, tag=True, omit_defaults=True):
    pass


class Done(_End):
    """Nothing went wrong. Requests that it did not come to are Pending again."""


class Failed(_End):
    """`blame` says whose failure it is.

    - "chunk": that of every request of the chunk at hand that has no outcome.
    - "one request": that of one of them, which halving the chunk will find.
    - "job": the job's, whose requests stay Pending.
    """

    failure: Failure
    blame: Literal["chunk", "one request", "job"] = "chunk"


class TryLater(_End):
    """Something that job code called, or job code itself, said to try later."""

    dependency: str
    detail: str
    after_s: float | None = None
    is_for_all: bool = False  # The wait is for every call to the dependency, and not only for this one.
    is_blameless: bool = False  # No record can be its cause.


class RateLimited(_End):
    wait_s: float


class Unavailable(_End):
    """The database, or something else that the job needs, is not there."""

    detail: str
    is_about_code: bool = False  # The code cannot run this job at all, so the next attempt may load it afresh.


class InDoubt(_End):
    """A commit got no answer, so only the receipts can say what the attempt did."""

    detail: str


End = Done | Failed | TryLater | RateLimited | Unavailable | InDoubt


class Prepared(Struct, omit_defaults=True):
    source: KeyedSource | None = None
    key: list[str] = []
    warnings: list[str] = []
    count: int | None = None  # In a dry run, this includes the records that were not stored.
    layouts: list[RowLayout] = []


class TransactionResult(Struct, omit_defaults=True):
    """What one transaction did. Receipts hold these, so a field is never renamed."""

    id: int = 0
    sequence: int = 0
    outcomes: Outcomes = msgspec.field(default_factory=Outcomes)
    state: bytes | None = None
    counters: dict[str, Amount] = {}
    jobs: list[NewJob] = []
    emails: list[Email] = []
    result: Any = None
    prepared: Prepared | None = None
    rehearsed: DryRunTotals | None = None
    changes: list[Change] = []
    try_later: TryLater | None = None  # This is why some of its requests are still Pending.


class Report(Struct, tag=True, omit_defaults=True):
    parts: list[TransactionResult] = []
    end: End = msgspec.field(default_factory=Done)
    usage: Usage = {}
    peak: Usage = {}
    code: Code | None = None
    reached: int | None = None  # This is the last request that a failure can be about.
    called_out: Spans = []  # These requests' callouts were made, though they have no outcome.
