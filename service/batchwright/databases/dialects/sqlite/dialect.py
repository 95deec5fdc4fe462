"""SQLite's SQL, its catalogue, and how values are bound there."""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from batchwright.databases.dialect import RECEIPTS, Connection, ConnectionOptions, Dialect
from batchwright.databases.dialects.sqlite import decimals
from batchwright.databases.dialects.sqlite.connection import SqliteConnection
from batchwright.databases.dialects.sqlite.observer import SqliteObserver
from batchwright.databases.dialects.sqlite.schema import SqliteSchema
from batchwright.databases.json_text import to_json_text
from batchwright.databases.mode import TransactionMode
from batchwright.databases.records import RECORD_TYPES
from batchwright.databases.sql import Bind, Parsed, Statement
from batchwright.databases.tokens import Tokenizer
from batchwright.databases.types import Address, Carried, Cells, Column, Table, UniqueIndex, Write
from batchwright.refusal import Invalid
from batchwright_events.values import fields_of

# The values that PostgreSQL takes can be bound here too, in the forms that SQLite's own functions read.
for _kind in (UUID, date, time, datetime):
    sqlite3.register_adapter(_kind, str)
for _container in (dict, list, *RECORD_TYPES):
    sqlite3.register_adapter(_container, partial(to_json_text, only_ascii=True))
sqlite3.register_adapter(Decimal, decimals.as_number_if_exact)

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_UNIQUE_INDEXES = """
SELECT list.name, sql FROM pragma_index_list(?1, ?2) AS list
LEFT JOIN sqlite_master AS master ON list.partial AND master.name = list.name
WHERE list."unique" AND (sql IS NOT NULL OR NOT list.partial)
"""
_VIEW = """
SELECT sql FROM (SELECT * FROM temp.sqlite_master UNION ALL SELECT * FROM main.sqlite_master)
WHERE type = 'view' AND name = ? COLLATE NOCASE
"""


