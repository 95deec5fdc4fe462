"""The structures that events are made of."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from batchwright_events.options import Options
from batchwright_events.spans import Spans
from batchwright_events.statuses import Kind

Amount = int | float | Decimal
Usage = dict[str, int | float]


class Fact(Struct, omit_defaults=True):
    pass


class Code(Fact):
    """The job class as a worker found it."""

    fingerprint: str
    methods: list[str] = []  # the optional methods and hooks that exist
    callouts: bool = False


class SubmittedQuery(Fact, forbid_unknown_fields=True):
    sql: str
    key: str | list[str] | None = None
    params: dict[str, Any] = {}
    snapshot: bool = False
    database: str | None = None


class Spec(Fact):
    """A submission that has passed validation."""

    job: str
    kind: Kind
    params: dict[str, Any]
    options: Options
    code: Code
    stateful: bool = False
    origin: Literal["start", "query", "requests"] = "start"
    query: SubmittedQuery | None = None
    databases: dict[str, str] = {}  # each name's URL, without its secret


class KeyedSource(Fact):
    """How a chunk reads its rows afresh from the keys that Preparing stored."""

    database: str
    sql: str
    params: bytes  # encoded as a value, so that binds keep their types
    key: list[str]
    key_types: list[str] = []


class Page(Fact):
    """Consecutive records on their way into the ledger."""

    count: int
    data: bytes
    due: dict[int, datetime] = {}  # by offset in the page


class Failure(Fact):
    """One cause, and the requests of an attempt that it failed."""

    cause: str  # failures with equal causes form one group
    type: str
    message: str
    traceback: str = ""
    numbers: Spans = []


class Outcomes(Fact):
    """What became of some requests, in columns."""

    numbers: Spans = []
    statuses: str = ""
    messages: dict[int, str] = {}
    failures: list[Failure] = []
    began: datetime | None = None
    starts_ms: list[int] = []  # since `began`; empty where the requests ran as one
    ends_ms: list[int] = []
    repeated: Spans = []


class Wait(Fact):
    """Why a job is Scheduled."""

    reason: Literal["date", "after", "window", "requests", "flex_queue", "unavailable", "unsettled"]
    detail: str
    until: datetime | None = None


class Selection(Fact):
    """Which failed requests a run takes again; all of them, unless a field narrows it."""

    numbers: Spans | None = None
    error_type: str | None = None


class Email(Fact):
    to: list[str]
    subject: str
    body: str


class Idempotency(Fact):
    key: str
    digest: str  # of the submission that it was first sent with
