"""The statements behind insert, update, upsert and delete. Every name comes from the catalogue, and is quoted."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import msgspec

from batchwright.authoring.errors import UsageError
from batchwright.databases.arrays import Array, are_distinct, array_of
from batchwright.databases.connection import Connection, Table
from batchwright.databases.sql import placeholder, quote
from batchwright.refusal import suggest

Verb = Literal["insert", "update", "upsert", "delete"]


class Write(NamedTuple):
    """One statement's worth of rows: each holds the values of `columns`, then those of `key`."""

    verb: Verb
    table: Table
    columns: list[str]
    key: list[str]
    rows: list[tuple[Any, ...]]


def as_rows(rows: list[Any]) -> list[Mapping[str, Any]]:
    return rows if set(map(type, rows)) == {dict} else list(map(_as_mapping, rows))


def plan(
    connection: Connection, verb: Verb, name: str, rows: list[Mapping[str, Any]], key: list[str]
) -> Iterator[Write]:
    for fields, group in groupby(rows, key=tuple):
        alike = list(group)
        table = _table(connection, name, [*key, *(() if verb == "delete" else fields)])
        key_fields = [_field(column, fields) for column in key]
        key_names = [_column(table, name, field) for field in key_fields]
        named = {} if verb == "delete" else {f: _column(table, name, f) for f in fields if f not in key_fields}
        named = {field: column for field, column in named.items() if column not in table.generated}
        if len({*named.values(), *key_names}) < len(named) + len(key_names):
            raise UsageError(f"A row names one column twice, in different letter case: {', '.join(fields)}.")
        if not named and verb in ("insert", "update"):
            raise UsageError(f"A row for {name} has no column to {verb}{' besides its key' if key else ''}.")
        pick = itemgetter(*named, *key_fields)
        values = list(map(pick, alike)) if len(named) + len(key) > 1 else [(pick(row),) for row in alike]
        yield Write(verb, table, list(named.values()), key_names, values)


def run(connection: Connection, write: Write) -> int:
    dialect, names = connection.address.dialect, [*write.columns, *write.key]
    if dialect == "postgres" and len(write.rows) > 1 and (arrays := _as_arrays(write)):
        marks = ", ".join(f"${number}{array.cast}" for number, array in enumerate(arrays, 1))
        aliases = [f"c{number}" for number in range(len(arrays))]
        values = [f"given.{alias}{array.item_cast}" for alias, array in zip(aliases, arrays, strict=True)]
        sql = _statement(write, values, f"unnest({marks}) AS given ({', '.join(aliases)})")
        return connection.fetch(sql, [array.argument for array in arrays]).changed
    values = [placeholder(dialect, number) for number in range(1, len(names) + 1)]
    return connection.run_many(_statement(write, values), write.rows)


def _as_arrays(write: Write) -> list[Array] | None:
    """The columns, if one statement over them does just what a statement for each row would."""
    columns, split = [list(column) for column in zip(*write.rows, strict=True)], len(write.columns)
    types = [write.table.columns[name] for name in (*write.columns, *write.key)]
    arrays = list(filter(None, map(array_of, columns, types)))
    if len(arrays) < len(columns):
        return None
    if write.key and (write.table.loose.intersection(write.key) or not are_distinct(columns[split:], types[split:])):
        return None  # of two rows with one key, the later must win
    return arrays


def _statement(write: Write, values: list[str], source: str | None = None) -> str:
    """`values` are the expressions for the columns and then the key; `source` is the table that they come from."""
    names, table, split = [quote(name) for name in (*write.columns, *write.key)], write.table.name, len(write.columns)
    if write.verb in ("insert", "upsert"):
        listed = ", ".join(values)
        insert = f"INSERT INTO {table} ({', '.join(names)}) " + (
            f"SELECT {listed} FROM {source}" if source else f"VALUES ({listed})"
        )
        changes = ", ".join(f"{name} = excluded.{name}" for name in names[:split])
        action = f"UPDATE SET {changes}" if split else "NOTHING"
        return f"{insert} ON CONFLICT ({', '.join(names[split:])}) DO {action}" if write.key else insert
    # A `real` compared as a double would never match.
    casts = ["::real" if write.table.columns[name] == "real" else "" for name in write.key]
    matches = zip(names[split:], values[split:], casts, strict=True)
    condition = " AND ".join(f"target.{name} = {value}{cast}" for name, value, cast in matches)
    if write.verb == "delete":
        return f"DELETE FROM {table} AS target{f' USING {source}' if source else ''} WHERE {condition}"
    changes = ", ".join(f"{name} = {value}" for name, value in zip(names[:split], values, strict=False))
    return f"UPDATE {table} AS target SET {changes}{f' FROM {source}' if source else ''} WHERE {condition}"


def _table(connection: Connection, name: str, columns: list[str]) -> Table:
    table = connection.tables.get(name)
    if table is None or not all(_match(column, table.columns) for column in columns):
        found = connection.describe(name)
        if isinstance(found, list):
            raise UsageError(f"There is no table {name!r}. {suggest(name, found)}")
        table = connection.tables[name] = found
    return table


def _column(table: Table, table_name: str, field: str) -> str:
    if (column := _match(field, table.columns)) is None:
        raise UsageError(f"The table {table_name} has no column {field!r}. {suggest(str(field), table.columns)}")
    return column


def _field(key: str, fields: Iterable[str]) -> str:
    if (field := _match(key, fields)) is None:
        raise UsageError(f"A row has no value for the key {key!r}. It has {', '.join(map(str, fields))}.")
    return field


def _match(name: str, names: Iterable[str]) -> str | None:
    return name if name in names else next((n for n in names if str(n).lower() == str(name).lower()), None)


def _as_mapping(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, msgspec.Struct):
        return dict(zip(row.__struct_encode_fields__, msgspec.structs.astuple(row), strict=True))
    if dataclasses.is_dataclass(row) and not isinstance(row, type):
        return dataclasses.asdict(row)
    raise UsageError(f"Rows are a list of dicts, structs or dataclasses; one here is a {type(row).__name__}.")
