"""The cursor that Django gets within a job. It runs each statement in the transaction, and holds the rows itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from decimal import Decimal
from itertools import chain, islice
from typing import Any, Protocol

from batchwright.databases.dialect import FIRST_PAGE_ROWS, Connection, next_page_rows
from batchwright.databases.foreign import run_foreign, spool_pages
from batchwright.databases.orm.django.backend import create_cursor, run
from batchwright.databases.session import Session
from batchwright.databases.sql import Effect, Parsed, Statement, parse
from batchwright.databases.transaction import Transaction
from batchwright.databases.types import Cells, Result

_PAGE_ROWS = 2_000


class Database(Protocol):
    """One of Django's databases, as the current transaction reaches it."""

    def use(self, work: Callable[..., Any], *args: Any) -> Any:
        """Call `work` with the transaction, which is locked meanwhile, this database's session, and the arguments."""

    def backend_on(self, connection: Connection) -> Any: ...

    def note_write(self, statement: Parsed) -> None: ...

    def lend_backend(self) -> Any:
        """Open the transaction, and return Django's backend on its connection for job code to use directly."""


class Cursor:
    """A DB-API cursor. `is_streamed` says that Django expects more rows than fit in memory."""

    arraysize = 1
    _is_marked = False

    def __init__(self, database: Database, *, is_streamed: bool) -> None:
        self._database, self._is_streamed = database, is_streamed
        self._rows: Iterator[Cells] = iter(())
        self._native: Any = None
        self.rowcount = -1

    @property
    def description(self) -> Any:
        columns = self._native.description if self._native else None
        return (columns[:-1] or None) if columns and self._is_marked else columns

    @property
    def lastrowid(self) -> Any:
        return self._native.lastrowid

    def execute(self, sql: Any, params: Any = None) -> "Cursor":
        self._database.use(self._run, sql, params, False)
        return self

    def executemany(self, sql: Any, every: Iterable[Any]) -> "Cursor":
        self._database.use(self._run, sql, list(every), True)
        return self

    def callproc(self, name: str, params: Any = None) -> Any:
        quoted = '"' + name.replace('"', '""').replace("%", "%%") + '"'
        self.execute(f"SELECT * FROM {quoted}({', '.join(['%s'] * len(params or ()))})", params or [])
        return params

    def fetchone(self) -> Cells | None:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Cells]:
        return list(islice(self._rows, size or self.arraysize))

    def fetchall(self) -> list[Cells]:
        return list(self._rows)

    def __iter__(self) -> Iterator[Cells]:
        return self._rows

    def close(self) -> None:
        self._rows = iter(())

    def __getattr__(self, name: str) -> Any:
        """Pass what only the driver has, such as psycopg's `copy`, to a cursor of its own in the transaction."""
        if name.startswith("_"):
            raise AttributeError(name)
        if self._native is not None and not callable(value := getattr(self._native, name)):
            return value
        self._native = create_cursor(self._database.lend_backend())
        return getattr(self._native, name)

    def _run(self, transaction: Transaction, session: Session, sql: Any, params: Any, many: bool) -> None:
        sql = sql if isinstance(sql, str) else sql.decode() if isinstance(sql, bytes) else sql.as_string()
        parsed = parse(sql, session.dialect.tokenize)
        copy = _with_decimals_as_text if session.dialect.is_local_file else _copied
        params = list(map(copy, params)) if many else None if params is None else copy(params)
        call, self._is_marked = _Call(self._database, sql, params, many), False
        if self._is_streamed and parsed.effect is Effect.READS:
            pages = spool_pages(transaction, session, Statement(sql, [], parsed), call.fetch_pages)
            self._rows, self.rowcount = chain.from_iterable(page.rows for page in pages), -1
        else:
            result = run_foreign(transaction, session, Statement(sql, [], parsed), call.execute)
            self._rows, self._is_marked = iter(result.rows), result.is_marked
            self.rowcount = result.changed if result.is_marked else call.native.rowcount
        self._native = call.native
        if parsed.effect is Effect.WRITES:
            self._database.note_write(parsed)


class _Call:
    """A statement's arguments, apart from its cursor, since a query is run again when its read is checked."""

    __slots__ = ("_database", "_many", "_params", "_sql", "native")
    native: Any  # This is the driver's cursor that ran the statement last.

    def __init__(self, database: Database, sql: str, params: Any, many: bool) -> None:
        self._database, self._sql, self._params, self._many = database, sql, params, many

    def execute(self, connection: Connection, sql: str) -> Result:
        backend = self._database.backend_on(connection)
        native = self.native = create_cursor(backend)
        with connection.translating_errors(sql, self._params if self._many else [self._params], is_ours=False):
            # The recorder needs what the statement returns, which executemany drops.
            if self._many and sql != self._sql:
                for_each = (run(backend, native, sql, each, many=False).fetchall() for each in self._params)
                return Result([], rows := list(chain.from_iterable(for_each)), len(rows))
            with connection.running_for_orm():
                run(backend, native, sql, self._params, many=self._many)
            rows = native.fetchall() if native.description else []
        return Result([], rows, max(native.rowcount, 0))

    def fetch_pages(self, connection: Connection, read: Statement) -> Iterator[Result]:
        backend = self._database.backend_on(connection)
        native = self.native = create_cursor(backend, "batchwright_django_rows")
        with connection.translating_errors(), closing(native):
            with connection.running_for_orm():
                run(backend, native, read.sql, self._params, many=False)
            size = FIRST_PAGE_ROWS
            while rows := native.fetchmany(size):
                size = next_page_rows(rows, _PAGE_ROWS)
                yield Result([], rows)


def _copied(params: Any) -> Any:
    """Copy a statement's parameters, since a query may be run again after its caller has changed them."""
    return dict(params) if isinstance(params, Mapping) else list(params)


def _with_decimals_as_text(params: Any) -> Any:
    """Copy them as Django's adapter for SQLite would, which Batchwright's own may have replaced in this process."""
    if not isinstance(params, (tuple, list)) and isinstance(params, Mapping):
        return dict(zip(params, _with_decimals_as_text(list(params.values())), strict=True))
    return [str(value) if type(value) is Decimal else value for value in params]
