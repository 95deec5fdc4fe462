"""The `ctx` that every method of a job receives, described for authors and their editors."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from msgspec import Struct

from batchwright_events.statuses import Kind

if TYPE_CHECKING:
    import httpx2
    import sqlalchemy
    import sqlalchemy.ext.asyncio
    import sqlalchemy.orm
    from structlog.typing import FilteringBoundLogger

    from batchwright_events.types import Amount
    from batchwright_projections.views.types import JobView

T = TypeVar("T")
Row = dict[str, Any]
Params = Mapping[str, Any] | None
Key = str | Sequence[str]


class Request(Struct, frozen=True, gc=False):
    """One record of a RequestJob, as `process` receives it.

    `input` is the record itself and `number` its place in the job. `idempotency_key` stays the same when the request
    runs again, until its input is corrected.
    """

    input: Any
    number: int
    attempts: int  # The count includes the current attempt.
    idempotency_key: str


class JobError(Struct, frozen=True):
    """A failure, as the `on_error` hook receives it. `requests` lists the numbers of the requests that it failed."""

    phase: str
    type: str
    message: str
    traceback: str
    requests: list[int]
    exception: BaseException | None = None  # It is there if the hook runs in the worker where it was raised.


class Use(Struct, frozen=True):
    """How much of one governor limit has been used. `limit` is None if no limit is set."""

    used: float
    limit: float | None


class Database(Protocol):
    """A database, inside the transaction of the chunk. Binds are written `:name`; `IN :names` takes a list."""

    def query(self, sql: str, params: Params = None) -> list[Row]:
        """Run a query and return all its rows as dicts.

        For example: `ctx.db.query("SELECT * FROM item WHERE id IN :ids", {"ids": [1, 2]})`.
        """

    def stream(self, sql: str, params: Params = None) -> Iterator[Row]:
        """Run a query and yield its rows as dicts, without holding them all in memory."""

    def execute(self, sql: str, params: Params | Sequence[Mapping[str, Any]] = None) -> int:
        """Run a statement, once for each mapping if given several, and return the number of rows it changed."""

    def insert(self, table: str, rows: Iterable[Any]) -> int:
        """Insert the rows, which may be dicts, structs or dataclasses, and return how many were inserted."""

    def update(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        """Update the table's rows whose `key` columns match the given rows, and return how many were updated.

        If a row was read from this table, only the columns that the job has changed are set.
        """

    def upsert(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        """Insert each row, or update it if its key exists, and return how many rows were written.

        The key needs a unique index.
        """

    def delete(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        """Delete the table's rows whose `key` columns match the given rows, and return how many were deleted."""

    @property
    def connection(self) -> "sqlalchemy.Connection":
        """A SQLAlchemy connection on the chunk's transaction, as in `Session(ctx.db.connection)`.

        Batchwright commits the transaction, so job code does not.
        """

    @property
    def session(self) -> "sqlalchemy.orm.Session":
        """The SQLAlchemy session of the chunk's transaction, which holds the instances of a `select` source.

        It is flushed when the method returns, so job code need not flush or commit.
        """

    @property
    def async_session(self) -> "sqlalchemy.ext.asyncio.AsyncSession":
        """`session` for `async def` methods, with the same instances. It needs the package greenlet."""


