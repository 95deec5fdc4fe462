"""The interface for everything that differs from one kind of database to another.

A `Dialect` builds SQL and reads the catalogue, and a `Connection` wraps the driver. To add a database such as MySQL:

1. Create the package `databases/dialects/mysql/`. The one for SQLite is the shorter model to follow.
2. In its `connection.py`, subclass `Connection`. Mix `Guarded`, from `driver_guard.py`, into the driver's own
   connection class, so that job code cannot commit through it.
3. In its `dialect.py`, subclass `Dialect`, and assign an instance to `DIALECT`. The methods that are not abstract write
   the SQL that SQLite and PostgreSQL share, so override those that differ: for MySQL, `quote`, `write_sql` and
   `insert_void_sql`. Its `Observer` shows the rows that a transaction changes, for dry runs and undo.
4. Add an entry to `_DIALECTS` in `databases/registry.py`, and the driver as an extra in `pyproject.toml`.
5. Add a fixture for the database to `any_db` in `tests/conftest.py`, and run `tests/databases/test_conformance.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from itertools import chain
from pathlib import Path
from sys import getsizeof
from typing import Any, ClassVar, NamedTuple, Protocol

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.databases.errors import Collision, DatabaseNotWritable, Interruption, SerializationConflict
from batchwright.databases.mode import TransactionMode
from batchwright.databases.observing.observer import Observer
from batchwright.databases.observing.schema import Schema
from batchwright.databases.replicas import LagUnknown, Replicas
from batchwright.databases.sql import Bind, Parsed, Statement
from batchwright.databases.tokens import Tokenizer
from batchwright.databases.types import Address, Cells, Column, Original, ReceiptRow, Result, Table, Write
from batchwright_events.options import IsolationLevel

RECEIPTS = "batchwright_receipts"

FIRST_PAGE_ROWS = 16
_PAGE_BYTES = 8 * bounds.MB

RunMany = Callable[[str, Sequence[Sequence[Any]]], int]


class Heartbeat(Protocol):
    """How a connection tells the service that it is waiting, and learns that it should give up."""

    def waiting(self) -> AbstractContextManager[None]: ...

    def progress(self) -> None: ...

    def stop_requested(self) -> bool: ...


class ConnectionOptions(NamedTuple):
    heartbeat: Heartbeat
    lock_folder: Path
    lock_timeout_s: float
    # For a database that an ORM uses too, this gives a function that prepares each new connection as the ORM would.
    orm_set_up: Callable[[Address], Callable[["Connection"], None] | None] = lambda address: None
    commit_timeout_s: float = 30
    job: str = ""  # This tells an operator which job a connection works for.
    waits_to_begin: bool = False  # To give up the wait for a database-wide lock would repeat a callout.
    isolation_level: IsolationLevel | None = None


class Dialect(ABC):
    """The SQL of one kind of database. One instance serves all connections, so it keeps no state."""

    name: ClassVar[str]  # The name is also that of the dialect's package and of its entry in the registry.
    sqlglot_name: ClassVar[str]
    sqlalchemy_url: ClassVar[str]
    sqlalchemy_options: ClassVar[Mapping[str, Any]] = {}
    tokenize: ClassVar[Tokenizer]
    is_local_file: ClassVar[bool]
    has_one_writer: ClassVar[bool]  # If true, an open transaction keeps every other writer waiting.
    writes_sets: ClassVar[bool] = False  # If true, one statement writes many rows, in no particular order.
    # If true, a query may send a notification, which needs a commit even though nothing was written.
    has_notifications: ClassVar[bool] = False
    has_replicas: ClassVar[bool] = False
    has_originals: ClassVar[bool] = False  # If true, some values are read as an `Original`, which keeps their text.
    insert_modifier: ClassVar[str] = ""  # This clause lets an INSERT give a value for an identity column.

    @abstractmethod
    def parse_address(self, text: str) -> Address:
        """Parse a URL or path from the settings, raising Invalid with a message that shows no password."""

    @abstractmethod
    def connect(self, address: Address, options: ConnectionOptions) -> "Connection":
        """Open a connection, or raise Outage if the database cannot be reached."""

    @abstractmethod
    def observer(self, connection: "Connection", mode: TransactionMode) -> Observer:
        """Begin to observe the changes of a transaction that has just begun."""

    @abstractmethod
    def schema(self, connection: "Connection") -> Schema:
        """Read the tables' keys, foreign keys and triggers, without observing the transaction."""

    def replicas(self, connection: "Connection") -> Replicas:
        """Return how far the database and each of its replicas have come, or raise LagUnknown."""
        raise LagUnknown("it is of a kind that has no replicas")

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    @abstractmethod
    def placeholder(self, number: int) -> str:
        """Return the placeholder for the argument with this number, counting from 1.

        A placeholder may appear twice in a statement. For a driver with no numbered ones, return a named one, such as
        `%(p1)s`, and have the connection pass its arguments by those names.
        """

    @abstractmethod
    def bind_value(self, where: Bind, value: Any, statement: Parsed) -> tuple[str, Any]:
        """Return the SQL for a bind, with `{0}` for its placeholder, and the argument to send."""

    def list_test(self, membership: str, items: list[str]) -> str:
        """Return the SQL for `IN` or `NOT IN` over a list of expressions, which may be empty."""
        return f"{membership} ({', '.join(items)})"

    @abstractmethod
    def bind_column(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        """Return the arguments that store these values in the column."""

    @abstractmethod
    def keys_predicate(
        self, columns: list[str], types: list[str], keys: list[Any], first: int
    ) -> tuple[str, list[Any]]:
        """Return a condition that the quoted columns hold one of the keys, and its arguments, numbered from `first`."""

    @abstractmethod
    def constants(self, now: datetime) -> Mapping[str, str]:
        """Return a SQL constant for each built-in whose value changes by itself, such as `now()` or `random()`.

        Each key is a token in lower case. One that ends in `(` matches a call with any arguments, and one that ends in
        `()` a call with none.
        """

    def load(self, original: Original) -> Any:
        """Return the Python value for the text in an `Original`. Only a dialect with `has_originals` needs this."""
        raise NotImplementedError

    @abstractmethod
    def describe(self, connection: "Connection", table: str) -> Table | None:
        """Read a table's columns and unique indexes from the catalogue. Return None if there is no such table."""

    @abstractmethod
    def table_names(self, connection: "Connection") -> list[str]:
        """Return the names of the visible tables, from which an error suggests one for a misspelt name."""

    @abstractmethod
    def view_query(self, connection: "Connection", view: Table) -> str:
        """Read the query that defines a view from the catalogue. Return "" if there is no such view any more."""

    def has_namesakes(self, connection: "Connection", names: set[str]) -> bool:
        """Tell whether one of these table names could mean another table under other settings of the session."""
        return False

    @abstractmethod
    def key_types(self, connection: "Connection", statement: Statement) -> list[str]:
        """Return the SQL types of a query's result columns, or an empty list if `keys_predicate` needs none."""

    @abstractmethod
    def is_full_scan(self, connection: "Connection", statement: Statement) -> bool:
        """Tell whether the statement would find its rows without an index."""

    def write(self, connection: "Connection", write: Write, run_many: RunMany) -> int:
        """Write the rows one at a time, in order, through `run_many`, and return how many were changed."""
        values = [self.placeholder(number) for number in range(1, len(write.columns) + len(write.key) + 1)]
        return run_many(self.write_sql(write, values), self.bind_rows(write))

    def bind_rows(self, write: Write) -> list[Cells]:
        """Return the rows of a write with each value converted to the driver's argument for its column."""
        columns = zip((*write.columns, *write.key), zip(*write.rows, strict=True), strict=True)
        return list(zip(*(self.bind_column(column, values) for column, values in columns), strict=True))

    def write_sql(self, write: Write, values: list[str], source: str | None = None) -> str:
        """Return the INSERT, UPDATE or DELETE statement for a write.

        `values` are the SQL expressions for its columns and then its key. `source` is a table that they select from.
        """
        table, split = write.table.quoted, len(write.columns)
        names = [self.quote(column.name) for column in (*write.columns, *write.key)]
        assigned = [self.quote(column.name) for column in write.assigned]
        if write.verb in ("insert", "upsert"):
            rows = f"SELECT {', '.join(values)} FROM {source}" if source else f"VALUES ({', '.join(values)})"
            insert = f"INSERT INTO {table} AS target ({', '.join(names)}){self.insert_modifier} {rows}"
            if write.verb == "insert":
                return insert
            changes = {name: f"excluded.{name}" for name in assigned}
            action = f"UPDATE SET {self._assignments(write, changes)}" if split else "NOTHING"
            return f"{insert} ON CONFLICT ({', '.join(names[split:])}){_index_condition(write)} DO {action}"
        matches = zip(names[split:], values[split:], strict=True)
        condition = " AND ".join(f"target.{name} = {value}" for name, value in matches)
        if write.verb == "delete":
            return f"DELETE FROM {table} AS target{f' USING {source}' if source else ''} WHERE {condition}"
        assignments = self._assignments(write, dict(zip(assigned, values, strict=False)))
        return f"UPDATE {table} AS target SET {assignments}{f' FROM {source}' if source else ''} WHERE {condition}"

    def _assignments(self, write: Write, changes: dict[str, str]) -> str:
        if not changes:  # With nothing to change, the row is still updated, since people do that to fire triggers.
            candidates = (*write.touched, *write.columns, *write.key, *write.table.columns.values())
            name = self.quote(next(each for each in candidates if not each.is_generated and not each.is_identity).name)
            changes = {name: f"target.{name}"}
        return ", ".join(f"{name} = {value}" for name, value in changes.items())

    @abstractmethod
    def receipt_tables(self, connection: "Connection", *, create: bool) -> list[str]:
        """Return the quoted name of every table in which this role may have left a receipt.

        New receipts go into the first. With `create`, a table is created if there is none.
        """

    def insert_void_sql(self, table: str) -> str:
        """Return the statement that inserts a `ReceiptRow`, and does nothing if its key is taken."""
        values = ", ".join(self.placeholder(number) for number, _ in enumerate(ReceiptRow._fields, 1))
        return f"INSERT INTO {table} ({', '.join(ReceiptRow._fields)}) VALUES ({values}) ON CONFLICT DO NOTHING"

    @abstractmethod
    def receipts_definition(self, table: str) -> str:
        """Return the CREATE TABLE statement for receipts, whose primary key must be (attempt, part)."""


class Connection(ABC):
    """One connection to a user's database.

    The driver must run in autocommit mode, so that only these methods begin or end a transaction.
    """

    DriverError: ClassVar[type[Exception]]
    IntegrityError: ClassVar[type[Exception]]
    is_borrowed: ClassVar[bool] = False  # A test has lent the connection, and must get it back as it was.

    def __init__(self, dialect: Dialect, address: Address, options: ConnectionOptions) -> None:
        self.dialect, self.address, self.options = dialect, address, options
        # This names the job whose code has used the driver's connection directly, and may have altered it.
        self.lent_to: str | None = None
        self.cache: dict[Any, Any] = {}
        self.orm_connections: dict[str, Any] = {}  # An ORM keeps its own objects for this connection here.
        self.is_retired = False  # The pool closes a retired connection when it gets it back.
        self._tables: dict[str, Table] = {}

    @property
    @abstractmethod
    def driver(self) -> Any:
        """The driver's own connection, with every deferred statement sent."""

    def serve(self, options: ConnectionOptions) -> None:
        """Take on the options of the attempt that uses the connection next."""
        self.options = options

    @abstractmethod
    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result:
        """Run one of Batchwright's own statements, passing the arguments to the driver unchanged."""

    def defer(self, *statements: str) -> None:
        """Run statements that cannot fail by themselves, such as SAVEPOINT, at the latest just before the next one."""
        for statement in statements:
            self.fetch(statement)

    def expect_read(self, statement: Callable[[], Statement]) -> None:  # noqa: B027
        """Learn the query with which the next transaction is likely to begin, so that it can travel with the commit."""

    def drop_read_ahead(self) -> None:  # noqa: B027
        """Let go of what a commit has read for a transaction that did not follow."""

    @abstractmethod
    def run(self, statement: Statement) -> Result:
        """Run a job's statement, converting its arguments as the database requires."""

    @abstractmethod
    def run_each(self, statements: list[Statement], marks: list[str] | None = None) -> int:
        """Run statements that differ only in their arguments, as `run_many` does."""

    @abstractmethod
    def run_many(self, sql: str, rows: Sequence[Sequence[Any]], marks: list[str] | None = None) -> int:
        """Run one statement for each row of arguments, and return how many rows were changed in all.

        If an observer has added a result column to the statement, its values are appended to `marks`.
        """

    @abstractmethod
    def pages(self, statement: Statement, most_rows: int) -> Iterator[Result]:
        """Yield a query's rows in at least one page, each bounded in rows and roughly in bytes."""

    @abstractmethod
    def begin(self, *, write: bool, wait: bool = True) -> None:
        """Begin a transaction. Without `wait`, raise LockTimeout rather than queue for a database-wide write lock."""

    def begin_after(self, conflicts: Sequence[SerializationConflict], *, wait: bool) -> None:
        """Begin a transaction to write, with the rows on which earlier tries collided already locked."""
        self.begin(write=True, wait=wait)

    @abstractmethod
    def begin_brief_read(self, *, may_write: bool = False) -> None:
        """Prepare for one read that is rolled back at once. Without `may_write`, a write in it raises WriteInRead."""

    @abstractmethod
    def commit(self, receipt: ReceiptRow | None = None) -> None:
        """Insert the receipt, if one is given, and commit.

        Raise Superseded if a void receipt already has its key, and CommitInDoubt if the outcome is unknown.
        """

    def check_locks(self, statements: Sequence[Parsed]) -> None:  # noqa: B027
        """Before the commit, raise IneffectiveLock if these statements took a lock that has not protected them."""

    @abstractmethod
    def check_constraints(self) -> None:
        """Raise the error that a commit would raise, as far as that can be known without committing."""

    @abstractmethod
    def rollback(self) -> None:
        """End the transaction, if there is one, and leave nothing of it on the connection."""

    @abstractmethod
    def defer_constraints(self) -> None:
        """Put off until the commit the checking of every constraint that allows it."""

    def roll_back_to(self, savepoint: str) -> None:
        self.fetch(f"ROLLBACK TO SAVEPOINT {savepoint}")

    @property
    @abstractmethod
    def is_aborted(self) -> bool:
        """Whether an error has left the transaction unable to continue."""

    @property
    @abstractmethod
    def is_in_transaction(self) -> bool: ...

    @property
    @abstractmethod
    def is_reusable(self) -> bool:
        """Whether the pool may keep this connection for another transaction."""

    @abstractmethod
    def has_written(self) -> bool:
        """Tell whether the transaction wrote, even where no statement looked like a write."""

    @abstractmethod
    def all_or_nothing(self) -> AbstractContextManager[None]:
        """Keep none of the block's writes if it raises, even if job code then catches the error."""

    @abstractmethod
    def reading_only(self) -> AbstractContextManager[None]:
        """Have the database refuse writes during the block, within a transaction that may otherwise write."""

    @abstractmethod
    def driver_for_orm(self, adapters: Any = None) -> Any:
        """Return a driver's connection on this same session, which an ORM may configure without affecting `ctx.db`."""

    def running_for_orm(self) -> AbstractContextManager[object]:
        """Wrap a statement on the connection from `driver_for_orm`."""
        return nullcontext()

    @abstractmethod
    def prepare_to_lend(self) -> None:
        """Prepare for job code to use the driver directly, by having the database refuse a COMMIT that it sends."""

    @abstractmethod
    def translate(self, error: Exception) -> Interruption | Exception | None:
        """Return the error to raise in place of a driver's error, or None if the statement is simply at fault."""

    @abstractmethod
    def ping(self) -> None:
        """Raise Outage unless the database can be reached and used."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def will_run(self, parsed: Parsed) -> None:
        """Drop the cached facts that a job's statement may invalidate, such as which table a name refers to."""

    def table(self, name: str, *, afresh: bool = False) -> Table | None:
        """Return a table's description, from the cache unless `afresh`, or None if there is no such table."""
        tables = self._known_tables()
        if afresh or name not in tables:
            if (table := self.dialect.describe(self, name)) is None:
                return None
            tables[name] = table
        return tables[name]

    def forget_tables(self) -> None:
        """Drop all that is known of the tables, since they have changed."""
        self._tables.clear()
        self.cache.clear()

    def _known_tables(self) -> dict[str, Table]:
        return self._tables

    def translating_errors(
        self, sql: str = "", arguments: Sequence[Any] = (), *, is_ours: bool = True
    ) -> "_Translating":
        """Raise what `translate` makes of a driver's error in the block.

        A conflict is told which statement met it. An ORM's statement is not ours, and has the driver's placeholders.
        """
        return _Translating(self, (sql, arguments, is_ours))

    def receipts_unusable(self, error: Exception, remedy: str) -> DatabaseNotWritable:
        """Return the error that says that receipts cannot be written, with `remedy` as the SQL that would fix it."""
        cause = str(error).partition("\n")[0]
        return DatabaseNotWritable(
            f"The table {RECEIPTS}, which makes writes exactly-once, cannot be created or used in {self.address.url}: "
            f"{cause}. Nothing was written. Have the owner run this, then resume the job: {remedy}"
        )


class _Translating:
    __slots__ = ("_connection", "_statement")

    def __init__(self, connection: Connection, statement: tuple[Any, ...]) -> None:
        self._connection, self._statement = connection, statement

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self._connection.DriverError) and (meaning := self._connection.translate(error)):
            if isinstance(meaning, SerializationConflict):
                meaning.database = self._connection.address.identity
                meaning.collision = Collision(*self._statement) if self._statement[0] else None
            raise meaning from error


def size_of(rows: list[Cells], sample: int = 256) -> int:
    """Estimate the bytes that the rows take, from a sample of a long list."""
    step = len(rows) // sample + 1
    return step * sum(map(getsizeof, chain.from_iterable(rows[::step])))


def next_page_rows(page: list[Cells], most_rows: int) -> int:
    """Choose how many rows to fetch next. Pages shrink at once where rows are wide, and grow step by step."""
    return max(1, min(most_rows, 4 * len(page), _PAGE_BYTES * len(page) // (size_of(page) + 1)))


def _index_condition(write: Write) -> str:
    """Return the WHERE clause of the partial unique index on an upsert's key, or "" if none is needed.

    Unless ON CONFLICT repeats that clause, the database does not use the index.
    """
    key = {column.name for column in write.key}
    conditions = {index.condition for index in write.table.unique if index.columns == key}
    if not conditions or "" in conditions:
        return ""
    if len(conditions) > 1:
        raise UsageError(
            f"{write.table.name} has several partial unique indexes on {', '.join(sorted(key))}, so upsert cannot tell "
            "which you mean. Use ctx.db.execute with ON CONFLICT (…) WHERE …."
        )
    return f" WHERE {conditions.pop()}"