class SqliteDialect(Dialect):
    name = sqlglot_name = "sqlite"
    sqlalchemy_url = "sqlite://"
    tokenize = Tokenizer(r"`[^`]*` | \[[^\]]*\]")
    is_local_file = has_one_writer = True

    def parse_address(self, text: str) -> Address:
        if url := re.fullmatch(r"sqlite(?:\+\w+)?://[^/]*/?([^?]*).*", text, re.IGNORECASE):
            text = unquote(url[1])
        if text in ("", ":memory:"):
            raise Invalid("A SQLite database in memory cannot be shared by workers or survive a crash. Use a file.")
        path = Path(text).expanduser().resolve()
        return Address(self.name, str(path), f"sqlite:///{path}", str(path))

    def connect(self, address: Address, options: ConnectionOptions) -> Connection:
        return SqliteConnection(self, address, options)

    def observer(self, connection: Connection, mode: TransactionMode) -> SqliteObserver:
        return SqliteObserver(connection, mode)

    def schema(self, connection: Connection) -> SqliteSchema:
        return SqliteSchema(connection, 0, takes_nullable_keys=True)  # Only a cached schema needs its version.

    def placeholder(self, number: int) -> str:
        return f"?{number}"

    def bind_value(self, where: Bind, value: Any, statement: Parsed) -> tuple[str, Any]:
        value = value.value if type(value) is Carried else value
        return decimals.for_statement(where, value, statement) if isinstance(value, Decimal) else ("{0}", value)

    def bind_column(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        is_text = decimals.is_text_type(column.type)
        # A Decimal is converted here, since Django replaces the driver's adapter for it.
        convert = str if is_text else decimals.as_number_if_exact
        return [convert(value) if isinstance(value, Decimal) else _as_json_if_nested(value) for value in values]

    def bind_rows(self, write: Write) -> list[Cells]:
        """Return the rows as arguments, skipping the conversion if they hold only types that the driver takes."""
        return write.rows if _PLAIN.issuperset(map(type, chain.from_iterable(write.rows))) else super().bind_rows(write)

    def keys_predicate(
        self, columns: list[str], types: list[str], keys: list[Any], first: int
    ) -> tuple[str, list[Any]]:
        # A plain ? takes the number after the highest so far, and numbered ones take quadratic time to prepare.
        if len(columns) == 1:
            return f"{columns[0]} IN ({', '.join('?' * len(keys))})", keys
        rows = ", ".join([f"({', '.join('?' * len(columns))})"] * len(keys))
        return f"({', '.join(columns)}) IN (SELECT * FROM (VALUES {rows}))", [part for key in keys for part in key]

    def constants(self, now: datetime) -> Mapping[str, str]:
        moment = f"'{now.isoformat(' ', 'seconds')[:19]}'"
        return {
            **dict.fromkeys(("'now'", "current_timestamp", "current_time", "datetime()", "time()"), moment),
            **dict.fromkeys(("unixepoch()", "julianday()", "random(", "randomblob("), str(int(now.timestamp()))),
        }

    def describe(self, connection: Connection, table: str) -> Table | None:
        prefix, _, rest = table.partition(".")
        for schema, name in [(None, table), *([("main", rest)] if prefix.lower() == "main" else [])]:
            sql = 'SELECT name, type, "notnull", hidden, pk FROM pragma_table_xinfo(?, ?)'
            if found := connection.fetch(sql, [name, schema]).rows:
                columns = {"rowid": Column("rowid", "rowid", "INTEGER")} | {
                    each: Column(each, each.lower(), kind.upper(), is_required=required, is_generated=hidden > 1)
                    for each, kind, required, hidden, _ in found
                }
                keys = [frozenset({"rowid"}), frozenset(each for each, *_, place_in_key in found if place_in_key)]
                unique = [*map(UniqueIndex, filter(None, keys)), *self._unique_indexes(connection, name, schema)]
                quoted = f"{schema}.{self.quote(name)}" if schema else self.quote(name)
                is_view = bool(connection.fetch(_VIEW, [name]).rows)
                return Table(name, quoted, name.lower(), columns, unique, is_view=is_view)
        return None

    def _unique_indexes(self, connection: Connection, table: str, schema: str | None) -> Iterator[UniqueIndex]:
        for index, sql in connection.fetch(_UNIQUE_INDEXES, [table, schema]).rows:
            columns = [name for (name,) in connection.fetch("SELECT name FROM pragma_index_info(?)", [index]).rows]
            condition = [token for token in self.tokenize(sql or "") if token.clause == "WHERE"]
            if None not in columns:  # An index on an expression has a column with no name, and is left out.
                yield UniqueIndex(frozenset(columns), sql[condition[1].start : condition[-1].end] if sql else "")

    def table_names(self, connection: Connection) -> list[str]:
        return [name for (name,) in connection.fetch("SELECT name FROM sqlite_master WHERE type = 'table'").rows]

    def view_query(self, connection: Connection, view: Table) -> str:
        for (sql,) in connection.fetch(_VIEW, [view.name]).rows:
            return str(sql[next(token.end for token in self.tokenize(sql) if token.word == "AS" and not token.depth) :])
        return ""

    def key_types(self, connection: Connection, statement: Statement) -> list[str]:
        return []

    def is_full_scan(self, connection: Connection, statement: Statement) -> bool:
        plan = connection.fetch(f"EXPLAIN QUERY PLAN {statement.sql}", statement.args).rows
        return any(parent == 0 and detail.startswith("SCAN") for _, parent, _, detail in plan)

    def receipt_tables(self, connection: Connection, *, create: bool) -> list[str]:
        if create:
            connection.fetch(self.receipts_definition(f"main.{RECEIPTS}"))
        return [f"main.{RECEIPTS}"] if create or connection.table(RECEIPTS) else []

    def receipts_definition(self, table: str) -> str:
        return (
            f"CREATE TABLE IF NOT EXISTS {table} (attempt TEXT NOT NULL, part BIGINT NOT NULL, job TEXT NOT NULL, "
            "position BIGINT NOT NULL, report BLOB, PRIMARY KEY (attempt, part)) WITHOUT ROWID"
        )


def _as_json_if_nested(value: Any) -> Any:
    return value if fields_of(value) is None else to_json_text(value, only_ascii=True)


DIALECT = SqliteDialect()