class Salesforce(Protocol):
    """The Salesforce org that the settings name. Writes go out at once, 200 rows a call, and cannot be rolled back.

    A write returns each row's id, or None where the org rejected the row. A rejected row fails only the request that it
    was written for. In a Batchable, a row belongs to a record if it is that record or holds its Id. For other rows,
    pass `of`, which lists the record for each row.
    """

    def query(self, soql: str, params: Params = None) -> list[Row]:
        """Run a SOQL query, whose binds are written `:name`, and return all its records as dicts."""

    def insert(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        """Create records of an object type such as "Contact", and return their ids."""

    def update(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        """Update records by their Id, and return the ids.

        For a record that the job got from its `Soql` source, only the changed fields are sent.
        """

    def upsert(self, type: str, rows: Iterable[Row], *, key: str, of: Sequence[Any] | None = None) -> list[str | None]:
        """Create or update records, matching them by the external id field `key`, and return their ids."""

    def delete(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        """Delete records by their Id, and return the ids."""


class JobInstance(Protocol):
    """An instance of a job class, such as `Report(year=2026)`."""

    KIND: ClassVar[Kind]


class Context(Protocol):
    """The `ctx` argument of a job's methods. Use it only until the method that received it returns."""

    @property
    def job_id(self) -> str:
        """The job's id, which is empty while the submission is being validated."""

    @property
    def run(self) -> int:
        """The number of the job's current run."""

    @property
    def thread(self) -> int | None:
        """The number of the job's thread that is running this code, or None outside a thread, as in `start`."""

    @property
    def dry_run(self) -> bool:
        """Whether this is a dry run, in which writes are recorded and then rolled back."""

    @property
    def job(self) -> "JobView":
        """The job's status, progress and counters, as they stood when this attempt began."""

    @property
    def last_success(self) -> "JobView | None":
        """The latest real job with this class, parameters and database that had succeeded when this one began."""

    @property
    def db(self) -> Database:
        """The default database, inside the current transaction."""

    def database(self, name: str) -> Database:
        """Return the database that has this name under `[databases]` in the settings.

        A transaction may read from several databases, but may write to only one.
        """

    @property
    def http(self) -> "httpx2.Client":
        """An HTTP client, for a job that derives from AllowsCallouts.

        Make calls before the transaction's first write. An answer of 429, 502, 503 or 504, an error with Retry-After,
        and a status in the job's `retry_on` mean "try later", and are raised as a `Retry`.
        """

    @property
    def async_http(self) -> "httpx2.AsyncClient":
        """An HTTP client for `async def` methods, with the same rules as `ctx.http`."""

    @property
    def salesforce(self) -> Salesforce:
        """The Salesforce org that the settings name."""

    @property
    def limits(self) -> Mapping[str, Use]:
        """What the current chunk or step has used so far, by the name of each governor limit, such as "queries"."""

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger that writes to the service's log, as in `ctx.log.info("sent", count=3)`."""

    def idempotency_key(self, record: Any) -> str:
        """Return a key by which another service can recognise a repeated call for this record.

        The key stays the same whenever the record runs again, until its input is corrected.
        """

    def fail(self, record: Any, message: str) -> None:
        """Fail one record of a Batchable's chunk. The other records go on, and the failed one's writes are not kept."""

    def skip(self, record: Any, message: str) -> None:
        """Mark one record of a Batchable's chunk as skipped, with the reason. In a RequestJob, raise `Skip`."""

    def result(self, record: Any, value: Any) -> None:
        """Give one record of a Batchable's chunk a result, whose keys become columns. In a RequestJob, return it."""

    def once(self, name: str, function: Callable[[], T], *, record: Any = None) -> T:
        """Call the function and keep its value. Whenever this request runs again, return that value with no call.

        In a Batchable, give the `record` that the call is for. A dry run makes no call, and returns None.
        """

    async def async_once(self, name: str, function: Callable[[], Awaitable[T]], *, record: Any = None) -> T:
        """Do the same as `once`, for an async function."""

    def spend(self, name: str, amount: "Amount") -> None:
        """Count an amount before it is paid. If it would pass the budget, the job pauses, and this does not return."""

    def count(self, name: str, n: "Amount" = 1) -> None:
        """Add `n` to the job's counter of this name, if and when the transaction commits."""

    def submit(self, job: JobInstance, **options: Any) -> None:
        """Submit another job, if and when the transaction commits. A batch job can be submitted only from `finish`.

        `options` are the fields of a submission, as in `ctx.submit(Report(year=2026), batch_size=50)`.
        """

    def enqueue(self, queueable: JobInstance, **options: Any) -> None:
        """Submit a Queueable, if and when the transaction commits. `options` are the fields of a submission."""

    def email(self, to: str | Sequence[str], subject: str, body: str) -> None:
        """Send an email, if and when the transaction commits. The settings need an `[smtp]` table."""
