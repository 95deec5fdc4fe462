"""The structures that events are made of."""

from collections import Counter
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from batchwright_events.options import Options
from batchwright_events.spans import Spans
from batchwright_events.statuses import Kind

Amount = int | float | Decimal
Usage = dict[str, int | float]
MissedPolicy = Literal["skip", "latest", "all"]  # which of the times that a schedule has missed it makes up for

_ORG = "(salesforce)"  # Events store a job's org under this name, among its databases.


class StoredStruct(Struct, omit_defaults=True):
    pass


class Code(StoredStruct):
    """The job class as a worker found it."""

    fingerprint: str
    methods: list[str] = []  # the optional methods and hooks that exist
    callouts: bool = False


class SubmittedQuery(StoredStruct, forbid_unknown_fields=True):
    sql: str | None = None
    soql: str | None = None
    key: str | list[str] | None = None
    params: dict[str, Any] = {}
    snapshot: bool = False
    database: str | None = None


class Spec(StoredStruct):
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

    @property
    def org_url(self) -> str | None:
        """The Salesforce org that the job was submitted to, if the settings named one."""
        return self.databases.get(_ORG)

    def set_org_url(self, url: str) -> None:
        self.databases[_ORG] = url


class KeyedSource(StoredStruct):
    """How a chunk reads its rows afresh from the keys that Preparing stored."""

    database: str
    sql: str
    params: bytes  # encoded as a value, so that binds keep their types
    key: list[str]
    key_types: list[str] = []
    is_soql: bool = False

    @classmethod
    def of_soql(cls, text: str) -> "KeyedSource":
        return cls(_ORG, text, b"", ["Id"], is_soql=True)

    @property
    def kind(self) -> str:
        """The name of the source that loads these keys."""
        return "soql" if self.is_soql else "sql"

    @property
    def calls_out(self) -> bool:
        """Whether loading a chunk is a call to another service."""
        return self.is_soql


class RowLayout(StoredStruct):
    """The fields of some stored rows, each with the table, column and mention of that table that it was read from."""

    database: str
    fields: list[str]
    origins: list[tuple[str, str, str] | None]


class Page(StoredStruct):
    """Consecutive records on their way into the ledger."""

    count: int
    data: bytes
    due: dict[int, datetime] = {}  # by offset in the page


class Failure(StoredStruct):
    """One cause, and the requests of an attempt that it failed."""

    cause: str  # failures with equal causes form one group
    type: str
    message: str
    traceback: str = ""
    numbers: Spans = []


class Outcomes(StoredStruct):
    """What became of some requests, in columns."""

    numbers: Spans = []
    statuses: str = ""  # P is a request that was rebuffed
    messages: dict[int, str] = {}
    failures: list[Failure] = []
    began: datetime | None = None
    starts_ms: list[int] = []  # since `began`; empty where the requests ran as one
    ends_ms: list[int] = []
    repeated: Spans = []


class Wait(StoredStruct):
    """Why a job is Scheduled."""

    reason: Literal[
        "date", "after", "window", "requests", "flex_queue", "unavailable", "unsettled", "dependency", "rate_limit"
    ]
    detail: str
    until: datetime | None = None


class Selection(StoredStruct):
    """Which failed requests a run takes again; all of them, unless a field narrows it."""

    numbers: Spans | None = None
    error_type: str | None = None


class Email(StoredStruct):
    to: list[str]
    subject: str
    body: str


class Idempotency(StoredStruct):
    key: str
    digest: str  # of the submission that it was first sent with


class DryRunTotals(StoredStruct):
    """What a dry run's work would have done."""

    rows: dict[str, dict[str, int]] = {}  # by table, then by inserted, updated, deleted or unchanged
    emails: int = 0
    jobs: int = 0
    work_ms: float = 0

    def add(self, other: "DryRunTotals") -> None:
        for table, counts in other.rows.items():
            known = next((name for name in self.rows if name.lower() == table.lower()), table)
            self.rows[known] = dict(Counter(self.rows.get(known, {})) + Counter(counts))
        self.emails, self.jobs = self.emails + other.emails, self.jobs + other.jobs
        self.work_ms = round(self.work_ms + other.work_ms, 1)


class Change(Struct):
    """One row that a dry run would have written. For an update, only the columns that differ."""

    table: str
    action: str
    key: dict[str, Any]
    before: dict[str, Any] | None
    after: dict[str, Any] | None


def add_amounts(totals: dict[str, Amount], amounts: dict[str, Amount]) -> None:
    for name, amount in amounts.items():
        pair: list[Any] = [totals.get(name, 0), amount]
        if any(isinstance(term, Decimal) for term in pair):
            pair = [Decimal(str(term)) for term in pair]
        total = pair[0] + pair[1]
        totals[name] = Decimal(total) if isinstance(total, int) and abs(total) >= 2**63 else total  # too big to store
