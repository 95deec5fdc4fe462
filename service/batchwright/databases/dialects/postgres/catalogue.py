"""What PostgreSQL's catalogue says of a table."""

from batchwright.databases.dialect import Connection
from batchwright.databases.dialects.postgres.loading import WITH_ORIGINALS
from batchwright.databases.types import Column, Origin, Table, UniqueIndex

_TABLES = """
SELECT pg_class.oid, relname, format('%I.%I', nspname, relname), relhassubclass AND relkind <> 'p', relkind = 'v',
    relispartition OR relkind = 'p'
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
"""
_NAMED = """
WHERE relkind IN ('r', 'p', 'v', 'f')
  AND (lower(nspname || '.' || relname) = lower($1) OR lower(relname) = lower($1) AND pg_table_is_visible(pg_class.oid))
ORDER BY $1 IN (relname, nspname || '.' || relname) DESC, relname = lower(relname) DESC
"""
# A cast to a domain would silently truncate text, so each column is reported with its domain's base type.
_COLUMNS = """
WITH RECURSIVE columns AS (
    SELECT attname, attnum, atttypid, attnotnull, attgenerated, attidentity, attcollation FROM pg_attribute
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attname, attnum, typbasetype, attnotnull OR typnotnull, attgenerated, attidentity, attcollation
    FROM columns JOIN pg_type ON pg_type.oid = atttypid WHERE typtype = 'd'
)
SELECT attname, attnum::text, format_type(atttypid, -1), atttypid,
    attnotnull, attgenerated <> '', attidentity = 'a', coalesce(NOT collisdeterministic, false)
FROM columns JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_collation ON pg_collation.oid = attcollation
WHERE typtype <> 'd' ORDER BY columns.attnum
"""
_UNIQUE_INDEXES = """
SELECT indkey::text, indnkeyatts, coalesce(pg_get_expr(indpred, indrelid), '') FROM pg_index
WHERE indrelid = $1 AND indisunique AND indisvalid AND indexprs IS NULL
"""
# A partition's rows are all in the tables above it. A row of those may be in another partition.
_SHARED_COLUMNS = """
SELECT theirs.attrelid::text, theirs.attnum::text, own.attnum::text, is_certain FROM (
    SELECT relid, true FROM pg_partition_tree($1::oid)
    UNION ALL SELECT relid, false FROM pg_partition_ancestors($1::oid)
) AS relatives (relid, is_certain)
JOIN pg_attribute AS theirs ON theirs.attrelid = relid AND relid <> $1::oid
JOIN pg_attribute AS own ON own.attrelid = $1::oid AND own.attname = theirs.attname
WHERE own.attnum > 0 AND NOT own.attisdropped
"""
_BASE_TYPE = """
WITH RECURSIVE types AS (
    SELECT oid, typbasetype FROM pg_type WHERE oid = $1
    UNION ALL
    SELECT base.oid, base.typbasetype FROM types JOIN pg_type AS base ON base.oid = types.typbasetype
)
SELECT oid FROM types WHERE typbasetype = 0
"""
_FIRST_USER_TYPE = 16_384
_TABLE_NAMES = """
SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid) AND relname !~ '^pg_'
"""
_NAMESAKES = """
SELECT count(*) > 1 FROM pg_class WHERE lower(relname) = lower($1) AND relkind IN ('r', 'p', 'v', 'm', 'f')
"""
# These are expressions over pg_proc and pg_constraint. A function with an SQL body has no text in prosrc.
FUNCTION_SOURCE = "CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END"
CASCADES = "confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')"
WRITING_FUNCTIONS = """
SELECT DISTINCT lower(proname) FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
WHERE provolatile = 'v' AND pg_proc.oid >= 16384 AND lanname NOT IN ('c', 'internal')
"""


def describe(connection: Connection, table: str) -> Table | None:
    found = connection.fetch(_TABLES + _NAMED, [table]).rows
    return _described(connection, *found[0]) if found else None


def describe_by_id(connection: Connection, id: str) -> Table:
    return _described(connection, *connection.fetch(f"{_TABLES} WHERE pg_class.oid = $1", [int(id)]).rows[0])


def _described(
    connection: Connection, oid: int, name: str, quoted: str, has_children: bool, is_view: bool, has_relatives: bool
) -> Table:
    columns = [
        Column(column, number, type_name, type_id, type_id in WITH_ORIGINALS, *traits)
        for column, number, type_name, type_id, *traits in connection.fetch(_COLUMNS, [oid]).rows
    ]
    names = {column.id: column.name for column in columns}
    unique = [
        UniqueIndex(frozenset(names[number] for number in numbers.split()[:count]), condition)
        for numbers, count, condition in connection.fetch(_UNIQUE_INDEXES, [oid]).rows
    ]
    shared = {
        (table, column): Origin(str(oid), own, "", is_certain)
        for table, column, own, is_certain in (connection.fetch(_SHARED_COLUMNS, [oid]).rows if has_relatives else ())
    }
    by_name = {column.name: column for column in columns}
    return Table(name, quoted, str(oid), by_name, unique, has_children, is_view, shared)


def view_query(connection: Connection, view: Table) -> str:
    """Return a view's query, in which the server has qualified each name as the present search_path requires."""
    query: str = connection.fetch("SELECT coalesce(pg_get_viewdef($1::text::oid), '')", [view.id]).rows[0][0]
    return query


def has_namesakes(connection: Connection, names: set[str]) -> bool:
    return any(connection.fetch(_NAMESAKES, [name]).rows[0][0] for name in names)


def table_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.fetch(_TABLE_NAMES).rows]


def base_type(connection: Connection, type_id: int) -> int:
    """Return the type that a domain is ultimately based on, or the type itself if it is no domain."""
    return type_id if type_id < _FIRST_USER_TYPE else connection.fetch(_BASE_TYPE, [type_id]).rows[0][0]
