"""PostgreSQL's tables, as recording and undoing changes need them, and their rows as they are and as they were.

A cursor keeps the view of the data that it had when it was declared, even of rows that its own transaction has since
changed. `query_to_xml` runs any query within that view. So a cursor that calls it once for each FETCH reads the rows as
they were, on the same connection and with the same rights.
"""

import re
from typing import Any
from xml.sax.saxutils import unescape

import msgspec
from psycopg.postgres import types
from psycopg.sql import quote

from batchwright import bounds
from batchwright.databases.dialects.postgres import catalogue
from batchwright.databases.dialects.postgres.connection import PostgresConnection
from batchwright.databases.errors import TooManyChanges
from batchwright.databases.observing.observer import Images
from batchwright.databases.observing.schema import KEYS_AT_ONCE, ForeignKey, Schema, TrackedTable
from batchwright.databases.observing.triggers import Assignment, Trigger, read_trigger
from batchwright.databases.types import Cells, Column

# The planner must not see the number of turns, or it would spend 30 ms on compiling the query.
DECLARE_PAST = (
    "DECLARE {} NO SCROLL CURSOR FOR SELECT query_to_xml(current_setting('batchwright.query'), false, true, '')::text "
    "FROM (SELECT generate_series(1, (SELECT 2000000000))) AS turns"
)
_ROOT = "coalesce(pg_partition_root({0})::oid, {0})::text"
_NAMES = """
(SELECT json_agg(attname ORDER BY place)::text FROM unnest({1}) WITH ORDINALITY AS listed (number, place)
JOIN pg_attribute ON attrelid = {0} AND attnum = number)
"""
_FOREIGN_KEYS = f"""
SELECT DISTINCT {_ROOT.format("conrelid")}, {_NAMES.format("conrelid", "conkey")}, {_ROOT.format("confrelid")},
    {_NAMES.format("confrelid", "confkey")}, {catalogue.CASCADES}, condeferrable
FROM pg_constraint WHERE contype = 'f'
"""
_TRIGGERS = f"""
SELECT DISTINCT root.oid::text, root.relname, prosrc, lanname IN ('c', 'internal'), tgargs, tgtype & 16 > 0
FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid JOIN pg_language ON pg_language.oid = prolang
JOIN pg_class AS root ON root.oid::text = {_ROOT.format("tgrelid")} WHERE NOT tgisinternal AND tgenabled <> 'D'
"""
_SOURCES = f"""
SELECT {catalogue.FUNCTION_SOURCE} FROM pg_proc
WHERE lower(proname) = $1 AND provolatile = 'v' AND prorettype <> 'trigger'::regtype
"""
_CALL = re.compile(r'(\w+)"?\s*\(')
_TABLE = f"""
SELECT pg_class.oid::text, nspname, relname, relpersistence = 't',
    (SELECT {_NAMES.format("indrelid", "(indkey::int2[])[:indnkeyatts - 1]")} FROM pg_index
    WHERE indrelid = pg_class.oid AND indisprimary),
    CASE WHEN relkind = 'v' THEN 'it is a view' WHEN relkind = 'f' THEN 'it is a foreign table'
        WHEN relhassubclass AND relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid)
            THEN 'other tables inherit from it, so its key is not unique'
        WHEN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = pg_class.oid) THEN 'it has a rule'
        WHEN NOT (has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT'))
            THEN 'this role may not read it'
        WHEN row_security_active(pg_class.oid) THEN 'row security may hide some of its rows from this role'
        WHEN NOT current_setting('track_counts')::bool THEN 'the server has track_counts off' ELSE '' END
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE pg_class.oid = {_ROOT.format("$1::text::oid")}::oid
"""
_WIDTHS = f"SELECT oid::text, relnatts FROM pg_class WHERE oid >= 16384 AND {_ROOT.format('oid')} = $1"
_PLACE = [Column("tableoid", "tableoid", "oid"), Column("ctid", "ctid", "tid")]
_INTEGERS = ("smallint", "integer", "bigint")
_SCALAR_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float4", "float8"), "float"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    **dict.fromkeys(("timestamp", "timestamptz"), "time"),
    **{"bool": "boolean", "bytea": "bytes"},
    **dict.fromkeys(("text", "varchar", "bpchar", "numeric", "uuid", "date"), ""),
}
_KINDS = {
    **{types[name].oid: kind for name, kind in _SCALAR_KINDS.items()},
    **{types[name].array_oid: f"{kind}[]" for name, kind in _SCALAR_KINDS.items()},
}


