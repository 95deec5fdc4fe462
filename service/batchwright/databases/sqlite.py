"""A user's SQLite file. We never create it, and leave its journal mode alone."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from batchwright.authoring.errors import UsageError
from batchwright.databases.address import Address
from batchwright.databases.connection import PAGE_ROWS, Connection, Guarded, Patience, Result, Table
from batchwright.databases.sql import Statement, quote
from batchwright.databases.troubles import Blocked, Fatal, InDoubt, Outage, Trouble
from batchwright.databases.turn import Turn

if TYPE_CHECKING:
    import sqlalchemy

_OUTAGES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB)

# The values that PostgreSQL takes can be bound here too, as the text that SQLite's own functions read.
for _kind in (Decimal, UUID, date, time, datetime):
    sqlite3.register_adapter(_kind, str)
sqlite3.register_adapter(dict, json.dumps)


class _Raw(Guarded, sqlite3.Connection):
    pass


class SqliteConnection(Connection):
    raw: _Raw
    DRIVER_ERROR = sqlite3.Error
    ALCHEMY_URL = "sqlite://"

    def __init__(self, address: Address, patience: Patience, turn: Turn) -> None:
        super().__init__(address, patience)
        self._turn, self._has_turn, self._changes = turn, False, 0
        self._is_guarded = False
        path = Path(address.target)
        if not path.is_file():
            raise Outage(f"The SQLite database {path} does not exist.")
        with self.troubles():
            uri = f"{path.as_uri()}?mode=rw"
            self.raw = _Raw(uri, uri=True, timeout=0.1, isolation_level=None, check_same_thread=False)
            self.raw.execute("PRAGMA foreign_keys = ON")

    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result:
        with self.troubles():
            cursor = self._execute(sql, args)
            rows = cursor.fetchall()
            return Result([column[0] for column in cursor.description or ()], rows, max(cursor.rowcount, 0))

    def pages(self, statement: Statement) -> Iterator[Result]:
        with self.troubles():
            cursor = self._execute(statement.sql, statement.args)
            try:
                columns = [column[0] for column in cursor.description]
                while len(rows := cursor.fetchmany(PAGE_ROWS)) == PAGE_ROWS:
                    yield Result(columns, rows)
                yield Result(columns, rows)
            finally:
                cursor.close()

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        with self.troubles():
            self.raw.execute("SAVEPOINT batchwright_rows")  # all rows or none, even if job code catches the error
            try:
                changed = self.raw.executemany(sql, rows).rowcount
            except BaseException:
                if self.raw.in_transaction:
                    self.raw.execute("ROLLBACK TO batchwright_rows")
                raise
            self.raw.execute("RELEASE batchwright_rows")
            return max(changed, 0)

    def begin(self, *, write: bool, wait: bool = True) -> None:
        # A long read takes a turn too: without WAL, it would make every writer poll until it ends.
        self._turn.take(self.patience, wait=wait)
        self._has_turn, self._changes = True, self.raw.total_changes
        self.fetch("BEGIN IMMEDIATE" if write else "BEGIN")

    def commit(self) -> None:
        self._allow_ending()
        try:
            self.fetch("COMMIT")
        except Outage as outage:
            raise InDoubt(str(outage)) from None
        self._end_turn()

    def rollback(self) -> None:
        self._allow_ending()
        try:
            if self.raw.in_transaction:
                self.raw.execute("ROLLBACK")
        finally:
            self._end_turn()

    def alchemy(self, on_statement: Callable[[str, int], None]) -> "sqlalchemy.Connection":
        connection = super().alchemy(on_statement)
        if not self._is_guarded:  # the driver has ways to commit, such as executescript, that `Guarded` cannot see
            self._is_guarded = True
            self.raw.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_TRANSACTION))
        return connection

    def _allow_ending(self) -> None:
        if self._is_guarded:
            self._is_guarded = False
            self.raw.set_authorizer(None)

    def ping(self) -> None:
        with suppress(Blocked), self.troubles():
            self.raw.execute("PRAGMA schema_version").fetchall()

    def check_usable(self) -> None:
        if not self.raw.in_transaction:
            raise UsageError(
                "SQLite rolled the transaction back after an error that job code caught. Let it propagate."
            )

    def has_written(self) -> bool:
        return self.raw.total_changes != self._changes

    def describe(self, table: str) -> Table | list[str]:
        columns = self.fetch("SELECT name, type, hidden FROM pragma_table_xinfo(?)", [table]).rows
        if not columns:
            return [name for (name,) in self.fetch("SELECT name FROM sqlite_master WHERE type = 'table'").rows]
        generated = frozenset(name for name, _, hidden in columns if hidden > 1)
        types = {"rowid": "INTEGER"} | {name: kind.upper() for name, kind, _ in columns}
        return Table(quote(table), types, generated)

    def key_types(self, statement: Statement) -> list[str]:
        return []

    def among(self, columns: list[str], types: list[str], keys: list[Any], first: int) -> tuple[str, list[Any]]:
        # A plain ? takes the number after the highest so far, and numbered ones take quadratic time to prepare.
        if len(columns) == 1:
            return f"{columns[0]} IN ({', '.join('?' * len(keys))})", keys
        rows = ", ".join([f"({', '.join('?' * len(columns))})"] * len(keys))
        return f"({', '.join(columns)}) IN (SELECT * FROM (VALUES {rows}))", [part for key in keys for part in key]

    def scans(self, statement: Statement) -> bool:
        plan = self.fetch(f"EXPLAIN QUERY PLAN {statement.sql}", statement.args).rows
        return any(parent == 0 and detail.startswith("SCAN") for _, parent, _, detail in plan)

    def translate(self, error: Exception) -> Trouble | None:
        code = _code(error)
        if code == sqlite3.SQLITE_BUSY:
            return Blocked()
        if code == sqlite3.SQLITE_READONLY:
            return Fatal(f"The SQLite database {self.address.target} cannot be written: {error}.")
        if code in _OUTAGES:
            return Outage(f"The SQLite database {self.address.target} cannot be used: {error}.")
        return None

    def _execute(self, sql: str, args: Sequence[Any]) -> sqlite3.Cursor:
        while True:
            try:
                return self.raw.execute(sql, args)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or self.patience.stop_requested():
                    raise
                self.patience.progress()  # another program has the lock, which is no record's fault

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._turn.end()


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
