"""Seeing every written row on SQLite, through temporary triggers that log its first values in a temporary table.

They fire for cascades and for other triggers' writes too, and before the user's own. The log follows the transaction's
savepoints. Once committed, the triggers stay on the connection, which no other job is then given.
"""

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter

from batchwright import bounds
from batchwright.databases.dialect import Connection
from batchwright.databases.dialects.sqlite.schema import SqliteSchema
from batchwright.databases.errors import TooManyChanges
from batchwright.databases.mode import TransactionMode
from batchwright.databases.observing.observer import NULL_KEY, Images, Observed, Observer, TouchedRows, Unseen
from batchwright.databases.observing.schema import TrackedTable
from batchwright.databases.sql import Parsed
from batchwright.databases.types import Cells

_PREFIX = "batchwright_changes_"
_START = "batchwright_observed"
_OURS = f"SELECT type, name FROM temp.sqlite_master WHERE name GLOB '{_PREFIX}*' ORDER BY type DESC"
_STATE = f"""
SELECT schema_version, EXISTS (SELECT 1 FROM temp.sqlite_master WHERE name = '{_PREFIX}' || schema_version)
FROM pragma_schema_version
"""
_UNIQUE_COLUMNS = """
SELECT list.name, info.name, coll
FROM pragma_index_list(?, 'main') AS list, pragma_index_xinfo(list.name, 'main') AS info
WHERE list."unique" AND info.key
"""
_DEFERRED_KEYS = """
SELECT DISTINCT name, "table" FROM main.sqlite_master, pragma_foreign_key_list(name, 'main')
WHERE type = 'table' AND (? OR sql LIKE '%DEFERRED%')
"""
# A line of the log has the row's earlier values, unless it was inserted. One that moves has the old key and the new.
_UPDATED, _DELETED, _IN_THE_WAY, _INSERTED, _MOVED = range(5)
_ACTIONS = {_UPDATED: "updated", _DELETED: "deleted", _INSERTED: "inserted"}


