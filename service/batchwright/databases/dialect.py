"""Everything that differs from one kind of database to another.

A `Dialect` knows the SQL, and a `Connection` drives the driver. To add a database, write one subclass of each, list
the dialect in `dialects/__init__.py`, and run `tests/databases/test_conformance.py` against it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from itertools import chain
from pathlib import Path
from sys import getsizeof
from typing import Any, ClassVar, NamedTuple, Protocol

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.databases.errors import DatabaseNotWritable, Interruption
from batchwright.databases.sql import Bind, Parsed, Statement
from batchwright.databases.tokens import Tokenizer
from batchwright.databases.types import Address, Cells, Column, Origin, Original, ReceiptRow, Result, Table, Write

RECEIPTS = "batchwright_receipts"

FIRST_PAGE_ROWS = 16
_PAGE_BYTES = 8 * bounds.MB


class Heartbeat(Protocol):
    """How a connection tells the service that it is waiting, and learns that it should give up."""

    def waiting(self) -> AbstractContextManager[None]: ...

    def progress(self) -> None: ...

    def stop_requested(self) -> bool: ...


class ConnectionOptions(NamedTuple):
    heartbeat: Heartbeat
    lock_folder: Path
    lock_timeout_s: float


class Dialect(ABC):
    name: ClassVar[str]
    sqlglot_name: ClassVar[str]
    sqlalchemy_url: ClassVar[str]
    sqlalchemy_options: ClassVar[Mapping[str, Any]] = {}
    tokenize: ClassVar[Tokenizer]
    is_local_file: ClassVar[bool]
    has_one_writer: ClassVar[bool]  # Where this holds, an open transaction keeps every other writer waiting.
    writes_sets: ClassVar[bool] = False  # Where this holds, one statement writes many rows, in no given order.
    has_notifications: ClassVar[bool] = False  # A function can send one, which needs a commit though it is no write.
    has_originals: ClassVar[bool] = False  # Where this holds, some values are read as an `Original`.
    insert_modifier: ClassVar[str] = ""  # This lets an insert give a value for an identity column.

    @abstractmethod
    def parse_address(self, text: str) -> Address: ...

    @abstractmethod
    def connect(self, address: Address, options: ConnectionOptions) -> "Connection": ...

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    @abstractmethod
    def placeholder(self, number: int) -> str: ...

    @abstractmethod
    def bind_value(self, where: Bind, value: Any, statement: Parsed) -> tuple[str, Any]:
        """Return the SQL for a bind, with `{0}` for its placeholder, and the argument to send."""

    def list_test(self, membership: str, items: list[str]) -> str:
        return f"{membership} ({', '.join(items)})"

    @abstractmethod
    def bind_column(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        """Return the arguments that store these values in the column."""

    @abstractmethod
    def keys_predicate(
        self, columns: list[str], types: list[str], keys: list[Any], first: int
    ) -> tuple[str, list[Any]]:
        """Return a test that the quoted columns hold one of the keys, and its arguments, numbered from `first`."""

    @abstractmethod
    def constants(self, now: datetime) -> Mapping[str, str]:
        """Return a constant for each built-in whose value changes by itself. See `repeatable.py` for the keys."""

    def load(self, original: Original) -> Any:
        """Return the Python value of an original that this dialect's connection has read."""
        raise NotImplementedError

    @abstractmethod
    def describe(self, connection: "Connection", table: str) -> Table | None: ...

    @abstractmethod
    def table_names(self, connection: "Connection") -> list[str]: ...

    @abstractmethod
    def origin(self, table: Table, column: Column, mention: str, source: tuple[int, int] | None) -> Origin | None:
        """Name a result column's origin, from what the query's text shows and what the driver says of it."""

    @abstractmethod
    def key_types(self, connection: "Connection", statement: Statement) -> list[str]: ...

    @abstractmethod
    def is_full_scan(self, connection: "Connection", statement: Statement) -> bool:
        """Tell whether the statement would find its rows without an index."""

    def write(self, connection: "Connection", write: Write) -> int:
        """Write the rows one at a time, in order, and return how many were changed."""
        values = [self.placeholder(number) for number in range(1, len(write.columns) + len(write.key) + 1)]
        return connection.run_many(self.write_sql(write, values), self.bind_rows(write))

    def bind_rows(self, write: Write) -> list[Cells]:
        columns = zip((*write.columns, *write.key), zip(*write.rows, strict=True), strict=True)
        return list(zip(*(self.bind_column(column, values) for column, values in columns), strict=True))

    def write_sql(self, write: Write, values: list[str], source: str | None = None) -> str:
        """`values` are the expressions for the columns and then the key, and `source` is a table that they use."""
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
        if not changes:  # The row is still updated, since people do that to fire its triggers.
            candidates = (*write.touched, *write.columns, *write.key, *write.table.columns.values())
            name = self.quote(next(each for each in candidates if not each.is_generated and not each.is_identity).name)
            changes = {name: f"target.{name}"}
        return ", ".join(f"{name} = {value}" for name, value in changes.items())

    @abstractmethod
    def receipt_tables(self, connection: "Connection", *, create: bool) -> list[str]:
        """Return the quoted name of every table in which this role may have left a receipt."""

    @abstractmethod
    def receipts_definition(self, table: str) -> str: ...


