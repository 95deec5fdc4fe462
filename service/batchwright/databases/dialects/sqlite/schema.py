"""SQLite's tables, as recording and undoing changes need them."""

import re
import sqlite3
from functools import cached_property
from itertools import groupby
from typing import Any

from batchwright.databases.dialect import RECEIPTS, Connection, size_of
from batchwright.databases.observing.schema import ForeignKey, Schema, TrackedTable
from batchwright.databases.observing.triggers import Trigger, read_trigger
from batchwright.databases.types import Cells, Column, Table

_MOST_COLUMNS = 990  # The observer's log takes a row and a new key side by side, and SQLite allows 2,000 columns.
_OBJECTS = f"""
SELECT type, name, tbl_name, coalesce(sql, '') FROM main.sqlite_master
WHERE type <> 'index' AND substr(name, 1, 7) <> 'sqlite_' AND name <> '{RECEIPTS}'
"""
_FOREIGN_KEYS = """
SELECT lower(name), id, "table", "from", "to", on_update NOT IN ('NO ACTION', 'RESTRICT')
    OR on_delete NOT IN ('NO ACTION', 'RESTRICT'), sql LIKE '%DEFERRED%'
FROM main.sqlite_master, pragma_foreign_key_list(name, 'main') WHERE type = 'table' ORDER BY 1, 2, seq
"""
_PRIMARY_KEY = "SELECT name FROM pragma_table_xinfo(?, 'main') WHERE pk ORDER BY pk"
_IS_TEMPORARY = "SELECT 1 FROM temp.sqlite_master WHERE name = ? COLLATE NOCASE"


class SqliteSchema(Schema):
    def __init__(self, connection: Connection, version: int, *, takes_nullable_keys: bool) -> None:
        super().__init__(takes_nullable_keys=takes_nullable_keys)
        self._connection, self.version = connection, version
        objects = connection.fetch(_OBJECTS).rows
        self._names = {name.lower(): name for kind, name, *_ in objects if kind != "trigger"}
        self.definitions = {name.lower(): sql for kind, name, _, sql in objects if kind == "table"}
        self.triggers = [_trigger(table, sql) for kind, _, table, sql in objects if kind == "trigger"]
        self.foreign_keys = []
        for (child, _), group in groupby(connection.fetch(_FOREIGN_KEYS).rows, lambda row: row[:2]):
            _, _, (parent, *_), columns, targets, (cascades, *_), (is_deferred, *_) = zip(*group, strict=True)
            targets = self._primary_key(parent) if None in targets else targets
            if parent.lower() in self.definitions and len(targets) == len(columns):
                self.foreign_keys.append(ForeignKey(child, columns, parent.lower(), targets, cascades, is_deferred))

    @cached_property
    def ordinary_tables(self) -> list[TrackedTable]:
        return [table for id in self.definitions if not (table := self.tracked(id)).obstacle and not table.is_temporary]

    def kind_of(self, column: Column) -> str:
        return ""

    def _track(self, table_id: str) -> TrackedTable:
        name = self._names.get(table_id, table_id)
        is_temporary = bool(self._connection.fetch(_IS_TEMPORARY, [name]).rows)
        # A virtual table cannot be described unless its module is loaded.
        table = None if self._is_virtual(table_id) else self._connection.table(name)
        if table is None or is_temporary or (obstacle := self._obstacle(table)):
            table = table or Table(name, self._connection.dialect.quote(name), table_id, {}, [])
            obstacle = self._obstacle(table)
            return TrackedTable(table, name, name, [], [], False, obstacle, is_temporary)
        key = self._choose_key(table, self._primary_key(name))
        declared = {each for (each,) in self._connection.fetch("SELECT name FROM pragma_table_xinfo(?)", [name]).rows}
        first = key or [table.columns["rowid"]]
        others = [column for column in table.columns.values() if column.name in declared and column not in first]
        return TrackedTable(table, name, name, first, [*first, *others], bool(key))

    def _obstacle(self, table: Table) -> str:
        if table.id not in self.definitions:
            return "it is a view" if table.id in self._names else "it is not in the main database"
        if self._is_virtual(table.id) or table.id in self._shadow_tables:
            return "it is a virtual table"
        return f"it has more than {_MOST_COLUMNS} columns" if len(table.columns) > _MOST_COLUMNS else ""

    def _is_virtual(self, table_id: str) -> bool:
        return str(self.definitions.get(table_id)).upper().startswith("CREATE VIRTUAL")

    @cached_property
    def _shadow_tables(self) -> set[str]:
        """The tables in which virtual ones keep their data."""
        if sqlite3.sqlite_version_info < (3, 37) or not any(map(self._is_virtual, self.definitions)):
            return set()
        rows = self._connection.fetch("SELECT lower(name) FROM pragma_table_list WHERE type = 'shadow'").rows
        return {name for (name,) in rows}

    def _primary_key(self, table: str) -> tuple[str, ...]:
        return tuple(name for (name,) in self._connection.fetch(_PRIMARY_KEY, [table]).rows)

    def _select(
        self, table: TrackedTable, by: list[Column], keys: list[Any], columns: list[Column], **options: Any
    ) -> tuple[list[Cells], int]:
        dialect = self._connection.dialect
        test, args = dialect.keys_predicate([dialect.quote(column.name) for column in by], [], keys, 1)
        test += f" AND {condition}" if (condition := options.get("condition")) else ""
        selected = ", ".join(dialect.quote(column.name) for column in columns)
        rows = self._connection.fetch(f"SELECT {selected} FROM {table.table.quoted} WHERE {test}", args).rows
        return rows, size_of(rows, sample=16)


def _trigger(table: str, sql: str) -> Trigger:
    event = re.search(r"(?i)\b(insert|update|delete)\b", sql)
    return read_trigger(table.lower(), table, sql, is_on_update=bool(event and event[1].lower() == "update"))
