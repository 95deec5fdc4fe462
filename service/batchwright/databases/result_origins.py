"""The origins of a query's result columns: what its SQL shows, checked against the driver, and cached."""

from collections.abc import Sequence
from typing import NamedTuple

from batchwright.databases.baselines import Origins
from batchwright.databases.dialect import Connection
from batchwright.databases.lineage import Search, origins_named, uncertain
from batchwright.databases.records import Layout
from batchwright.databases.sql import Parsed, parse, without_binds
from batchwright.databases.types import Origin, Table, as_one, every_origin

_QUERIES_KEPT = 500


class _Cached(NamedTuple):
    origins: list[Origin | None]
    views: list[tuple[Table, str]]  # The origins hold for as long as these views have these queries.
    reader: object  # The views were last checked in this transaction.


def find_origins(connection: Connection, layout: Layout) -> list[Origin | None]:
    """Return the table column behind each of a query's result columns."""
    assert layout.query is not None
    return _cached(connection, *layout.query, layout.reader)


def origins_for(connection: Connection, target: Table, origins: Origins) -> Origins:
    """Give each field an origin in the target of a write too, if that is a view or a partitioned table with its row."""
    if target.shared:
        return lambda layout: [_with_shared(origin, target) for origin in origins(layout)]
    if not target.is_view:
        return origins
    query = parse(f"SELECT * FROM {target.quoted}", connection.dialect.tokenize)
    shown = list(zip(target.columns.values(), _cached(connection, query, list(target.columns), (), None), strict=True))

    def with_view(origin: Origin | None) -> Origin | None:
        own = every_origin(origin)
        in_view = [
            Origin(target.id, column.id, f"{read.mention} as {each.mention}", read.is_certain and each.is_certain)
            for column, beneath in shown
            for each in every_origin(beneath)
            for read in own
            if read[:2] == each[:2]
        ]
        return as_one(own + in_view)

    return lambda layout: list(map(with_view, origins(layout)))


def _with_shared(origin: Origin | None, target: Table) -> Origin | None:
    own = every_origin(origin)
    pairs = ((read, shared) for read in own if (shared := target.shared.get((read.table, read.column))))
    in_target = [
        each._replace(mention=read.mention, is_certain=read.is_certain and each.is_certain) for read, each in pairs
    ]
    return as_one(own + in_target)


def _cached(
    connection: Connection, query: Parsed, columns: list[str], sources: tuple[tuple[int, int], ...], reader: object
) -> list[Origin | None]:
    key = ("origins", query.text, tuple(columns), sources)
    cached: _Cached | None = connection.cache.get(key)
    if cached and (not cached.views or (reader and reader is cached.reader)):
        return cached.origins
    if not cached or any(connection.dialect.view_query(connection, view) != text for view, text in cached.views):
        cached = _searched(connection, query, columns, sources)
    if len(connection.cache) > _QUERIES_KEPT:
        connection.cache.clear()
    connection.cache[key] = cached._replace(reader=reader)
    return cached.origins


def _searched(connection: Connection, query: Parsed, columns: list[str], sources: Sequence[tuple[int, int]]) -> _Cached:
    search = Search(connection)
    fields = search.fields_of(without_binds(query))
    found = [origins_named(name, fields) for name in columns]
    # The search_path may have changed since the query ran, so the driver's numbers outrank the names in the SQL.
    for position, (table, column) in enumerate(sources):
        origins, reported = found[position], (str(table), str(column))
        if table and origins and origins[0][:2] != reported:
            found[position] = [Origin(*reported, origins[0].mention, origins[0].is_certain)]
    unreported = [position for position, (table, _) in enumerate(sources) if found[position] and not table]
    if unreported and connection.dialect.has_namesakes(connection, search.names):
        for position in unreported:
            found[position] = uncertain(found[position])
    return _Cached(list(map(as_one, found)), search.views, None)
