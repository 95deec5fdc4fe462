"""Reading a chunk's rows again by their keys."""

from operator import itemgetter
from typing import Any

from batchwright.authoring.context import Row
from batchwright.databases.binding import bind
from batchwright.databases.dialect import Dialect
from batchwright.databases.sql import Statement
from batchwright.databases.types import Cells, Result
from batchwright.sources.keys import comparable, storable
from batchwright.sources.source import BadKey
from batchwright_events import values
from batchwright_events.types import KeyedSource


def chunk_statement(dialect: Dialect, source: KeyedSource, keys: list[Any], columns: str = "*") -> Statement:
    """Return the statement that reads the query's rows for the given keys."""
    inner = bind(source.sql, values.decode(source.params), dialect)
    key = [f"q.{dialect.quote(column)}" for column in source.key]
    condition, args = dialect.keys_predicate(key, source.key_types, keys, len(inner.args) + 1)
    return Statement(f"SELECT {columns} FROM ({inner.sql}) AS q WHERE {condition}", [*inner.args, *args], inner.parsed)


def records_by_key(
    result: Result, records: list[Row], source: KeyedSource, keys: list[Any]
) -> list[Row | BadKey | None]:
    """Return each key's record, or None where its row is gone or no longer matches."""
    places = [result.columns.index(column) for column in source.key]
    if len(places) == 1 and type(keys[0]) in (int, str) and list(map(itemgetter(*places), result.rows)) == keys:
        return list(records)  # The rows usually come complete and in order.
    found: list[Cells] = list(zip(*(map(itemgetter(place), result.rows) for place in places), strict=True))
    found = comparable(storable(found) if set(places).intersection(result.originals) else found)
    by_key: dict[Cells, Row | BadKey] = dict(zip(found, records, strict=True))
    if len(by_key) < len(found):
        for key in (key for key in by_key if found.count(key) > 1):
            by_key[key] = BadKey(f"The key {', '.join(source.key)} now matches more than one row of the query.")
    return list(map(by_key.get, comparable(list(map(tuple, keys) if len(places) > 1 else zip(keys)))))
