"""Checking a query, and scanning it for its keys or rows while a job prepares."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any

from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import Query, key_columns
from batchwright.databases.binding import bind
from batchwright.databases.database import PAGE_ROWS
from batchwright.databases.dialect import Connection, Dialect
from batchwright.databases.lineage import syntax_tree
from batchwright.databases.records import Layout, check_distinct, records_of
from batchwright.databases.sql import Effect, Statement, parse, without_binds
from batchwright.refusal import suggest
from batchwright.sources.drift import cross_row_part, cross_row_word, random_part
from batchwright.sources.keys import KeyChecker, storable
from batchwright.sources.query_chunks import chunk_statement
from batchwright_events import values
from batchwright_events.types import KeyedSource

_KEY_PAGE_ROWS = 5_000
_SAMPLE_KEYS = 200
_CHOOSE_UNIQUE_KEY = "Choose a key that identifies one row of the query."
_DRAW_ONCE = "To draw a sample once, use ORDER BY random() LIMIT n, or snapshot=True."


def check_query(query: Query, dialect: Dialect) -> None:
    """Raise if the query cannot be a source."""
    parsed = bind(query.sql, query.params, dialect).parsed
    if parsed.effect is not Effect.READS or parsed.verb not in ("SELECT", "WITH", "VALUES"):
        raise UsageError("A query that supplies records can only read: it must be one SELECT.")
    if query.snapshot:
        return
    unordered = _without_order(query.sql, dialect)
    if part := random_part(dialect.tokenize(unordered)):
        raise UsageError(f"The query has {part}, which would choose other rows for every chunk. {_DRAW_ONCE}")
    tree = syntax_tree(without_binds(parse(unordered, dialect.tokenize)), dialect.sqlglot_name)
    if part := cross_row_word(dialect.tokenize(unordered)) if tree is None else cross_row_part(tree):
        raise UsageError(
            f"The query has {part}, so reading it afresh would scan its table for every chunk and drift with the "
            "job's own writes. Use snapshot=True to store its rows as they are at the start."
        )


class Scan:
    """One pass over a query, within a read-only transaction."""

    def __init__(self, connection: Connection, query: Query, database: str) -> None:
        self._connection, self._dialect, self._query, self._database = connection, connection.dialect, query, database
        check_query(query, self._dialect)
        self.warnings: list[str] = []
        self._statement = bind(query.sql, query.params, self._dialect)
        columns = connection.run(self._selecting("*", "LIMIT 0")).columns
        # SQLite adds ":1" to a column name that comes twice.
        check_distinct([name.removesuffix(":1") for name in columns])
        self._columns = [_find_column(name, columns) for name in key_columns(query.key)]
        self.key = [self._statement.parsed.column_names.get(name.lower(), name) for name in self._columns]
        self.source: KeyedSource | None = None

    def records(self) -> Iterator[list[Any]]:
        """Yield the query's rows a page at a time if it is a snapshot, or else its keys."""
        return self._rows() if self._query.snapshot else self._keys()

    def _selecting(self, columns: str, rest: str = "") -> Statement:
        """Return a statement that selects the columns from the query, followed by the clauses in `rest`."""
        return self._statement._replace(sql=f"SELECT {columns} FROM ({self._statement.sql}) AS q {rest}")

    def _rows(self) -> Iterator[list[Any]]:
        layout = None
        for page in self._connection.pages(self._selecting("*"), PAGE_ROWS):
            layout = layout or Layout.of(self._database, self._statement.parsed, page)
            yield records_of(layout, page)

    def _keys(self) -> Iterator[list[Any]]:
        connection, dialect, query = self._connection, self._dialect, self._query
        listed, params = ", ".join(map(dialect.quote, self._columns)), values.encode(dict(query.params), typed=True)
        types = dialect.key_types(connection, self._selecting(listed))
        source = self.source = KeyedSource(
            self._database, _without_order(query.sql, dialect), params, self._columns, types
        )
        by_key = not any(token.word == "ORDER" and not token.depth for token in dialect.tokenize(query.sql))
        sample: list[Any] = []
        with closing(KeyChecker(self.key, by_key, _CHOOSE_UNIQUE_KEY)) as checker:
            statement = self._selecting(listed, f"ORDER BY {listed}" if by_key else "")
            for page in connection.pages(statement, _KEY_PAGE_ROWS):
                rows = storable(page.rows) if page.originals else page.rows
                checker.check(rows)
                keys = [list(row) for row in rows] if len(self._columns) > 1 else [row[0] for row in rows]
                if keys and len(sample) < _SAMPLE_KEYS:
                    self._check_found_again(source, listed, keys[:_SAMPLE_KEYS])
                    sample += keys[:_SAMPLE_KEYS]
                yield keys
        if sample and dialect.is_full_scan(connection, chunk_statement(dialect, source, sample[:2])):
            self.warnings.append(
                f"The key {', '.join(self.key)} has no index that the query can use, so every chunk scans the table. "
                "Add an index, or use snapshot=True."
            )

    def _check_found_again(self, source: KeyedSource, columns: str, keys: list[Any]) -> None:
        """Raise if reading by key does not find the keys that the scan just gave.

        A view or a function may hide a random choice, whose rows the chunks would skip as no longer matching.
        """
        statement = chunk_statement(self._dialect, source, keys, columns)
        first = set(self._connection.run(statement).rows)
        # A filter on the time may lose a row from one moment to the next, but it does not lose all or find one again.
        if len(first) < len(keys) and (not first or set(self._connection.run(statement).rows) != first):
            raise UsageError(
                f"The query does not find its own rows again by {', '.join(self.key)}, so the chunks would skip them. "
                f"Its key or its filter may be random. {_DRAW_ONCE}"
            )


def _without_order(sql: str, dialect: Dialect) -> str:
    """Cut off the outer ORDER BY, LIMIT, OFFSET or FETCH, which choose the keys once and not for each chunk."""
    for before, token in pairwise(dialect.tokenize(sql)):
        is_name = before.text in (".", ",") or before.word in ("AS", "SELECT", "WHERE", "AND", "OR")
        if not token.depth and token.word in ("ORDER", "LIMIT", "OFFSET", "FETCH") and not is_name:
            return sql[: token.start]
    return sql


def _find_column(key: str, columns: list[str]) -> str:
    matches = [column for column in columns if column == key] or [c for c in columns if c.lower() == key.lower()]
    if not matches:
        raise UsageError(f"The key {key!r} is not among the query's columns. {suggest(key, columns)}")
    return matches[0]
