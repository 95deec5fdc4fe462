"""A connection to a user's PostgreSQL database.

Behind a transaction pooler, the next transaction on the same server connection may be anybody's. So no statement is
prepared under a name, our settings are local to the transaction, and whatever job code has left in the session is
cleared by the same message that commits or rolls back.

A statement whose answer nobody needs, such as BEGIN or SAVEPOINT, is deferred, and travels with the next. The next
chunk's BEGIN and read travel with the commit. So a chunk that reads and writes once makes two round trips.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import psycopg
from psycopg import errors
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.sql import quote
from psycopg.types.json import set_json_dumps

from batchwright.databases.dialect import (
    FIRST_PAGE_ROWS,
    RECEIPTS,
    Connection,
    ConnectionOptions,
    Dialect,
    next_page_rows,
)
from batchwright.databases.dialects.postgres import catalogue, loading, receipts
from batchwright.databases.dialects.postgres.driver import Cursor, Driver, OwnCursor, SecondDriver, take_marks
from batchwright.databases.dialects.postgres.dumping import DictDumper, to_argument
from batchwright.databases.dialects.postgres.faults import fault_of_error, unmasked
from batchwright.databases.dialects.postgres.lock_checks import check_no_early_unlock, check_reads_after_locks
from batchwright.databases.dialects.postgres.locking import locking_statements
from batchwright.databases.dialects.postgres.locking_functions import LockingFunctions
from batchwright.databases.dialects.postgres.sending import Message, Unanswered, plain, send_behind, send_commit
from batchwright.databases.dialects.postgres.settings import clearing_up, longest_lock_wait_ms, setting_up
from batchwright.databases.errors import (
    CommitInDoubt,
    Fault,
    Interruption,
    LockTimeout,
    Outage,
    SerializationConflict,
    Superseded,
    TooManyConnections,
    TransactionTooLong,
    WriteInRead,
    note_fault,
)
from batchwright.databases.json_text import to_json_text
from batchwright.databases.sql import Parsed, Statement, may_change_schema
from batchwright.databases.types import Address, Carried, ReceiptRow, Result, Table

# A server that has gone silent is noticed within a minute, long before an attempt's time-out would blame a record.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_NO_CONNECTION_LEFT = re.compile("too many (connections|clients)|connection slots|no more connections")
_RECEIPT_ERRORS = (errors.InsufficientPrivilege, errors.UndefinedTable)
_LOCKING_TRIES = 30
_SEARCH_PATH = "SELECT current_schemas(true)::text"
_BEGIN_TO_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_UNLOCK = "SELECT pg_advisory_unlock_all()"
# This cursor makes a COMMIT by job code fail: a commit runs a held cursor to its end, and this one then raises.
# Batchwright's own commit closes the cursor first.
_COMMIT_TRAP = (
    "DECLARE batchwright_trap_{} CURSOR WITH HOLD FOR "
    "SELECT ('Job code cannot commit: Batchwright commits each chunk' || repeat('.', (random() < 2)::int))::int"
)
_PARAMETER_TYPES_KEPT = 500
_MOST_PARAMETERS = 65_535  # libpq refuses more, which within a pipeline would look like a lost connection.
# A commit to these databases has gone unanswered, perhaps because its deferred triggers take long.
_slow_to_commit: set[str] = set()


class _ReadAhead(NamedTuple):
    """A transaction that began behind the last commit. Until its read is asked for, the connection counts as idle."""

    beginning: list[str]
    read: Statement
    result: PGresult


class PostgresConnection(Connection):
    DriverError, IntegrityError = psycopg.Error, psycopg.IntegrityError

    def __init__(self, dialect: Dialect, address: Address, options: ConnectionOptions) -> None:
        super().__init__(dialect, address, options)
        self._is_brief_read = self._is_read_only = self._has_changed_schema = False
        self._deferred: list[str] = []
        self._may_defer = not self.is_borrowed
        self._next_read: Callable[[], Statement] | None = None
        self._ahead: _ReadAhead | None = None
        self._name_at_start = self._name()
        self._driver = self._connect()
        self._driver.adapters.register_dumper(dict, DictDumper)
        loading.remember_originals(self._driver.adapters)
        set_json_dumps(to_json_text, self._driver)
        self._cursor = OwnCursor(self._driver)
        loading.read_originals(self._cursor.adapters)
        self._traps = 0
        self._receipts: str | None = None
        self._parameter_types: dict[tuple[Any, ...], list[int]] = {}
        self._locking_functions: tuple[str, LockingFunctions] | None = None  # They are found afresh for each job.
        self._tables_by_path: dict[str, dict[str, Table]] = {}
        if set_up := options.orm_set_up(address):  # This comes first, so that the ORM's own settings are kept.
            with self.translating_errors():
                set_up(self)
        self._setting_up, self._clearing_up = setting_up(self), clearing_up(self)
        self._longest_lock_wait_ms = longest_lock_wait_ms(self)
        self.serve(options)
        self.begin(write=False)
        self._usual_path: str = self.fetch(_SEARCH_PATH).rows[0][0]
        self.usual_schemas = [name for (name,) in self.fetch("SELECT unnest(current_schemas(true))").rows]
        self._path: str | None = self._usual_path  # None means that a statement may have changed the search_path.
        self.rollback()

    @property
    def driver(self) -> Driver:
        """The driver's connection. Whoever takes it may send statements past us, so none is deferred from then on."""
        self._may_defer = False
        self._send_deferred()
        return self._driver

    def _connect(self) -> Driver:
        try:
            settings = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(self.address.target)
            settings |= {"client_encoding": "UTF8", "application_name": self._name_at_start}
            conninfo = psycopg.conninfo.make_conninfo("", **settings)
            return Driver.connect(conninfo, autocommit=True, prepare_threshold=None, cursor_factory=Cursor)
        except psycopg.Error as error:
            outage = self._outage(error)
            raise TooManyConnections(*outage.args) if _NO_CONNECTION_LEFT.search(str(error)) else outage from None

    def _name(self) -> str:
        return f"{_application_name(self.address.target)} {self.options.job}".strip()

    def serve(self, options: ConnectionOptions) -> None:
        self.options = options
        self._begin_to_write = f"BEGIN ISOLATION LEVEL {(options.isolation_level or 'repeatable read').upper()}"
        lock_wait_ms = max(1, min(round(options.lock_timeout_s * 1000), self._longest_lock_wait_ms))
        self._settings = [f"SET LOCAL lock_timeout = {lock_wait_ms}", *self._setting_up]
        if (name := self._name()) != self._name_at_start:
            self._settings.append(f"SET application_name = {quote(name, self._driver)}")
        self._reset = ["SET CONSTRAINTS ALL IMMEDIATE", *self._clearing_up, *self._settings]

    def defer(self, *statements: str) -> None:
        if self._may_defer and not self.is_aborted:
            self._deferred += statements
        else:
            self.fetch("; ".join(statements))

    def expect_read(self, statement: Callable[[], Statement]) -> None:
        self._next_read = statement

    def drop_read_ahead(self) -> None:
        if self._ahead:
            self._ahead = None
            self._send_rollback()

    def _take_deferred(self) -> list[str]:
        """Return the deferred statements, for a caller that is about to send them."""
        statements, self._deferred = self._deferred, []
        self.drop_read_ahead()
        return statements

    def _send_deferred(self) -> None:
        if statements := self._take_deferred():
            with self.translating_errors():
                try:
                    self._cursor.execute("; ".join(statements).encode())
                except psycopg.Error:
                    self.close()  # The savepoints are not what the caller takes them for.
                    raise

    def _execute(self, sql: str, args: Sequence[Any]) -> PGresult:
        if self._deferred and 0 < len(args) <= _MOST_PARAMETERS:
            with self.translating_errors(sql, [args]):
                message = Message.of(sql, args, self._cursor)
                earlier = plain(*self._take_deferred())
                with self._driver.lock:
                    return send_behind(self._driver.pgconn, earlier, message)
        self._send_deferred()
        with self.translating_errors(sql, [args]):
            result = self._cursor.execute(sql.encode(), args or None).pgresult
        assert result is not None
        return result

    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result:
        return loading.result_of(self._execute(sql, args), self._cursor)

    def fetch_each(self, statements: str) -> list[Result]:
        """Run several statements in one trip, and return the results of those that are queries."""
        results = [self.fetch(statements)]
        while self._cursor.nextset() and self._cursor.pgresult:
            results.append(loading.result_of(self._cursor.pgresult, self._cursor))
        return [result for result in results if result.columns]

    def run(self, statement: Statement) -> Result:
        if (ahead := self._ahead) and (ahead.beginning, ahead.read) == (self._deferred, statement):
            self._deferred, self._ahead = [], None
            return loading.result_of(ahead.result, self._cursor)
        return self.fetch(statement.sql, self._arguments(statement))

    def run_each(self, statements: list[Statement], marks: list[str] | None = None) -> int:
        return self.run_many(statements[0].sql, list(map(self._arguments, statements)), marks)

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]], marks: list[str] | None = None) -> int:
        if len(rows) == 1:
            results = [self._execute(sql, rows[0])]
            changed = results[0].command_tuples or 0
        else:
            self._send_deferred()
            with self.translating_errors(sql, rows):
                self._cursor.executemany(sql.encode(), rows, returning=marks is not None)
            results, changed = self._cursor._results, max(self._cursor.rowcount, 0)
        if marks is None:
            return changed
        marks += take_marks(results)
        return len(marks)

    def result_types(self, statement: Statement) -> list[int]:
        result = self._execute(statement.sql, self._arguments(statement))
        return list(map(result.ftype, range(result.nfields)))

    def pages(self, statement: Statement, most_rows: int) -> Iterator[Result]:
        self.fetch(f"DECLARE batchwright_rows NO SCROLL CURSOR FOR {statement.sql}", self._arguments(statement))
        size = FIRST_PAGE_ROWS
        while len((page := self.fetch(f"FETCH {size} FROM batchwright_rows")).rows) == size:
            size = next_page_rows(page.rows, most_rows)
            yield page
        self.fetch("CLOSE batchwright_rows")
        yield page

    def _arguments(self, statement: Statement) -> list[Any]:
        """Convert a statement's arguments to the types that the server expects for its parameters.

        A list may be meant as an array or as JSON, and a value that was read may have to go back as its exact text.
        """
        args = statement.args
        if not any(type(arg) is Carried or isinstance(arg, list) for arg in args):
            return args
        return [
            to_argument(arg, type_id, "a bind") if type(arg) is Carried or isinstance(arg, list) else arg
            for arg, type_id in zip(args, self._expected_types(statement), strict=True)
        ]

    def _expected_types(self, statement: Statement) -> list[int]:
        transformer = Transformer(self._cursor)
        known = [None if isinstance(arg, Carried | list) else arg for arg in statement.args]
        transformer.dump_sequence(known, [PyFormat.AUTO] * len(known))
        if (key := (statement.sql, transformer.types)) not in self._parameter_types:
            if len(self._parameter_types) >= _PARAMETER_TYPES_KEPT:
                self._parameter_types.clear()
            self._parameter_types[key] = self._describe_parameters(statement.sql, transformer.types) or [0] * len(known)
        return self._parameter_types[key]

    def _describe_parameters(self, sql: str, given: Sequence[int] | None) -> list[int] | None:
        """Ask the server for the types of a statement's parameters.

        Return None if it cannot infer them. Running the statement will then show whether it is wrong.
        """
        self.fetch("SAVEPOINT batchwright_types")
        with self.translating_errors():
            prepared = self._driver.pgconn.prepare(b"", sql.encode(), given)
            described = self._driver.pgconn.describe_prepared(b"") if prepared.status == ExecStatus.COMMAND_OK else None
        self.fetch("ROLLBACK TO batchwright_types; RELEASE batchwright_types")
        if described is None:
            error = errors.error_from_result(prepared)
            meaning = self.translate(error)
            if isinstance(meaning, Interruption):  # A lock or an outage says nothing about the statement.
                raise meaning from error
            return None
        return [catalogue.base_type(self, described.param_type(number)) for number in range(described.nparams)]

    def begin(self, *, write: bool, wait: bool = True) -> None:
        self.defer(self._begin_to_write if write else _BEGIN_TO_READ, *self._settings)
        self._is_read_only = not write

    def begin_after(self, conflicts: Sequence[SerializationConflict], *, wait: bool) -> None:
        """Lock the rows in the statement that takes the snapshot, which leaves others almost no time to change them."""
        with suppress(psycopg.Error):  # Not every statement can be turned into a query that locks its rows.
            self.begin(write=False)
            statements = locking_statements(conflicts, self, self._driver)
            for _ in range(_LOCKING_TRIES):
                self.rollback()
                self.begin(write=True)
                with suppress(SerializationConflict):
                    self.fetch(statements)
                    return
        self.rollback()
        self.begin(write=True)

    def begin_brief_read(self, *, may_write: bool = False) -> None:
        self.begin(write=may_write)
        self._is_brief_read = True

    def commit(self, receipt: ReceiptRow | None = None) -> None:
        if self.address.identity in _slow_to_commit:
            self.check_constraints()
        # An ORM, which takes the driver, may write in a callback after the commit. The next chunk must see that.
        read = self._next_read() if self._next_read and self._may_defer else None
        beginning, after = [self._begin_to_write, *self._settings], plain(_UNLOCK)
        if read:
            after = [*plain(*beginning), *after, Message.of(read.sql, self._arguments(read), self._cursor)]
        committing, table = self._committing(receipt)
        try:
            with self.translating_errors():
                result = send_commit(self._driver.pgconn, committing, after, self.options)
        except (Interruption, psycopg.Error, Unanswered) as error:
            raise self._failure_to_commit(error) from None
        self._receipts = table
        if read and result:
            self._ahead = _ReadAhead(beginning, read, result)
        self.rollback()  # A read that failed has left its transaction open, and its chunk will meet the error itself.

    def _committing(self, receipt: ReceiptRow | None) -> tuple[list[Message], str | None]:
        """Return the statements that commit the transaction, and the table of receipts if it is known."""
        # Deferred triggers run while the job's settings still hold, and the receipt is written once they are gone.
        statements, table = [*self._take_deferred(), *self._reset], self._receipts
        if receipt is None:
            return plain(*statements, "COMMIT"), table
        if table is None:
            self.fetch("; ".join(statements))
            statements, table = [], self.dialect.receipt_tables(self, create=True)[0]
        insert = f"INSERT INTO {table} (attempt, part, job, position, report) VALUES ($1, $2, $3, $4, $5)"
        return [*plain(*statements), Message.of(insert, receipt, self._cursor), *plain("COMMIT")], table

    def _failure_to_commit(self, error: BaseException) -> BaseException:
        """Return the error to raise for a commit that failed, which is CommitInDoubt if it may have gone through."""
        # An idle session was ended before the COMMIT came, whereas transaction_timeout may strike just after it.
        if isinstance(error.__cause__, errors.IdleInTransactionSessionTimeout):
            return error
        if isinstance(error, Unanswered):
            _slow_to_commit.add(self.address.identity)
        if not self.is_aborted:  # The statements got as far as the COMMIT, or the connection was lost.
            self.close()
            return CommitInDoubt(str(error))
        if isinstance(error, errors.UniqueViolation) and error.diag.table_name == RECEIPTS:
            return Superseded()
        if isinstance(error, _RECEIPT_ERRORS) and not error.diag.context:
            self._receipts = None
            return self.receipts_unusable(error, receipts.remedy())
        return error

    def check_locks(self, statements: Sequence[Parsed]) -> None:
        if self.options.isolation_level == "read committed":
            check_no_early_unlock(statements)
        elif self.options.isolation_level is None:
            if not self._locking_functions or self._locking_functions[0] != self.options.job:
                self._locking_functions = self.options.job, LockingFunctions(self)
            check_reads_after_locks(self, statements, self._locking_functions[1])

    def check_constraints(self) -> None:
        self.fetch("SET CONSTRAINTS ALL IMMEDIATE")

    def defer_constraints(self) -> None:
        self.fetch("SET CONSTRAINTS ALL DEFERRED")

    def rollback(self) -> None:
        if self._deferred:  # A transaction that has begun over a read ahead takes it along. Otherwise that stays.
            self._deferred, self._ahead = [], None
        if self.is_in_transaction:
            self._send_rollback()
        self._forget_transaction()

    def _send_rollback(self) -> None:
        try:
            self._cursor.execute(f"ROLLBACK; {_UNLOCK}".encode())
        except psycopg.Error:
            self.close()

    def roll_back_to(self, savepoint: str) -> None:
        super().roll_back_to(savepoint)
        if self._has_changed_schema:
            self.forget_tables()
        if self._path != self._usual_path or self._tables_by_path:
            self._path = None

    def _forget_transaction(self) -> None:
        if self._has_changed_schema or self._tables_by_path:
            self.forget_tables()
        self._path, self._is_brief_read, self._has_changed_schema = self._usual_path, False, False
        self._next_read = None

    def forget_tables(self) -> None:
        for known in (self._tables, self._tables_by_path, self._parameter_types, self.cache):
            known.clear()

    def will_run(self, parsed: Parsed) -> None:
        if may_change_schema(parsed):
            self._has_changed_schema = True
            self.forget_tables()
        if parsed.may_change_settings:
            self._path = None
            self._is_read_only |= {"read", "only"} <= parsed.names or "transaction_read_only" in parsed.text

    def _known_tables(self) -> dict[str, Table]:
        """Return the cache of table descriptions for the current search_path."""
        path = self._path = self._path or self.fetch(_SEARCH_PATH).rows[0][0]
        return self._tables if path == self._usual_path else self._tables_by_path.setdefault(path, {})

    @property
    def is_aborted(self) -> bool:
        return self._driver.pgconn.transaction_status == TransactionStatus.INERROR

    @property
    def is_in_transaction(self) -> bool:
        if self._driver.closed:
            return False
        is_idle = self._ahead or self._driver.pgconn.transaction_status == TransactionStatus.IDLE
        return bool(self._deferred) or not is_idle

    @property
    def is_reusable(self) -> bool:
        return not self._driver.closed

    def has_written(self) -> bool:
        return self.fetch("SELECT txid_current_if_assigned()").rows != [(None,)]

    def all_or_nothing(self) -> AbstractContextManager[None]:
        """Do nothing, since in PostgreSQL an error aborts the transaction and no partial write can be committed."""
        return nullcontext()

    @contextmanager
    def reading_only(self) -> Iterator[None]:
        self.defer("SAVEPOINT batchwright_read", "SET LOCAL transaction_read_only = on")
        was_read_only, self._is_read_only = self._is_read_only, True
        yield
        self._is_read_only = was_read_only
        self.defer("ROLLBACK TO batchwright_read", "RELEASE batchwright_read")

    def driver_for_orm(self, adapters: Any = None) -> SecondDriver:
        return SecondDriver.on(self.driver, adapters)

    def prepare_to_lend(self) -> None:
        self._traps += 1
        self.fetch(_COMMIT_TRAP.format(self._traps))

    def ping(self) -> None:
        self.fetch("SELECT 1")

    def close(self) -> None:
        self._deferred, self._ahead = [], None
        psycopg.Connection.close(self._driver)

    def translate(self, error: Exception) -> Interruption | Exception | None:
        assert isinstance(error, psycopg.Error)
        error = unmasked(error)
        fault, cause = fault_of_error(error), str(error).strip().partition("\n")[0]
        match fault:
            case Fault.COLLISION:
                conflict = SerializationConflict(cause)
                conflict.context = error.diag.context or ""
                return conflict
            case Fault.LOCK:  # Tables are locked as a statement is parsed, and only then has an error a position in it.
                return LockTimeout(is_on_table=bool(error.diag.statement_position))
            case Fault.READ_ONLY if self._is_brief_read:
                return WriteInRead(str(error))
            case Fault.READ_ONLY if not self._is_read_only:
                self.is_retired = True  # After a failover, a new connection may reach the new primary.
                return Outage(f"The database {self.address.url} is read-only: {cause}.")
            case Fault.TOO_LONG:
                self.close()
                setting = "idle_in_transaction_session_timeout" if error.sqlstate == "25P03" else "transaction_timeout"
                return TransactionTooLong(f"The database ended the transaction, which passed its setting {setting}.")
        if fault is Fault.OUTAGE or self._driver.closed:
            self.close()
            return self._outage(error)
        note_fault(error, fault)
        return None

    def _outage(self, error: Exception) -> Outage:
        cause = str(error).strip().partition("\n")[0]
        return Outage(f"The database {self.address.url} cannot be reached: {cause}")


@cache
def _application_name(target: str) -> str:
    return str(psycopg.conninfo.conninfo_to_dict(target).get("application_name", "batchwright"))
