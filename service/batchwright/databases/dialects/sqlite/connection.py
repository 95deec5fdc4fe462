"""A connection to a user's SQLite file. We never create the file, and leave its journal mode alone."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn, Self

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import (
    FIRST_PAGE_ROWS,
    RECEIPTS,
    Connection,
    ConnectionOptions,
    Dialect,
    next_page_rows,
)
from batchwright.databases.dialects.sqlite import converters
from batchwright.databases.dialects.sqlite.faults import code_of, fault_of_error
from batchwright.databases.dialects.sqlite.write_lock import WriteLock
from batchwright.databases.driver_guard import Guarded, Refusing, Unwatched
from batchwright.databases.errors import (
    CommitInDoubt,
    DatabaseNotWritable,
    Fault,
    Interruption,
    LockTimeout,
    Outage,
    SerializationConflict,
    Superseded,
    note_fault,
)
from batchwright.databases.sql import Parsed, Statement, is_describing_pragma, may_change_schema
from batchwright.databases.types import Address, ReceiptRow, Result

_CACHE_KB = 8_000  # With the usual 2 MB, a chunk whose keys are scattered reads the same index pages again.
_ROW_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


class _Cursor(sqlite3.Cursor):
    connection: "_Driver"

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        with self.connection.watcher.statement(sql, self), self.connection.as_stored():
            return super().execute(sql, parameters)

    def executemany(self, sql: str, rows: Any, /) -> Self:
        with self.connection.watcher.statement(sql, self):
            return super().executemany(sql, rows)

    def executescript(self, script: str, /) -> NoReturn:
        raise UsageError("Job code cannot use executescript, which commits. Run one statement at a time.")


class _Driver(Guarded, sqlite3.Connection):
    as_stored: Callable[[], AbstractContextManager[None]] = nullcontext

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)

    def execute(self, *args: Any) -> Any:
        return self.cursor().execute(*args)

    def executemany(self, *args: Any) -> Any:
        return self.cursor().executemany(*args)

    def executescript(self, *args: Any) -> Any:
        return self.cursor().executescript(*args)


class SqliteConnection(Connection):
    DriverError, IntegrityError = sqlite3.Error, sqlite3.IntegrityError

    def __init__(self, dialect: Dialect, address: Address, options: ConnectionOptions) -> None:
        super().__init__(dialect, address, options)
        self._heartbeat = options.heartbeat
        self._has_lock = self._is_own_statement = self._is_altered = False
        self._changes_at_begin = 0
        self._refusal = ""  # The authorizer leaves its reason here when it denies a statement.
        self._attached_writes: set[str] = set()
        self._connect(options)
        self._driver.set_authorizer(self._authorize)
        self._lock = WriteLock(options.lock_folder, address.target)

    @property
    def driver(self) -> _Driver:
        return self._driver

    def _connect(self, options: ConnectionOptions) -> None:
        path = Path(self.address.target)
        if not path.is_file():
            raise Outage(f"The SQLite database {path} does not exist.")
        set_up = options.orm_set_up(self.address)
        with self.translating_errors():
            uri = f"{path.as_uri()}?mode=rw"
            self._driver = _Driver(
                uri,
                uri=True,
                timeout=0.1,
                isolation_level=None,
                check_same_thread=False,
                detect_types=sqlite3.PARSE_DECLTYPES if set_up else 0,
            )
            self._execute("PRAGMA foreign_keys = ON")
            self._execute(f"PRAGMA cache_size = -{_CACHE_KB}")
            if set_up:
                self._driver.watcher = Unwatched()
                set_up(self)
                self._driver.watcher, self._driver.as_stored = Refusing(), converters.without_converters

    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result:
        with self.translating_errors():
            cursor = self._execute(sql, args)
            rows = cursor.fetchall()
            return Result([column[0] for column in cursor.description or ()], rows, max(cursor.rowcount, 0))

    def run(self, statement: Statement) -> Result:
        return self.fetch(statement.sql, statement.args)

    def run_each(self, statements: list[Statement], marks: list[str] | None = None) -> int:
        return self.run_many(statements[0].sql, [statement.args for statement in statements])

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]], marks: list[str] | None = None) -> int:
        with self.translating_errors():
            return max(sqlite3.Cursor(self._driver).executemany(sql, rows).rowcount, 0)

    def pages(self, statement: Statement, most_rows: int) -> Iterator[Result]:
        with self.translating_errors(), closing(self._execute(statement.sql, statement.args)) as cursor:
            columns, size = [column[0] for column in cursor.description], FIRST_PAGE_ROWS
            while len(rows := cursor.fetchmany(size)) == size:
                size = next_page_rows(rows, most_rows)
                yield Result(columns, rows)
            yield Result(columns, rows)

    def begin(self, *, write: bool, wait: bool = True) -> None:
        # A long read takes the lock too: without WAL, it would make every writer poll until the read ends.
        self._lock.acquire(self._heartbeat, wait=wait)
        self._has_lock, self._changes_at_begin = True, self._driver.total_changes
        self._control("BEGIN IMMEDIATE" if write else "BEGIN")

    def begin_brief_read(self, *, may_write: bool = False) -> None:
        """Begin no transaction, since a SELECT in SQLite cannot write, and releases its lock by itself."""
        self._changes_at_begin = self._driver.total_changes

    def commit(self, receipt: ReceiptRow | None = None) -> None:
        self._check_attached_writes()
        if receipt:
            self._insert_receipt(receipt)
        try:
            self._control("COMMIT")
        except Outage as outage:
            raise CommitInDoubt(str(outage)) from None
        self._release_lock()

    def check_constraints(self) -> None:
        self._check_attached_writes()

    def rollback(self) -> None:
        try:
            if self._driver.in_transaction:
                self._control("ROLLBACK")
        finally:
            self._release_lock()

    def defer_constraints(self) -> None:
        """Do nothing. Deferring foreign keys would leave no way to tell which row breaks one."""

    def roll_back_to(self, savepoint: str) -> None:
        super().roll_back_to(savepoint)
        if self._is_altered:
            self.forget_tables()

    @property
    def is_aborted(self) -> bool:
        """Whether the transaction is gone, as it is after an error under ON CONFLICT ROLLBACK."""
        return not self._driver.in_transaction

    @property
    def is_in_transaction(self) -> bool:
        return self._driver.in_transaction

    @property
    def is_reusable(self) -> bool:
        """Whether job code left the connection unaltered.

        Only closing undoes a pragma, a temporary table or an ATTACH.
        """
        return not self._is_altered

    def has_written(self) -> bool:
        return self._driver.total_changes != self._changes_at_begin

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        self.fetch("SAVEPOINT batchwright_rows")
        try:
            yield
        except BaseException:
            if self._driver.in_transaction:
                self.fetch("ROLLBACK TO batchwright_rows")
            raise
        finally:
            if self._driver.in_transaction:
                self.fetch("RELEASE batchwright_rows")

    def reading_only(self) -> AbstractContextManager[None]:
        return nullcontext()

    def driver_for_orm(self, adapters: Any = None) -> sqlite3.Connection:
        return self._driver

    def running_for_orm(self) -> AbstractContextManager[object]:
        return converters.lock

    def prepare_to_lend(self) -> None:
        """Do nothing, since the authorizer already refuses a COMMIT from job code."""

    def will_run(self, parsed: Parsed) -> None:
        if may_change_schema(parsed):
            self._is_altered = True
            self.forget_tables()

    def ping(self) -> None:
        with suppress(LockTimeout), self.translating_errors():
            sqlite3.Cursor(self._driver).execute("PRAGMA schema_version").fetchall()

    def close(self) -> None:
        sqlite3.Connection.close(self._driver)
        self._lock.close()

    def translate(self, error: Exception) -> Interruption | Exception | None:
        fault, path = fault_of_error(error), self.address.target
        if code_of(error) == sqlite3.SQLITE_AUTH:
            return UsageError(self._refusal)
        match fault:
            case Fault.LOCK:
                return LockTimeout(is_on_table=True)
            case Fault.COLLISION:
                return SerializationConflict(str(error))
            case Fault.READ_ONLY:  # Unlike a server, a file does not become writable by itself.
                return DatabaseNotWritable(f"The SQLite database {path} cannot be written: {error}.")
            case Fault.OUTAGE:
                return Outage(f"The SQLite database {path} cannot be used: {error}.")
        note_fault(error, fault)
        return None

    def _authorize(self, action: int, name: str | None, argument: str | None, schema: str | None, _: str | None) -> int:
        """Deny transaction control by job code, and track its pragmas and its writes to attached files.

        SQLite calls this while it compiles a statement, however the statement was sent.
        """
        if action == sqlite3.SQLITE_TRANSACTION and not self._is_own_statement:
            self._refusal = f"Job code cannot run {name}: Batchwright commits each chunk, with its receipt."
            return sqlite3.SQLITE_DENY
        if action == sqlite3.SQLITE_PRAGMA and name and argument is not None and not is_describing_pragma(name):
            if name.lower() == "foreign_keys" and argument.lower() not in ("on", "1", "true", "yes"):
                self._refusal = (
                    "SQLite ignores PRAGMA foreign_keys within a transaction, so the keys would still be enforced and "
                    "still cascade. To have them checked at the commit, use PRAGMA defer_foreign_keys = ON."
                )
                return sqlite3.SQLITE_DENY
            self._is_altered = True
        if action in _ROW_WRITES and schema and schema not in ("main", "temp"):
            self._attached_writes.add(schema)
        return sqlite3.SQLITE_OK

    def _check_attached_writes(self) -> None:
        """Raise UsageError if an attached file was written to and could not commit atomically with the main one."""
        for schema in ("main", *self._attached_writes) if self._attached_writes else ():
            if self.fetch(f"PRAGMA {self.dialect.quote(schema)}.journal_mode").rows == [("wal",)]:
                raise UsageError(
                    "In WAL mode SQLite commits an attached file apart from the main one, so a write to it cannot be "
                    "exactly-once. Name it under [databases], and write to it from a Queueable."
                )

    def _insert_receipt(self, receipt: ReceiptRow) -> None:
        try:
            [table] = self.dialect.receipt_tables(self, create=True)
            sql = f"INSERT OR IGNORE INTO {table} (attempt, part, job, position, report) VALUES (?, ?, ?, ?, ?)"
            if not self.fetch(sql, receipt).changed:
                raise Superseded
        except sqlite3.Error as error:
            raise self.receipts_unusable(error, f"{self.dialect.receipts_definition(RECEIPTS)};") from None

    def _control(self, sql: str) -> None:
        """Run BEGIN, COMMIT or ROLLBACK, which the authorizer denies to everybody else."""
        # The SQL comment keeps job code from finding this statement, already authorized, in the driver's cache.
        self._is_own_statement = True
        try:
            self.fetch(f"{sql} -- batchwright")
        finally:
            self._is_own_statement = False

    def _execute(self, sql: str, args: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Run a statement, trying again while the file is busy, until the lock time-out or a request to stop."""
        began = time.monotonic()
        while True:
            try:
                with self._driver.as_stored():
                    return sqlite3.Cursor(self._driver).execute(sql, args)
            except sqlite3.OperationalError as error:
                is_patient = self.options.waits_to_begin and not self._driver.in_transaction
                is_late = not is_patient and time.monotonic() - began > self.options.lock_timeout_s
                if code_of(error) != sqlite3.SQLITE_BUSY or is_late or self._heartbeat.stop_requested():
                    raise
                self._heartbeat.progress()  # Another program has the lock, which is no record's fault.

    def _release_lock(self) -> None:
        if self._has_lock:
            self._has_lock = False
            self._lock.release()
