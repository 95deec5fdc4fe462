"""Following a query's result columns through its subqueries, unions and views to the table columns that they show.

A column of a view has two origins: the view's column and the table's. An origin is uncertain if it holds for only some
rows, as in a UNION of two tables, or if the SQL could not be followed exactly.
"""

import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from batchwright.databases.dialect import Connection
from batchwright.databases.types import Origin, Table

logging.getLogger("sqlglot").setLevel(logging.ERROR)


class Field(NamedTuple):
    """One column of a table or of a query's result. Its name is in lower case."""

    name: str
    origins: list[Origin]


class _Source(NamedTuple):
    """One item of a FROM clause."""

    alias: str
    fields: list[Field]


_Ctes = dict[str, list[Field]]
_UNKNOWN = Field("*", [])  # A list that has this may lack some fields, and have the others in any order.


@lru_cache(maxsize=128)
def syntax_tree(sql: str, dialect: str, *, lenient: bool = False) -> exp.Expr | None:
    """Parse a statement, or return None if sqlglot cannot. If `lenient`, return as much as it could parse."""
    try:
        return sqlglot.parse_one(sql, dialect, error_level=ErrorLevel.IGNORE if lenient else None)
    except (SqlglotError, RecursionError):
        return None


def origins_named(name: str, fields: list[Field]) -> list[Origin]:
    """Return the origins of the field with this name, which are uncertain if several fields have it."""
    found = [field.origins for field in fields if field.name == name.lower()]
    return found[0] if len(found) == 1 else [origin for origins in found for origin in uncertain(origins)]


def uncertain(origins: Iterable[Origin]) -> list[Origin]:
    return [origin._replace(is_certain=False) for origin in origins]


