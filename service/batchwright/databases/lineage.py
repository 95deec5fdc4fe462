"""Finding which table column, if any, each column of a query's result shows unchanged."""

import logging
from collections.abc import Iterator
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from batchwright.databases.dialect import Connection
from batchwright.databases.sql import Parsed, without_binds
from batchwright.databases.types import Column, Origin, Table

logging.getLogger("sqlglot").setLevel(logging.ERROR)

# A search yields nothing if there is no such column, and None if there is one whose value is computed.
_Found = Iterator[tuple[Table, Column, str] | None]
_Ctes = dict[str, exp.CTE]


@lru_cache(maxsize=128)
def syntax_tree(sql: str, dialect: str, *, lenient: bool = False) -> exp.Expr | None:
    """Parse a statement, or return None if sqlglot cannot. If `lenient`, return as much as it could parse."""
    try:
        return sqlglot.parse_one(sql, dialect, error_level=ErrorLevel.IGNORE if lenient else None)
    except (SqlglotError, RecursionError):
        return None


def origins_of(
    connection: Connection, query: Parsed, columns: list[str], sources: tuple[tuple[int, int], ...]
) -> list[Origin | None]:
    """Return, for each result column of a query, the table column that it shows unchanged, or None."""
    dialect = connection.dialect
    tree = syntax_tree(without_binds(query), dialect.sqlglot_name)
    search, origins = _Search(connection), []
    for position, name in enumerate(columns):
        found = next(search.in_query(tree, name.lower(), {}, ""), None)
        origins.append(dialect.origin(*found, sources[position] if sources else None) if found else None)
    return origins


class _Search:
    """A search that follows a result column's name through subqueries and CTEs to a table's column.

    The `mention` argument grows into the path of FROM positions that leads to the table, which tells two uses of one
    table apart.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def in_query(self, query: exp.Expr | None, name: str, ctes: _Ctes, mention: str) -> _Found:
        while isinstance(query, exp.Subquery):
            query = query.this
        if not isinstance(query, exp.Select):
            yield None
            return
        ctes = ctes | {cte.alias.lower(): cte for cte in query.ctes}
        for item in query.expressions:
            if not item.is_star and item.alias_or_name.lower() == name:
                if isinstance(value := item.unalias(), exp.Column):
                    yield from self._in_sources(query, value.table, value.name.lower(), ctes, mention)
                yield None
        for item in query.expressions:
            if item.is_star:
                yield from self._in_sources(query, item.text("table"), name, ctes, mention)

    def _in_sources(self, query: exp.Select, qualifier: str, name: str, ctes: _Ctes, mention: str) -> _Found:
        clauses = [query.args.get("from_"), *query.args.get("joins", ())]
        for place, source in enumerate(clause.this for clause in clauses if clause):
            if qualifier.lower() in ("", source.alias_or_name.lower()) and not source.alias_column_names:
                yield from self._in_source(source, name, ctes, f"{mention}/{place}")

    def _in_source(self, source: exp.Expr, name: str, ctes: _Ctes, mention: str) -> _Found:
        if isinstance(source, exp.Subquery):
            yield from self.in_query(source, name, ctes, mention)
        elif isinstance(source, exp.Table) and not source.db and (cte := ctes.get(source.name.lower())):
            others = {alias: each for alias, each in ctes.items() if each is not cte}
            yield from self.in_query(None if cte.alias_column_names else cte.this, name, others, mention)
        elif isinstance(source, exp.Table) and source.name:
            table = self._connection.table(f"{source.db}.{source.name}" if source.db else source.name)
            for column in table.columns.values() if table else ():
                if table and column.name.lower() == name:
                    yield table, column, mention
