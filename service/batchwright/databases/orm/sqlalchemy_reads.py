"""A SQLAlchemy connection whose queries are reads of the transaction, like those of `ctx.db.query`.

It holds no connection of its own. So a job can load its instances, call another service with no lock held, and then
write. The transaction repeats the reads at that write, to check that they still give the same rows.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy

from batchwright.databases.dialect import Connection
from batchwright.databases.foreign import run_foreign, spool_pages
from batchwright.databases.orm.sqlalchemy import engine_of, unwatched
from batchwright.databases.pool import Pool
from batchwright.databases.session import Session
from batchwright.databases.sql import Statement, parse
from batchwright.databases.transaction import Transaction
from batchwright.databases.types import Result

_PAGE_ROWS = 5_000

_engines: WeakKeyDictionary[Pool, sqlalchemy.Engine] = WeakKeyDictionary()


def open_reader(transaction: Transaction, name: str, *, is_long: bool = False) -> sqlalchemy.Connection:
    """Return a connection for queries on the named database. With `is_long`, their rows wait on disk."""
    with transaction.using():
        reader = _engine_for(transaction.session(name)).connect()
    driver: Any = reader.connection.dbapi_connection
    driver.transaction, driver.name, driver.is_long = transaction, name, is_long
    return reader


def _engine_for(session: Session) -> sqlalchemy.Engine:
    if session.pool not in _engines:
        # SQLAlchemy's dialect has to learn about the server from a real connection.
        if session.connection:
            real = engine_of(session.connection)
        else:
            with session.borrow() as connection:
                connection.begin_brief_read()
                real = engine_of(connection)
        creator: Any = _Driver
        _engines[session.pool] = sqlalchemy.Engine(sqlalchemy.NullPool(creator), real.dialect, real.url)
    return _engines[session.pool]


class _Driver:
    """As much of a DB-API connection as SQLAlchemy needs for queries."""

    transaction: Transaction
    name: str
    is_long: bool
    closed = broken = False

    def cursor(self, *args: Any, **options: Any) -> "_Cursor":
        return _Cursor(self, args, options)

    def close(self) -> None:
        """Do nothing, since there is no connection to close and no transaction to end."""

    commit = rollback = close


class _Cursor:
    description: Any = None
    rowcount = -1

    def __init__(self, driver: _Driver, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._driver, self._args, self._options = driver, args, options
        self._rows: Iterator[Any] = iter(())

    def execute(self, sql: str, params: Any = ()) -> None:
        transaction = self._driver.transaction

        def whole(connection: Connection, text: str) -> Result:
            engine_of(connection)  # This gives the connection SQLAlchemy's own SQL functions.
            with unwatched(connection), connection.translating_errors(), closing(connection.driver.cursor()) as cursor:
                cursor.execute(text, params)
                self.description = cursor.description
                return Result([], cursor.fetchall() if self.description else [], max(cursor.rowcount, 0))

        def paged(connection: Connection, read: Statement) -> Iterator[Result]:
            engine_of(connection)
            with (
                unwatched(connection),
                connection.translating_errors(),
                closing(connection.driver.cursor(*self._args, **self._options)) as cursor,
            ):
                cursor.execute(read.sql, params)
                self.description = cursor.description
                while rows := cursor.fetchmany(_PAGE_ROWS):
                    yield Result([], rows)

        with transaction.using():
            session = transaction.session(self._driver.name)
            statement = Statement(sql, [], parse(sql, session.dialect.tokenize))
            if self._driver.is_long:
                self._rows = chain.from_iterable(
                    page.rows for page in spool_pages(transaction, session, statement, paged)
                )
            else:
                self._rows = iter(run_foreign(transaction, session, statement, whole).rows)

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())