class SqliteObserver(Observer):
    """In the log, `shape` is a table's index in the schema's `ordinary_tables`."""

    def __init__(self, connection: Connection, mode: TransactionMode) -> None:
        self._connection, self._mode = connection, mode
        self._changed: set[str] = set()
        self._schema: SqliteSchema | None = None
        self._install()
        if not mode.commits:
            connection.fetch(f"SAVEPOINT {_START}")

    @property
    def schema(self) -> SqliteSchema:
        return self._schema or self._install()

    def is_counted(self, table: TrackedTable) -> bool:
        return not table.obstacle or table.obstacle == "it is a view"

    def obstacle_in(self, statement: Parsed, table: TrackedTable | None) -> str:
        definition = self.schema.definitions.get(table.table.id, "") if table and not table.obstacle else ""
        replaces = "replace" in statement.names or re.search(r"(?i)\bconflict\s+replace\b", definition)
        if table and definition and replaces and any(None in index for index in self._unique_indexes(table)):
            is_function = re.search(r"(?i)\breplace\s*\(", statement.text) and "or" not in statement.names
            return "" if is_function else f"see which rows REPLACE removes from {table.name}"
        return ""

    def will_run(self, statement: Parsed, table: TrackedTable | None) -> None:
        if self._schema is None:
            self._install()

    def rolled_back_to(self, savepoint: int) -> None:
        if not self._mode.is_undoable:  # The tables may have changed since the savepoint.
            self._schema = None

    def observe(self, *, is_at_end: bool) -> Observed:
        if is_at_end:
            self._connection.check_constraints()
        tables, found, unseen = self.schema.ordinary_tables, [], []
        sql = f"SELECT shape, count(*), max(action) FROM {self._log} GROUP BY shape ORDER BY min(rowid)"
        logged = self._connection.fetch(sql).rows
        self._changed.update(tables[shape].table.id for shape, *_ in logged)
        if sum(lines for _, lines, *_ in logged) > bounds.CHANGED_ROWS:
            raise TooManyChanges
        for shape, _, last_action in logged:
            table = tables[shape]
            touched = self._touched(shape, table, has_only_earlier_values=last_action < _INSERTED)
            unseen += [Unseen(table.name, {}, NULL_KEY)] if touched.has_null_key() else []
            after = self.schema.read(table, list(touched.firsts))
            before: list[Cells | None] = [*touched.firsts.values(), *touched.displaced]
            found.append(Images(table, before, after + [None] * len(touched.displaced)))
        return Observed(found, unseen, time.time_ns() // 1000)

    def count(self) -> list[Unseen]:
        tables = self.schema.ordinary_tables
        lines = self._connection.fetch(f"SELECT shape, action, count(*) FROM {self._log} GROUP BY 1, 2").rows
        return [Unseen(tables[shape].name, {_ACTIONS[action]: n}) for shape, action, n in lines if action in _ACTIONS]

    def start_afresh(self) -> None:
        """Take the triggers away, since SQLite refuses to drop a column that a trigger names."""
        for kind, name in self._connection.fetch(_OURS).rows:
            self._connection.fetch(f"DROP {kind} temp.{name}")
        self._schema = None

    def finish(self) -> None:
        if self._connection.is_borrowed:
            self.start_afresh()
        else:
            self._connection.fetch(f"DELETE FROM {self._log}")

    def check_deferred_keys(self) -> None:
        """Raise if the transaction has broken a foreign key. As in a commit, one that was broken before is ignored."""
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

    @property
    def _log(self) -> str:
        return f"{_PREFIX}{self.schema.version}"

    def _touched(self, shape: int, table: TrackedTable, *, has_only_earlier_values: bool) -> TouchedRows[Cells]:
        size, width, touched = len(table.key), len(table.columns), TouchedRows[Cells]()
        rest = f"FROM {self._log} WHERE shape = {shape} ORDER BY rowid"
        if has_only_earlier_values:
            rows = self._connection.fetch(f"SELECT {_places(width)} {rest}").rows
            touched.touch(list(map(itemgetter(slice(size)), rows)), rows)
            return touched
        for line in self._connection.fetch(f"SELECT action, {_places(max(width, 2 * size))} {rest}").rows:
            action, key = line[0], line[1 : size + 1]
            if action == _MOVED:
                touched.move([(key, line[size + 1 : 2 * size + 1])])
            else:
                touched.firsts.setdefault(key, None if action == _INSERTED else line[1 : width + 1])
        return touched

    def _install(self) -> SqliteSchema:
        """Create the log and the triggers, unless the connection has them for the tables as they are now."""
        connection = self._connection
        [(version, is_installed)] = connection.fetch(_STATE).rows
        schema = connection.cache.get("schema") if is_installed or self._mode.is_undoable else None
        if schema is None or schema.version != version:
            connection.forget_tables()
            schema = SqliteSchema(connection, version, takes_nullable_keys=self._mode.is_undoable)
            connection.cache["schema"] = schema
        if not is_installed:
            self.start_afresh()
        self._schema = schema
        if not is_installed:
            width = max((max(len(each.columns), 2 * len(each.key)) for each in schema.ordinary_tables), default=1)
            connection.fetch(f"CREATE TEMP TABLE {self._log} (shape, action, {_places(width)})")
            for shape, table in enumerate(schema.ordinary_tables):
                for number, (event, body) in enumerate(self._triggers(shape, table)):
                    name, on = f"{self._log}_{shape}_{number}", f"main.{connection.dialect.quote(table.name)}"
                    connection.fetch(f"CREATE TEMP TRIGGER {name} {event} ON {on} BEGIN {body} END")
        return self._schema

    def _triggers(self, shape: int, table: TrackedTable) -> Iterator[tuple[str, str]]:
        """Yield the event and the body of each trigger that a table needs."""
        quote = self._connection.dialect.quote
        columns, key = ([quote(column.name) for column in each] for each in (table.columns, table.key))

        def log(action: int, values: list[str], rest: str = "") -> str:
            into = f"{self._log} (shape, action, {_places(len(values))})"
            return f"INSERT INTO {into} SELECT {shape}, {action}, {', '.join(values)} {rest};"

        old, old_key, new_key = [f"OLD.{c}" for c in columns], [f"OLD.{c}" for c in key], [f"NEW.{c}" for c in key]
        has_moved = " OR ".join(f"{a} IS NOT {b} COLLATE BINARY" for a, b in zip(old_key, new_key, strict=True))
        yield "AFTER INSERT", log(_INSERTED, new_key)
        yield "AFTER UPDATE", log(_UPDATED, old) + log(_MOVED, old_key + new_key, f"WHERE {has_moved}")
        yield "AFTER DELETE", log(_DELETED, old)
        # REPLACE fires no trigger for the rows that it removes, so those that may be in its way are logged first.
        indexes = [index for index in self._unique_indexes(table) if None not in index]
        tests = [
            " AND ".join(f"{quote(c or '')} = NEW.{quote(c or '')} COLLATE {quote(n)}" for c, n in i.items())
            for i in indexes
        ]
        has_rowid = not re.search(r"(?i)\bwithout\s+rowid\b", self.schema.definitions[table.table.id])
        tests += ["rowid = NEW.rowid"] if has_rowid else []
        source = f"FROM main.{quote(table.name)} WHERE"
        yield "BEFORE INSERT", "".join(log(_IN_THE_WAY, columns, f"{source} {test}") for test in tests)
        watched = {quote(column) for index in indexes for column in index if column} | set(key)
        is_another = f"NOT ({' AND '.join(f'{c} IS OLD.{c}' for c in key)})"
        others = "".join(log(_IN_THE_WAY, columns, f"{source} {test} AND {is_another}") for test in tests)
        yield f"BEFORE UPDATE OF {', '.join(sorted(watched))}", others

    def _unique_indexes(self, table: TrackedTable) -> list[dict[str | None, str]]:
        """Return each unique index's columns with their collations. An expression has None for a name."""
        indexes: dict[str, dict[str | None, str]] = {}
        for index, column, collation in self._connection.fetch(_UNIQUE_COLUMNS, [table.name]).rows:
            indexes.setdefault(index, {})[column] = collation
        return list(indexes.values())


def _places(count: int) -> str:
    return ", ".join(f"c{place}" for place in range(count))
