"""The structures that events are made of."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from batchwright_events.options import Options
from batchwright_events.spans import Spans, unpack
from batchwright_events.statuses import Kind

Amount = int | float | Decimal
RowCounts = dict[str, dict[str, int]]  # Rows are counted by table, then by what was done to them.
Usage = dict[str, int | float]
MissedPolicy = Literal["skip", "latest", "all"]  # Says which of its missed times a schedule makes up for.
Blocker = Literal["row", "table", "conflict"]

_BLOCKERS = {
    "row": "Waiting for a row that another transaction has locked.",
    "table": "Waiting for a table or a database that another transaction has locked.",
    "conflict": "Waiting for a row that other transactions keep changing.",
}
_ORG = "(salesforce)"  # Events store a job's org under this name, among its databases.


class StoredStruct(Struct, omit_defaults=True):
    """The base of structures in the ledger. Fields that have their default value are not stored."""


class Code(StoredStruct):
    """The job class as a worker found it."""

    fingerprint: str
    methods: list[str] = []  # Lists the optional methods and hooks that the class defines.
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
    databases: dict[str, str] = {}  # Maps each database's name to its URL, with any secret removed.
    undoes: str | None = None  # An undo takes back the changes of the job with this id.
    encoding: str | None = None  # The user named this encoding for the file that the job was submitted with.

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
    params: bytes  # The bind parameters are encoded by `values.encode`, so that they keep their types.
    key: list[str]
    key_types: list[str] = []
    is_soql: bool = False  # Format 1 has this in place of `loader`.
    loader: str = ""

    @classmethod
    def of_soql(cls, text: str) -> "KeyedSource":
        return cls(_ORG, text, b"", ["Id"], loader="soql")

    @property
    def kind(self) -> str:
        """The name of the source that loads these keys."""
        return self.loader or ("soql" if self.is_soql else "sql")

    @property
    def loads_objects(self) -> bool:
        """Whether records are an ORM's objects, which are saved whole and so must never be out of date."""
        return self.kind not in ("sql", "soql", "undo")

    @property
    def calls_out(self) -> bool:
        """Whether loading a chunk is a call to another service."""
        return self.kind == "soql"

    def key_by_column(self, stored: Any) -> dict[str, Any]:
        """Return a stored key with the names of its columns. Only a composite key is stored as a list."""
        return dict(zip(self.key, stored if len(self.key) > 1 else [stored], strict=True))


class RowLayout(StoredStruct):
    """The fields of some stored database rows, and where each field was read from."""

    database: str
    fields: list[str]
    # Each origin names a table, a column, and which mention of that table in the query it was. None means unknown.
    origins: list[tuple[str, str, str] | None]
    # A field may have further origins. Each has the field's position first, and whether the origin is certain last.
    more_origins: list[tuple[int, str, str, str, bool]] = []


class Page(StoredStruct):
    """Consecutive records on their way into the ledger."""

    count: int
    data: bytes
    due: dict[int, datetime] = {}  # Records with a date of their own are listed here, by offset in the page.


class Failure(StoredStruct):
    """An error, and the requests of one attempt that failed with it."""

    cause: str  # Failures with equal causes form one error group.
    type: str
    message: str
    traceback: str = ""
    numbers: Spans = []


class Outcomes(StoredStruct):
    """The outcomes of some requests, stored column by column in the order of `numbers`."""

    numbers: Spans = []
    statuses: str = ""  # Each request has one letter. P (Pending) means that it was postponed.
    messages: dict[int, str] = {}
    failures: list[Failure] = []
    began: datetime | None = None
    # Times count from `began`. Both lists are empty if the requests were not timed one by one.
    starts_ms: list[int] = []
    ends_ms: list[int] = []
    repeated: Spans = []  # The outside effects of these requests may have happened more than once.
    called_out: Spans = []  # These requests may have made calls, which are repeats if they are made again.

    def letters(self) -> dict[int, str]:
        """Return each request's status letter, by request number."""
        return dict(zip(unpack(self.numbers), self.statuses, strict=True))


class Wait(StoredStruct):
    """What a job is waiting for, and until when."""

    reason: Literal[
        "date", "after", "window", "requests", "flex_queue", "unavailable", "unsettled", "dependency", "rate_limit",
        "locked", "replica_lag", "throttle", "rest",
    ]  # fmt: skip
    detail: str
    until: datetime | None = None

    @classmethod
    def for_locks(cls, by: Blocker, until: datetime | None = None) -> "Wait":
        return cls("locked", _BLOCKERS[by], until)


class Selection(StoredStruct):
    """The failed requests that a retry runs again. It selects all of them, unless a field narrows it."""

    numbers: Spans | None = None
    error_type: str | None = None
    causes: list[str] | None = None
    forget: bool = False  # Their remembered calls are made again.


class Email(StoredStruct):
    to: list[str]
    subject: str
    body: str


class Idempotency(StoredStruct):
    """The idempotency key that a job was submitted with."""

    key: str
    digest: str  # The digest identifies the submission that first used the key.


class DryRunTotals(StoredStruct):
    """What a dry run's work would have done."""

    rows: RowCounts = {}
    emails: int = 0
    jobs: int = 0
    work_ms: float = 0

    def add(self, other: "DryRunTotals") -> None:
        add_row_counts(self.rows, other.rows)
        self.emails, self.jobs = self.emails + other.emails, self.jobs + other.jobs
        self.work_ms = round(self.work_ms + other.work_ms, 1)


class Change(Struct):
    """One row that a job wrote, or that a dry run would have. An update lists only the columns that differ."""

    table: str
    action: str
    key: dict[str, Any]
    before: dict[str, Any] | None
    after: dict[str, Any] | None


def add_row_counts(totals: RowCounts, counts: RowCounts) -> None:
    """Add `counts` to `totals` in place. Names that differ only in letter case are taken for one table."""
    for table, actions in counts.items():
        known = table if table in totals else next((name for name in totals if name.lower() == table.lower()), table)
        for action, rows in actions.items():
            if rows:
                totals.setdefault(known, {})[action] = totals.get(known, {}).get(action, 0) + rows


def add_amounts(totals: dict[str, Amount], amounts: dict[str, Amount]) -> None:
    """Add `amounts` to `totals` in place. A sum with a Decimal in it stays a Decimal."""
    for name, amount in amounts.items():
        pair: list[Any] = [totals.get(name, 0), amount]
        if any(isinstance(term, Decimal) for term in pair):
            pair = [Decimal(str(term)) for term in pair]
        total = pair[0] + pair[1]
        is_too_big_to_store = isinstance(total, int) and abs(total) >= 2**63
        totals[name] = Decimal(total) if is_too_big_to_store else total
