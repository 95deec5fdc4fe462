"""The `ctx` that every method of a job receives, described for authors and their editors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from msgspec import Struct

from batchwright_events.statuses import Kind

if TYPE_CHECKING:
    import httpx2
    import sqlalchemy
    from structlog.typing import FilteringBoundLogger

    from batchwright_events.types import Amount
    from batchwright_projections.views.types import JobView

Row = dict[str, Any]
Params = Mapping[str, Any] | None
Key = str | Sequence[str]


class Request(Struct, frozen=True, gc=False):
    """One record of a RequestJob."""

    input: Any
    number: int
    attempts: int  # this one included
    idempotency_key: str


class JobError(Struct, frozen=True):
    """What `on_error` is told."""

    phase: str
    type: str
    message: str
    traceback: str
    requests: list[int]


class Use(Struct, frozen=True):
    used: float
    limit: float | None


class Database(Protocol):
    """A database, inside the transaction of the chunk. Binds are written `:name`; `IN :names` takes a list."""

    def query(self, sql: str, params: Params = None) -> list[Row]: ...

    def stream(self, sql: str, params: Params = None) -> Iterator[Row]:
        """Like `query`, without holding the rows in memory."""

    def execute(self, sql: str, params: Params | Sequence[Mapping[str, Any]] = None) -> int:
        """Run a statement, once for each mapping if given several, and return the number of rows it changed."""

    def insert(self, table: str, rows: Iterable[Any]) -> int: ...

    def update(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        """Set each row's other columns, where its key matches."""

    def upsert(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        """Insert, or update where the key exists. The key needs a unique index."""

    def delete(self, table: str, rows: Iterable[Any], *, key: Key) -> int: ...

    @property
    def connection(self) -> "sqlalchemy.Connection":
        """The same transaction for SQLAlchemy, as in `Session(ctx.db.connection)`. Batchwright commits it."""


class Salesforce(Protocol):
    """The org in the settings. Its writes go out at once, 200 records a call, and cannot be rolled back.

    A write returns each row's id, or None where the org rejected it. A rejected row fails its own request. In a
    Batchable, that is the record that the row is, or whose Id it holds; `of` lists the record for each row instead.
    """

    def query(self, soql: str, params: Params = None) -> list[Row]: ...

    def insert(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]: ...

    def update(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        """Of a record that the job was given, only the fields that it has changed are sent."""

    def upsert(self, type: str, rows: Iterable[Row], *, key: str, of: Sequence[Any] | None = None) -> list[str | None]:
        """`key` is an external id field."""

    def delete(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]: ...


class JobInstance(Protocol):
    """An instance of a job class, such as `Report(year=2026)`."""

    KIND: ClassVar[Kind]


class Context(Protocol):
    @property
    def job_id(self) -> str: ...

    @property
    def run(self) -> int: ...

    @property
    def thread(self) -> int | None: ...

    @property
    def dry_run(self) -> bool: ...

    @property
    def job(self) -> "JobView":
        """The job as it stood when this attempt began."""

    @property
    def db(self) -> Database:
        """The default database."""

    def database(self, name: str) -> Database: ...

    @property
    def http(self) -> "httpx2.Client":
        """Needs AllowsCallouts. Call before you write."""

    @property
    def async_http(self) -> "httpx2.AsyncClient": ...

    @property
    def salesforce(self) -> Salesforce: ...

    @property
    def limits(self) -> Mapping[str, Use]:
        """What this attempt has used so far."""

    @property
    def log(self) -> "FilteringBoundLogger": ...

    def idempotency_key(self, record: Any) -> str:
        """The same whenever this record is run again, until its input is corrected."""

    def fail(self, record: Any, message: str) -> None:
        """Fail one record of a Batchable's chunk. The rest go on, and this one leaves no write behind."""

    def skip(self, record: Any, message: str) -> None: ...

    def count(self, name: str, n: "Amount" = 1) -> None:
        """Add to one of the job's counters when the work commits."""

    def submit(self, job: JobInstance, **options: Any) -> None:
        """From `finish`: submit another job when this commits. Takes a submission's fields."""

    def enqueue(self, queueable: JobInstance, **options: Any) -> None: ...

    def email(self, to: str | Sequence[str], subject: str, body: str) -> None:
        """Send an email once the work has committed."""