class Search:
    """A search for the origins of one query's fields.

    An origin's `mention` grows into the path of FROM positions that leads to the table, which tells two uses of one
    table apart.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._dialect = connection, connection.dialect
        self._enclosing_views: set[str] = set()
        self.views: list[tuple[Table, str]] = []  # The search has looked inside these views, and found these queries.
        self.names: set[str] = set()  # The query itself, and not a view, gives these table names without a schema.

    def fields_of(self, sql: str) -> list[Field]:
        tree = syntax_tree(sql, self._dialect.sqlglot_name)
        if isinstance(tree, exp.Query | exp.DML):
            return self._of_query(tree, {})
        # In a query that cannot be parsed, a field may show the column of that name in any table that it mentions.
        tokens = self._dialect.tokenize(sql)
        if not tokens or tokens[0].word not in ("SELECT", "WITH", "TABLE"):
            return [_UNKNOWN]
        words = [token.text.strip('"`[]') for token in tokens]
        names = {word for word, token in zip(words, tokens, strict=True) if token.kind in ("word", "quoted")}
        names.update("".join(words[place - 1 : place + 2]) for place, word in enumerate(words) if word == ".")
        return _unordered(field for name in sorted(names) for field in _within(f"/{name}", self._of_table(name)))

    def _of_query(self, query: exp.Expr, ctes: _Ctes) -> list[Field]:
        if not isinstance(query, exp.Query):
            return [_UNKNOWN]
        if any(cte.parent and cte.parent.args.get("recursive") for cte in query.ctes):
            ctes = ctes | {cte.alias.lower(): [_UNKNOWN] for cte in query.ctes}
        for cte in query.ctes:
            ctes = ctes | {cte.alias.lower(): _renamed(self._of_query(cte.this, ctes), cte.alias_column_names)}
        if isinstance(query, exp.Select):
            return self._of_select(query, ctes)
        if isinstance(query, exp.Union | exp.Intersect):
            return _combined([self._of_query(branch, ctes) for branch in _branches(query)])
        return self._of_query(query.this, ctes)  # This is a query in parentheses, or the left side of an EXCEPT.

    def _of_select(self, query: exp.Select, ctes: _Ctes) -> list[Field]:
        items: list[exp.Expr] = []
        joins: list[exp.Join] = []
        for clause in filter(None, [query.args.get("from_"), *query.args.get("joins", ())]):
            _flatten(clause, items, joins)
        sources = [
            _Source(item.alias_or_name.lower(), _within(f"/{place}", self._of_source(item, ctes)))
            for place, item in enumerate(items)
        ]
        shared = _shared_names(joins, sources)
        for equal in _equal_fields(query, joins, sources, shared):
            every = uncertain(origin for field in equal for origin in field.origins)
            for field in equal:
                known = {origin[:3] for origin in field.origins}
                field.origins.extend(origin for origin in every if origin[:3] not in known)
        return [field for item in query.expressions for field in _selected(item, sources, shared)]

    def _of_source(self, source: exp.Expr, ctes: _Ctes) -> list[Field]:
        if not isinstance(source, exp.Table):
            fields = self._of_query(source.this if isinstance(source, exp.Lateral) else source, ctes)
        elif not source.db and source.name.lower() in ctes:
            fields = ctes[source.name.lower()]
        else:
            fields = self._of_table(f"{source.db}.{source.name}" if source.db else source.name)
        return _renamed(fields, source.alias_column_names)

    def _of_table(self, name: str) -> list[Field]:
        table = self._connection.table(name) if name else None
        if table and table.is_view:  # It may have been replaced since it was described.
            table = self._connection.table(name, afresh=True)
        if table is None or table.id in self._enclosing_views:
            return [_UNKNOWN]
        if not self._enclosing_views and "." not in name:
            self.names.add(name)
        beneath = self._of_view(table) if table.is_view else []
        return [
            Field(column.name.lower(), [Origin(table.id, column.id, ""), *origins_named(column.name, beneath)])
            for column in table.columns.values()
        ]

    def _of_view(self, view: Table) -> list[Field]:
        query = self._dialect.view_query(self._connection, view)
        self.views.append((view, query))
        self._enclosing_views.add(view.id)
        fields = self.fields_of(query)
        self._enclosing_views.remove(view.id)
        return _renamed(fields, [name for name, column in view.columns.items() if column.id != "rowid"])


def _flatten(clause: exp.Expr, items: list[exp.Expr], joins: list[exp.Join]) -> None:
    """Collect the tables and subqueries of a FROM or a JOIN, and its joins, also from within parentheses."""
    if isinstance(clause, exp.Join):
        joins.append(clause)
    item = clause.this
    if isinstance(item, exp.Subquery) and not item.alias and isinstance(item.this, exp.Table | exp.Subquery):
        _flatten(item, items, joins)
    else:
        items.append(item)
    for join in item.args.get("joins") or ():
        _flatten(join, items, joins)


def _shared_names(joins: list[exp.Join], sources: list[_Source]) -> set[str]:
    """Return the names of the columns that USING or NATURAL joins on."""
    if any(join.method == "NATURAL" for join in joins):
        return {field.name for source in sources for field in source.fields}
    return {column.name.lower() for join in joins for column in join.args.get("using") or ()}


def _equal_fields(
    query: exp.Select, joins: list[exp.Join], sources: list[_Source], shared: set[str]
) -> Iterator[list[Field]]:
    """Yield the groups of fields that the query joins on. A key may be selected from either side of its join."""
    for name in sorted(shared):
        yield [field for source in sources for field in source.fields if field.name == name]
    for condition in filter(None, [*(join.args.get("on") for join in joins), query.args.get("where")]):
        for test in condition.walk(prune=lambda node: not isinstance(node, exp.Where | exp.And | exp.Paren)):
            if isinstance(test, exp.EQ):
                yield [field for side in (test.left, test.right) for field in _fields_at(side, sources)]


def _fields_at(value: exp.Expr, sources: list[_Source]) -> list[Field]:
    """Return the fields that an expression names, which are none unless it is a plain column."""
    if isinstance(column := value.unnest(), exp.Column):
        for alias, fields in sources:
            found = [field for field in fields if field.name == column.name.lower()]
            if found and column.table.lower() in ("", alias):
                return found
    return []


def _selected(item: exp.Expr, sources: list[_Source], shared: set[str]) -> list[Field]:
    """Return the fields that one item of a SELECT gives."""
    if not isinstance(item, exp.Star) and not (isinstance(item, exp.Column) and item.is_star):
        found = _fields_at(item.unalias(), sources)
        name = item.alias or item.unnest().output_name
        return [Field(name.lower(), origins_named(found[0].name, found) if found else [])]
    qualifier = item.text("table").lower()
    fields = [field for alias, each in sources if qualifier in ("", alias) for field in each if field.name != "rowid"]
    if qualifier or not shared:
        return fields
    # A column that the tables are joined on appears once, in a place that differs from one database to another.
    first = {field.name: field for field in reversed(fields) if field.name in shared}
    return [*first.values(), *(field for field in fields if field.name not in shared), _UNKNOWN]


def _branches(query: exp.SetOperation) -> list[exp.Expr]:
    """Return the queries that a chain of UNIONs combines. It may be too long for recursion."""
    branches = [query.expression]
    while isinstance(query.this, exp.Union) and not query.this.ctes:
        query = query.this
        branches.append(query.expression)
    return [query.this, *reversed(branches)]


def _combined(branches: list[list[Field]]) -> list[Field]:
    """Return the fields of a UNION. An origin stays certain only if every branch has it."""
    branches = [_within(f"/branch{place}", fields) for place, fields in enumerate(branches)]
    if any(_UNKNOWN in fields or len(fields) != len(branches[0]) for fields in branches):
        return _unordered(field for fields in branches for field in fields)
    combined = []
    for alike in zip(*branches, strict=True):
        mentions = [{each[:2]: each.mention for each in field.origins if each.is_certain} for field in alike]
        agreed = [
            Origin(table, column, "".join(each[table, column] for each in mentions))
            for table, column in mentions[0]
            if all((table, column) in each for each in mentions)
        ]
        combined.append(Field(alike[0].name, agreed + uncertain(each for field in alike for each in field.origins)))
    return combined


def _renamed(fields: list[Field], names: list[str]) -> list[Field]:
    """Give the first fields these names, as the column list of an alias or a view does."""
    if not names:
        return fields
    listed = [field for field in fields if field.name != "rowid"] if len(fields) > len(names) else fields
    if _UNKNOWN in listed or len(listed) < len(names):
        return _unordered(fields)
    renamed = [Field(name.lower(), field.origins) for name, field in zip(names, listed, strict=False)]
    return renamed + listed[len(names) :]


def _unordered(fields: Iterable[Field]) -> list[Field]:
    """Return fields that can be matched only by their names, and so only as a guess."""
    return [*(Field(name, uncertain(origins)) for name, origins in fields), _UNKNOWN]


def _within(step: str, fields: list[Field]) -> list[Field]:
    """Return copies of the fields, with one more step in front of each mention."""
    return [Field(name, [each._replace(mention=step + each.mention) for each in origins]) for name, origins in fields]
