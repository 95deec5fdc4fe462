"""Seeing a transaction's changes on PostgreSQL, where a trigger of ours would lock other programs out of the table.

The server counts the rows that are written to each table, by cascades, triggers and functions too. For the values, the
condition of an UPDATE or DELETE is first run as a query. The job's own statement is never rewritten.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from batchwright import bounds
from batchwright.databases.dialect import RECEIPTS, Connection
from batchwright.databases.errors import Interruption
from batchwright.databases.observer import Coverage, Observer, Probe, RowChange, Tally
from batchwright.databases.sql import Parsed
from batchwright.databases.targets import Target, target_of
from batchwright.databases.types import Cells, Table

_MOST_ROWS = 10_000  # A statement's further rows are only counted.
_MOST_BYTES_SCANNED = 64 * bounds.MB
# A partition is reported as the table that it is part of.
_ROOT = """
JOIN pg_class AS root ON root.oid = coalesce(pg_partition_root(own.oid), own.oid)
"""
_NAME = """
CASE WHEN pg_table_is_visible(root.oid) THEN root.relname::text
ELSE root.relnamespace::regnamespace::text || '.' || root.relname END
"""
_TALLIES = f"""
SELECT own.oid::text, {_NAME}, inserted, updated, deleted FROM (
    SELECT oid, pg_stat_get_xact_tuples_inserted(oid) AS inserted, pg_stat_get_xact_tuples_updated(oid) AS updated,
        pg_stat_get_xact_tuples_deleted(oid) AS deleted
    FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384 AND relname <> '{RECEIPTS}'
) AS own {_ROOT} WHERE inserted + updated + deleted > 0
"""
_COVERAGE = f"""
SELECT {_NAME}, own.relkind <> 'f' AND current_setting('track_counts')::bool
FROM pg_class AS own {_ROOT} WHERE own.oid = $1::oid
"""
_PRIMARY_KEY = """
SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
WHERE indrelid = $1::oid AND indisprimary ORDER BY attnum
"""
_SIZE = """
SELECT greatest(pg_relation_size($1::oid), sum(pg_relation_size(relid))) FROM pg_partition_tree($1::oid)
"""
# currtid2 follows a row from an earlier version to its latest, even if the row has no key or its key has changed.
_LATEST = """
SELECT relation::text, currtid2(relation::regclass::text, place)::text
FROM unnest($1::text::oid[], $2::text::tid[]) AS earlier (relation, place)
"""
_PLACEHOLDERS = re.compile(r"%%|%[sbt]|\$\d+")

_Place = tuple[str, str]  # A version of a row is found by its tableoid and its ctid.


class PostgresObserver(Observer):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._coverage: dict[str, tuple[str, Coverage]] = {}
        self._keys: dict[str, list[str]] = {}

    def coverage(self, table: Table) -> tuple[str, Coverage]:
        if table.id not in self._coverage:
            name, is_counted = next(iter(self._connection.fetch(_COVERAGE, [table.id]).rows), (table.name, False))
            self._coverage[table.id] = name, Coverage.COUNTS if is_counted else Coverage.NOTHING
        return self._coverage[table.id]

    def tallies(self) -> Mapping[tuple[str, str], Tally]:
        return {
            (table_id, action): Tally(name, rows)
            for table_id, name, *counts in self._connection.fetch(_TALLIES).rows
            for action, rows in zip(("inserted", "updated", "deleted"), counts, strict=True)
        }

    def follow(self, table: Table, statement: Parsed, probes: Iterable[Probe]) -> Callable[[], list[RowChange]]:
        target = target_of(statement.text, self._connection.dialect.tokenize)
        if not target or target.action not in ("updated", "deleted"):
            return list
        query, before = _query_for(statement.text, target), {}

        def read() -> None:
            places = [(row[0], row[1]) for probe in probes for row in probe(query)]
            before.update(self._rows_at(table, places[:_MOST_ROWS]))

        self._try_reading(read)
        return partial(self._changes_since, table, before) if before else list

    def written_rows(self, table: str) -> list[RowChange]:
        fetch = self._connection.fetch
        changes: list[RowChange] = []

        def read() -> None:
            found = self._connection.table(table)
            if found and fetch(_SIZE, [found.id]).rows[0][0] <= _MOST_BYTES_SCANNED:
                # The snapshot hides other transactions that are newer than ours, so these versions are our own.
                result = fetch(f"SELECT * FROM {found.quoted} WHERE age(xmin) <= 0 LIMIT {_MOST_ROWS}")
                rows = (dict(zip(result.columns, row, strict=True)) for row in result.rows)
                changes.extend(RowChange(table, self._key_of(found, row), None, row) for row in rows)

        self._try_reading(read)
        return changes

    def _key_of(self, table: Table, row: dict[str, Any]) -> dict[str, Any]:
        if table.id not in self._keys:
            self._keys[table.id] = [column for (column,) in self._connection.fetch(_PRIMARY_KEY, [table.id]).rows]
        return {column: row[column] for column in self._keys[table.id]}

    def _changes_since(self, table: Table, before: dict[_Place, dict[str, Any]]) -> list[RowChange]:
        fetch, name = self._connection.fetch, self.coverage(table)[0]
        changes: list[RowChange] = []

        def read() -> None:
            latest = fetch(_LATEST, _arrays(before)).rows
            after = self._rows_at(table, latest)
            for (place, old), now in zip(before.items(), latest, strict=True):
                if now != place or now not in after:  # Otherwise the statement has passed this row by.
                    changes.append(RowChange(name, self._key_of(table, old), old, after.get(now)))

        self._try_reading(read)
        return changes

    def _rows_at(self, table: Table, places: list[Cells]) -> dict[_Place, dict[str, Any]]:
        sql = f"SELECT tableoid::text, ctid::text, * FROM {table.quoted} WHERE ctid = ANY ($1::text::tid[])"
        result = self._connection.fetch(sql, _arrays(places)[1:])
        found = {row[:2]: dict(zip(result.columns[2:], row[2:], strict=True)) for row in result.rows}
        return {place: found[place] for place in places if place in found}

    def _try_reading(self, read: Callable[[], None]) -> None:
        """Read where nothing can be written. An error, as for a view, costs only the values: the counts remain."""
        self._connection.fetch("SAVEPOINT batchwright_probe; SET LOCAL transaction_read_only = on")
        try:
            read()
        except Interruption:
            raise
        except Exception:
            pass
        self._connection.fetch("ROLLBACK TO batchwright_probe; RELEASE batchwright_probe")


def _arrays(places: Iterable[Cells]) -> list[str]:
    return ["{" + ",".join(f'"{place[part]}"' for place in places) + "}" for part in (0, 1)]


def _query_for(sql: str, target: Target) -> str:
    """Return a query for the places of the rows that an UPDATE or DELETE would write. It takes the same arguments."""
    rest = target.rest
    starts: dict[str, int] = {}
    for earlier, token in zip([*target.name[-1:], *rest], rest, strict=False):
        if token.word in ("SET", "FROM", "USING", "WHERE", "RETURNING") and earlier.word != "DISTINCT":
            starts.setdefault(token.word, token.start)
    end = starts.get("RETURNING", len(sql))
    condition = starts.get("WHERE", end)
    joined = "FROM" if target.action == "updated" else "USING"
    others = starts.get(joined, condition)
    table_end = starts.get("SET", others)
    alias = [*target.name, *(token for token in rest if token.start < table_end and token.kind != "mark")][-1].text
    tables = sql[target.name[0].start : table_end]
    if joined in starts:
        tables += f", {sql[others + len(joined) : condition]}"
    kept = f"{tables} {sql[condition:end]}"
    numbered = {each for each in _PLACEHOLDERS.findall(sql[: target.start] + kept) if each.startswith("$")}

    def unused(text: str) -> str:
        """Mention the placeholders of a part that is left out, since a driver wants every argument to be used."""
        return "".join(f", {each}::text" for each in _PLACEHOLDERS.findall(text) if each not in {"%%", *numbered})

    return (
        f"{sql[: target.start]}SELECT {alias}.tableoid::text, {alias}.ctid::text{unused(sql[table_end:others])} "
        f"FROM {kept}\nORDER BY 1, {alias}.ctid{unused(sql[end:])} LIMIT {_MOST_ROWS}"
    )
