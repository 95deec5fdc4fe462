"""Seeing every changed row on SQLite, through temporary triggers that write to a temporary table.

They fire for cascades and for other triggers' writes too. They are created within the transaction, so the log follows
its savepoints, and its rollback removes them all.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from batchwright.databases.dialect import RECEIPTS, Connection
from batchwright.databases.observer import Coverage, Observer, RowChange
from batchwright.databases.types import Cells, Table

_LOG = "batchwright_changes"
_START = "batchwright_observed"
_PAGE_ROWS = 500
_MOST_COLUMNS = 1_990  # The log needs a few columns of its own, and SQLite allows 2,000.
_TABLES = f"""
SELECT name, sql LIKE 'CREATE VIRTUAL%' FROM main.sqlite_master
WHERE type = 'table' AND substr(name, 1, 7) <> 'sqlite_' AND name <> '{RECEIPTS}'
"""
_COLUMNS = "SELECT name, pk FROM pragma_table_xinfo(?, 'main')"
_TRIGGERS = f"SELECT name FROM temp.sqlite_master WHERE type = 'trigger' AND name GLOB '{_LOG}_*'"
_DEFERRED_KEYS = """
SELECT DISTINCT name, "table" FROM main.sqlite_master, pragma_foreign_key_list(name, 'main')
WHERE type = 'table' AND (? OR sql LIKE '%DEFERRED%')
"""
# Each image of a row is one line of the log, so an update takes two.
_IMAGES = {"INSERT": [("inserted", "NEW")], "UPDATE": [("old", "OLD"), ("new", "NEW")], "DELETE": [("deleted", "OLD")]}


class _Shape(NamedTuple):
    """A table's columns at the time when its triggers were created."""

    table: str
    columns: tuple[str, ...]
    key: tuple[str, ...]  # A table with no primary key is logged with its rowid, after its columns.


class SqliteObserver(Observer):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._shapes: dict[_Shape, int] = {}
        self._changed: set[str] = set()
        # Adding a column later is slow, since SQLite then parses every trigger again.
        width = max((len(shape.columns) + 1 for shape in self._current_shapes()), default=1)
        connection.fetch(f"CREATE TEMP TABLE {_LOG} (shape, image, {', '.join(f'c{n}' for n in range(width))})")
        self._create_triggers()
        connection.fetch(f"SAVEPOINT {_START}")

    def coverage(self, table: Table) -> tuple[str, Coverage]:
        name = next((shape.table for shape in self._shapes if shape.table.lower() == table.id), None)
        return (name, Coverage.ROWS) if name else (table.name, Coverage.NOTHING)

    def logged_rows(self) -> Iterator[RowChange]:
        shapes, last, old = list(self._shapes), 0, None
        sql = f"SELECT rowid, * FROM temp.{_LOG} WHERE rowid > ? ORDER BY rowid LIMIT {_PAGE_ROWS}"
        while page := self._connection.fetch(sql, [last]).rows:
            last = page[-1][0]
            for _, number, image, *cells in page:
                table, columns, key_columns = shapes[number]
                self._changed.add(table.lower())
                row = dict(zip(columns, cells, strict=False))
                if image == "old":
                    old = row
                    continue
                before, after = (old, row) if image == "new" else (row, None) if image == "deleted" else (None, row)
                key = {name: (before or row)[name] for name in key_columns} or {"rowid": cells[len(columns)]}
                yield RowChange(table, key, before, after)

    @contextmanager
    def changing_schema(self) -> Iterator[None]:
        """Take the triggers away for the statement, since SQLite refuses to drop a column that a trigger names."""
        for (name,) in self._connection.fetch(_TRIGGERS).rows:
            self._connection.fetch(f"DROP TRIGGER temp.{name}")
        try:
            yield
        finally:
            if self._connection.is_in_transaction:
                self._create_triggers()

    def check_deferred_keys(self) -> None:
        """Raise if the transaction has broken a foreign key. As in a commit, one that was broken before is let be."""
        fetch = self._connection.fetch
        if fetch("PRAGMA foreign_keys").rows != [(1,)]:
            return
        [(are_all_deferred,)] = fetch("PRAGMA defer_foreign_keys").rows
        keys = fetch(_DEFERRED_KEYS, [are_all_deferred]).rows
        children = {child for child, parent in keys if self._changed & {child.lower(), parent.lower()}}
        if broken := self._broken_keys(children):
            self._connection.roll_back_to(_START)
            if broken - self._broken_keys(children):
                raise sqlite3.IntegrityError("FOREIGN KEY constraint failed")

    def _broken_keys(self, tables: set[str]) -> Counter[Cells]:
        broken: Counter[Cells] = Counter()
        for table in tables:
            # The check raises for a table that did not exist yet, and for a key that names no unique index.
            with suppress(sqlite3.OperationalError):
                broken.update(self._connection.fetch("SELECT * FROM pragma_foreign_key_check(?, 'main')", [table]).rows)
        return broken

    def _create_triggers(self) -> None:
        fetch, quote = self._connection.fetch, self._connection.dialect.quote
        width = len(fetch(f"SELECT * FROM temp.{_LOG} LIMIT 0").columns) - 2
        for shape in self._current_shapes():
            number = self._shapes.setdefault(shape, len(self._shapes))
            columns = [*map(quote, shape.columns), *(() if shape.key else ("rowid",))]
            while width < len(columns):
                fetch(f"ALTER TABLE temp.{_LOG} ADD COLUMN c{width}")
                width += 1
            places = ", ".join(f"c{place}" for place in range(len(columns)))
            for event, images in _IMAGES.items():
                lines = ", ".join(
                    f"({number}, '{image}', {', '.join(f'{row}.{column}' for column in columns)})"
                    for image, row in images
                )
                fetch(
                    f"CREATE TEMP TRIGGER {_LOG}_{number}_{event} AFTER {event} ON main.{quote(shape.table)} "
                    f"BEGIN INSERT INTO {_LOG} (shape, image, {places}) VALUES {lines}; END"
                )

    def _current_shapes(self) -> Iterator[_Shape]:
        """Yield the ordinary tables. A virtual one can have no trigger, and the tables behind it are its own affair."""
        fetch = self._connection.fetch
        tables = fetch(_TABLES).rows
        left_out = {name for name, is_virtual in tables if is_virtual}
        if left_out and sqlite3.sqlite_version_info >= (3, 37):
            left_out.update(name for (name,) in fetch("SELECT name FROM pragma_table_list WHERE type = 'shadow'").rows)
        for table, _ in tables:
            if table not in left_out and len(columns := fetch(_COLUMNS, [table]).rows) <= _MOST_COLUMNS:
                yield _Shape(table, tuple(name for name, _ in columns), tuple(name for name, key in columns if key))
