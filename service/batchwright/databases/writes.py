"""Matching the rows of an insert, update, upsert or delete to their table. Every name comes from the catalogue."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.databases.carrying import carry
from batchwright.databases.dialect import Connection
from batchwright.databases.reads import Reads
from batchwright.databases.types import Column, Table, Verb, Write
from batchwright.refusal import suggest
from batchwright_events.values import fields_of


class Matched(NamedTuple):
    """Consecutive rows with the same fields, as a write of all their columns."""

    write: Write
    rows: list[Mapping[str, Any]]
    fields: list[str]


def as_mappings(rows: list[Any]) -> list[Mapping[str, Any]]:
    return rows if all(issubclass(kind, dict) for kind in set(map(type, rows))) else list(map(_as_mapping, rows))


def match_rows(
    connection: Connection, reads: Reads, verb: Verb, name: str, rows: list[Mapping[str, Any]], key: list[str]
) -> Iterator[Matched]:
    """Group consecutive rows that have the same fields, and match each group's fields to the table's columns."""
    for fields, alike in _by_fields(rows):
        table = _table(connection, name, [*key, *(() if verb == "delete" else fields)])
        key_fields = [_field(column, fields) for column in key]
        key_columns = [_column(table, name, field) for field in key_fields]
        given = {} if verb == "delete" else {f: _column(table, name, f) for f in fields if f not in key_fields}
        named = {field: column for field, column in given.items() if not column.is_generated}
        columns = list(named.values())
        if len({*columns, *key_columns}) < len(columns) + len(key_columns):
            raise UsageError(f"A row names one column twice, in different letter case: {', '.join(fields)}.")
        if not named and verb in ("insert", "update"):
            raise UsageError(f"A row for {name} has no column to {verb}{' besides its key' if key else ''}.")
        values = _values(reads, alike, [*named, *key_fields], [*columns, *key_columns])
        assigned = columns if verb in ("update", "upsert") else []
        yield Matched(Write(verb, table, columns, key_columns, values, assigned), alike, list(named))


def _by_fields(rows: list[Mapping[str, Any]]) -> list[tuple[tuple[str, ...], list[Mapping[str, Any]]]]:
    if set(map(len, rows)) == {len(set().union(*rows))}:  # This is a fast test that all rows have the same fields.
        return [(tuple(rows[0]), rows)]
    return [(fields, list(alike)) for fields, alike in groupby(rows, key=tuple)]


def _values(reads: Reads, rows: list[Mapping[str, Any]], fields: list[str], columns: list[Column]) -> list[Any]:
    if len(fields) > 1 and not any(column.has_originals for column in columns):
        return list(map(itemgetter(*fields), rows))
    by_column = (
        carry(reads, rows, field) if column.has_originals else map(itemgetter(field), rows)
        for field, column in zip(fields, columns, strict=True)
    )
    return list(zip(*by_column, strict=True))


def _table(connection: Connection, name: str, columns: list[str]) -> Table:
    """Return the table's description, reading it afresh if the cached one lacks any of these columns."""
    table = connection.table(name)
    if table and not all(_match(column, table.columns) for column in columns):
        table = connection.table(name, afresh=True)
    if table is None:
        raise UsageError(f"There is no table {name!r}. {suggest(name, connection.dialect.table_names(connection))}")
    return table


def _column(table: Table, table_name: str, field: str) -> Column:
    if (name := _match(field, table.columns)) is None:
        raise UsageError(f"The table {table_name} has no column {field!r}. {suggest(str(field), table.columns)}")
    return table.columns[name]


def _field(key: str, fields: Iterable[str]) -> str:
    if (field := _match(key, fields)) is None:
        raise UsageError(f"A row has no value for the key {key!r}. It has {', '.join(map(str, fields))}.")
    return field


def _match(name: str, names: Iterable[str]) -> str | None:
    """Return the entry of `names` that equals `name`, ignoring letter case if there is no exact match."""
    return name if name in names else next((n for n in names if str(n).lower() == str(name).lower()), None)


def _as_mapping(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if (fields := fields_of(row)) is not None:
        return fields
    raise UsageError(f"Rows are a list of dicts, structs or dataclasses; one here is a {type(row).__name__}.")