class PostgresSchema(Schema):
    def __init__(self, connection: PostgresConnection, *, takes_nullable_keys: bool) -> None:
        super().__init__(takes_nullable_keys=takes_nullable_keys)
        self._connection = connection
        self.widths: dict[str, int] = {}  # A table or partition with more columns than this has changed.
        self.foreign_keys = [
            ForeignKey(child, _listed(columns), parent, _listed(targets), cascades, is_deferred)
            for child, columns, parent, targets, cascades, is_deferred in connection.fetch(_FOREIGN_KEYS).rows
        ]
        self.writing_functions = {name for (name,) in connection.fetch(catalogue.WRITING_FUNCTIONS).rows}
        self._sources: dict[str, list[str]] = {}
        # A function that a trigger calls may write for it, and is read as one more trigger on the same table.
        self.triggers = [
            _trigger(table_id, table, text, *traits)
            for table_id, table, source, *traits in connection.fetch(_TRIGGERS).rows
            for text in self._with_called(source)
        ]

    def _with_called(self, source: str) -> list[str]:
        """Return a function's source, and that of each function that may write which it calls, at any depth."""
        texts = [source]
        for text in texts:  # The list grows meanwhile.
            for name in sorted(self.writing_functions.intersection(_CALL.findall(text.lower()))):
                if name not in self._sources:
                    self._sources[name] = [each for (each,) in self._connection.fetch(_SOURCES, [name]).rows]
                texts += [each for each in self._sources[name] if each not in texts]
        return texts

    def kind_of(self, column: Column) -> str:
        return _KINDS.get(column.type_id, "")

    def _track(self, table_id: str) -> TrackedTable:
        [(id, schema, name, is_temporary, primary_key, obstacle)] = self._connection.fetch(_TABLE, [table_id]).rows
        table, reference = catalogue.describe_by_id(self._connection, id), f"{schema}.{name}"
        self.widths |= self._connection.fetch(_WIDTHS, [id]).rows
        key = self._choose_key(table, _listed(primary_key or "[]"))
        columns = [*(key or _PLACE), *(column for column in table.columns.values() if column not in key)]
        shown = name if schema in self._connection.usual_schemas else reference
        return TrackedTable(table, shown, reference, key or _PLACE, columns, bool(key), obstacle, is_temporary)

    def read_twice(self, table: TrackedTable, keys: list[Cells], past: str) -> Images:
        """Return the rows with these keys as they were and as they are, in one trip if they are few."""
        if len(keys) > KEYS_AT_ONCE:
            return Images(table, self.read(table, keys, past=past), self.read(table, keys))
        size = len(table.key)
        query = self._query(table, table.key, keys if size > 1 else [key for (key,) in keys], table.columns)
        results = self._connection.fetch_each(f"{self._in_past(query, past)}; {query}")
        texts = [_from_xml(results[0].rows[0][0]), results[1].rows[0][0]]
        if max(map(len, texts)) > bounds.CHANGED_BYTES:
            raise TooManyChanges
        found = ({row[:size]: row for row in _rows(text)} for text in texts)
        return Images(table, *(list(map(each.get, keys)) for each in found))

    def _select(
        self, table: TrackedTable, by: list[Column], keys: list[Any], columns: list[Column], **options: Any
    ) -> tuple[list[Cells], int]:
        """With the option `past`, read through the cursor of that name."""
        query, past = self._query(table, by, keys, columns), options.get("past")
        query += f" AND {condition}" if (condition := options.get("condition")) else ""
        [(text,)] = self._connection.fetch_each(self._in_past(query, past) if past else query)[0].rows
        return _rows(_from_xml(text) if past else text), len(text)

    def _query(self, table: TrackedTable, by: list[Column], keys: list[Any], columns: list[Column]) -> str:
        """Return the query, with no parameters, for a JSON array that has an array of values for each column."""
        dialect, driver = self._connection.dialect, self._connection.driver
        test, args = dialect.keys_predicate(
            [dialect.quote(column.name) for column in by], [column.type for column in by], keys, 1
        )
        test = re.sub(r"\$(\d+)::", lambda match: f"{quote(args[int(match[1]) - 1], driver)}::", test)
        lists = ", ".join(f"json_agg({exact(column, dialect.quote(column.name))})" for column in columns)
        return f"SELECT array_to_json(ARRAY[{lists}])::text AS x FROM {table.table.quoted} WHERE {test}"

    def _in_past(self, query: str, cursor: str) -> str:
        return f"SET LOCAL batchwright.query = {quote(query, self._connection.driver)}; FETCH 1 FROM {cursor}"


def _from_xml(xml: str) -> str:
    return unescape(xml[xml.index("<x>") + 3 : xml.rindex("</x>")])


def _rows(text: str) -> list[Cells]:
    values = msgspec.json.decode(text)
    return list(zip(*values, strict=True)) if values[0] else []


def exact(column: Column, name: str) -> str:
    """Return the SQL for a column's value as it is recorded, which does not depend on the session's time zone."""
    if column.type == "timestamp with time zone":
        in_utc = f"({name} AT TIME ZONE 'UTC')::text || '+00'"
        return f"CASE WHEN {name} BETWEEN '0001-01-02' AND '9999-12-30' THEN {in_utc} ELSE {name}::text END"
    return name if column.type in _INTEGERS else f"{name}::text"


def _listed(names: str) -> tuple[str, ...]:
    return tuple(msgspec.json.decode(names))


def _trigger(
    table_id: str, table: str, source: str, is_compiled: bool, arguments: bytes, is_on_update: bool
) -> Trigger:
    if not is_compiled:
        return read_trigger(table_id, table, source, is_on_update=is_on_update)
    # Functions such as tsvector_update_trigger and moddatetime set the column that their first argument names.
    column = arguments.partition(b"\0")[0].decode(errors="replace").lower()
    return Trigger(table_id, [Assignment(table.lower(), column, overrides=is_on_update)], frozenset(), may_write=False)
