"""A test's own SQLite connection, on which each transaction of a job is a savepoint."""

import sqlite3
from collections.abc import Sequence
from typing import Any, Self

from batchwright.databases.dialect import ConnectionOptions, Dialect
from batchwright.databases.dialects.sqlite.connection import SqliteConnection
from batchwright.databases.dialects.sqlite.converters import without_converters
from batchwright.databases.driver_guard import Guarded
from batchwright.databases.types import Address, ReceiptRow

_SAVEPOINT = "batchwright_transaction"


class _Cursor(sqlite3.Cursor):
    driver: "_Driver"

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        with self.driver.watcher.statement(sql, self), without_converters():
            return super().execute(sql, parameters)

    def executemany(self, sql: str, rows: Any, /) -> Self:
        with self.driver.watcher.statement(sql, self):
            return super().executemany(sql, rows)


class _Driver(Guarded):
    """Guards a connection that was not made from our own class."""

    def __init__(self, lent: sqlite3.Connection) -> None:
        self._lent = lent

    def cursor(self, factory: Any = _Cursor) -> Any:
        cursor = self._lent.cursor(factory)
        cursor.driver = self
        return cursor

    def execute(self, *args: Any) -> Any:
        return self.cursor().execute(*args)

    def executemany(self, *args: Any) -> Any:
        return self.cursor().executemany(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lent, name)


class BorrowedConnection(SqliteConnection):
    """No receipt is kept, since a job in a test cannot outlive its process."""

    is_borrowed = True

    def __init__(
        self, dialect: Dialect, address: Address, options: ConnectionOptions, lent: sqlite3.Connection
    ) -> None:
        self._lent, self._has_savepoint = lent, False
        super().__init__(dialect, address, options)

    def _connect(self, options: ConnectionOptions) -> None:
        self._driver = _Driver(self._lent)  # type: ignore[assignment]
        if set_up := options.orm_set_up(self.address):
            set_up(self)

    def begin(self, *, write: bool, wait: bool = True) -> None:
        self.fetch(f"SAVEPOINT {_SAVEPOINT}")
        self._has_savepoint, self._changes_at_begin = True, self._lent.total_changes

    def commit(self, receipt: ReceiptRow | None = None) -> None:
        # Releasing a savepoint does not check deferred foreign keys, as a commit would.
        if self.fetch("PRAGMA foreign_keys").rows == [(1,)] and self.fetch("PRAGMA foreign_key_check").rows:
            raise sqlite3.IntegrityError("FOREIGN KEY constraint failed")
        self.fetch(f"RELEASE {_SAVEPOINT}")
        self._has_savepoint = False

    def rollback(self) -> None:
        if self._has_savepoint and self._lent.in_transaction:
            self.fetch(f"ROLLBACK TO {_SAVEPOINT}")
            self.fetch(f"RELEASE {_SAVEPOINT}")
        self._has_savepoint = False

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]], marks: list[str] | None = None) -> int:
        with self.translating_errors():
            return max(sqlite3.Cursor(self._lent).executemany(sql, rows).rowcount, 0)

    def ping(self) -> None:
        self.fetch("PRAGMA schema_version")

    def close(self) -> None:
        self._lent.set_authorizer(None)
        self._lock.close()

    def _execute(self, sql: str, args: Sequence[Any] = ()) -> sqlite3.Cursor:
        with without_converters():
            return sqlite3.Cursor(self._lent).execute(sql, args)