class Connection(ABC):
    """Drivers run in autocommit, so that nothing but these methods begins or ends a transaction."""

    driver: Any
    DriverError: ClassVar[type[Exception]]

    def __init__(self, dialect: Dialect, address: Address) -> None:
        self.dialect, self.address = dialect, address
        self.lent_to: str | None = None  # This job's code has had the driver's own connection, and may have changed it.
        self.cache: dict[Any, Any] = {}
        self._tables: dict[str, Table] = {}

    @abstractmethod
    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result:
        """Run SQL of our own, with arguments that the driver takes as they are."""

    @abstractmethod
    def run(self, statement: Statement) -> Result:
        """Run a job's statement."""

    @abstractmethod
    def run_each(self, statements: list[Statement]) -> int:
        """Run statements that differ only in their arguments, and return how many rows they changed."""

    @abstractmethod
    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int: ...

    @abstractmethod
    def pages(self, statement: Statement, most_rows: int) -> Iterator[Result]:
        """Yield a query's rows in at least one page, each bounded in rows and roughly in bytes."""

    @abstractmethod
    def begin(self, *, write: bool, wait: bool = True) -> None: ...

    @abstractmethod
    def begin_brief_read(self, *, may_write: bool = False) -> None:
        """Prepare for a read that is rolled back at once. Unless it may write, trying to raises WriteInRead."""

    @abstractmethod
    def commit(self, receipt: ReceiptRow | None = None) -> None:
        """Commit, together with the receipt. Raises Superseded if a void has taken the receipt's place."""

    @abstractmethod
    def check_constraints(self) -> None:
        """Raise what a commit would, as far as that can be known without one."""

    @abstractmethod
    def rollback(self) -> None:
        """End the transaction, if there is one, and leave nothing of it on the connection."""

    def roll_back_to(self, savepoint: str) -> None:
        self.fetch(f"ROLLBACK TO {savepoint}")

    @property
    @abstractmethod
    def is_aborted(self) -> bool:
        """Tell whether an error has left the transaction unable to go on as it is."""

    @property
    @abstractmethod
    def is_in_transaction(self) -> bool: ...

    @property
    @abstractmethod
    def is_reusable(self) -> bool: ...

    @abstractmethod
    def has_written(self) -> bool:
        """Tell whether the transaction wrote, even where no statement looked like a write."""

    @abstractmethod
    def all_or_nothing(self) -> AbstractContextManager[None]:
        """Keep none of the block's writes if it raises, even if job code then catches the error."""

    @abstractmethod
    def reading_only(self) -> AbstractContextManager[None]:
        """Have the database refuse writes for a while, within a transaction that may write."""

    @abstractmethod
    def prepare_to_lend(self) -> None:
        """Have the database refuse a commit that job code sends past our guards."""

    @abstractmethod
    def translate(self, error: Exception) -> Interruption | Exception | None:
        """Return what a driver's error means, unless it is just the fault of the statement or its values."""

    @abstractmethod
    def ping(self) -> None:
        """Raise Outage unless this is a working database."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def will_run(self, parsed: Parsed) -> None:
        """Forget what a job's statement may make untrue, such as what a table's name refers to."""

    def table(self, name: str, *, afresh: bool = False) -> Table | None:
        tables = self._known_tables()
        if afresh or name not in tables:
            if (table := self.dialect.describe(self, name)) is None:
                return None
            tables[name] = table
        return tables[name]

    def _known_tables(self) -> dict[str, Table]:
        return self._tables

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except self.DriverError as error:
            if meaning := self.translate(error):
                raise meaning from error
            raise

    def receipts_unusable(self, error: Exception, remedy: str) -> DatabaseNotWritable:
        cause = str(error).partition("\n")[0]
        return DatabaseNotWritable(
            f"The table {RECEIPTS}, which makes writes exactly-once, cannot be created or used in {self.address.url}: "
            f"{cause}. Nothing was written. Have the owner run this, then resume the job: {remedy}"
        )


def size_of(rows: list[Cells]) -> int:
    """Estimate the bytes that the rows take, from a sample of a long list."""
    step = len(rows) // 256 + 1
    return step * sum(map(getsizeof, chain.from_iterable(rows[::step])))


def next_page_rows(page: list[Cells], most_rows: int) -> int:
    """Choose how many rows to fetch next. Pages shrink at once where rows are wide, and grow step by step."""
    return max(1, min(most_rows, 4 * len(page), _PAGE_BYTES * len(page) // (size_of(page) + 1)))


def _index_condition(write: Write) -> str:
    """An upsert must repeat the WHERE of a partial index, or the database does not take that index for its key."""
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
