"""A Query as a source: fixing its keys or rows in Preparing, and reading a chunk's rows by their keys."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain, compress, pairwise
from operator import eq, itemgetter
from typing import Any

from sqlglot.errors import SqlglotError

from batchwright.authoring.context import Row
from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import Query, key_columns
from batchwright.databases.address import Dialect
from batchwright.databases.connection import Connection, Result
from batchwright.databases.session import records_of
from batchwright.databases.sql import Effect, Statement, bind, quote, tokenize
from batchwright.refusal import suggest
from batchwright.sources.drift import why_it_drifts
from batchwright_events import values
from batchwright_events.facts import KeyedSource


class BadKey(ValueError):
    pass


def check_query(query: Query, dialect: Dialect) -> list[str]:
    """Raise if the query cannot be a source; return warnings."""
    words = [token.word for token in tokenize(query.sql, dialect) if token.word]
    only_reads = bind(query.sql, query.params, dialect).effect is Effect.READS
    if not only_reads or words[0] not in ("SELECT", "WITH", "VALUES"):
        raise UsageError("A query that supplies records can only read: it must be one SELECT.")
    if query.snapshot:
        return []
    try:
        part = why_it_drifts(_without_order(query.sql, dialect), dialect)
    except (SqlglotError, RecursionError):
        return ["The query could not be checked for aggregates and window functions. If it has any, use snapshot=True."]
    if part:
        raise UsageError(
            f"The query has {part}, so reading it afresh would scan its table for every chunk and drift with the "
            "job's own writes. Use snapshot=True to store its rows as they are at the start."
        )
    return []


class Scan:
    """One pass over a query, within a read-only transaction."""

    def __init__(self, connection: Connection, query: Query, database: str) -> None:
        self._connection, self._query, self._database = connection, query, database
        dialect = connection.address.dialect
        self.warnings = check_query(query, dialect)
        self._statement = bind(query.sql, query.params, dialect)
        self._unordered = _without_order(query.sql, dialect)
        columns = connection.fetch(f"SELECT * FROM ({self._statement.sql}) AS q LIMIT 0", self._statement.args).columns
        records_of(Result([name.removesuffix(":1") for name in columns], []), {})  # refuses a name that comes twice
        self._columns = [_column(name, columns) for name in key_columns(query.key)]
        self.key = [self._statement.spellings.get(name.lower(), name) for name in self._columns]
        self.source: KeyedSource | None = None

    def records(self) -> Iterator[list[Any]]:
        return self._rows() if self._query.snapshot else self._keys()

    def _rows(self) -> Iterator[list[Any]]:
        statement = self._statement._replace(sql=f"SELECT * FROM ({self._statement.sql}) AS q")
        for page in self._connection.pages(statement):
            yield records_of(page, statement.spellings)

    def _keys(self) -> Iterator[list[Any]]:
        connection, listed = self._connection, ", ".join(map(quote, self._columns))
        statement = self._statement._replace(sql=f"SELECT {listed} FROM ({self._statement.sql}) AS q")
        params = values.encode(dict(self._query.params), typed=True)
        self.source = KeyedSource(
            self._database, self._unordered, params, self._columns, connection.key_types(statement)
        )
        tokens = tokenize(self._query.sql, connection.address.dialect)
        by_key = not any(token.word == "ORDER" and not token.depth for token in tokens)
        if by_key:
            statement = statement._replace(sql=f"{statement.sql} ORDER BY {listed}")
        sample: list[Any] = []
        with closing(_Distinct(self.key, by_key)) as distinct:
            for page in connection.pages(statement):
                distinct.check(page.rows)
                keys = [list(row) for row in page.rows] if len(self._columns) > 1 else [row[0] for row in page.rows]
                sample = sample or keys[:2]
                yield keys
        if sample and connection.scans(_chunk_statement(connection, self.source, sample)):
            self.warnings.append(
                f"The key {', '.join(self.key)} has no index that the query can use, so every chunk scans the table. "
                "Add an index, or use snapshot=True."
            )


class _Distinct:
    """Refuses NULL and duplicate keys in flat memory: side by side if they are sorted, else through a scratch file."""

    def __init__(self, key: list[str], is_sorted: bool) -> None:
        self._name = ", ".join(key)
        self._last: list[tuple[Any, ...]] = []
        self._seen = None if is_sorted else sqlite3.connect("")
        if self._seen:
            self._seen.execute("CREATE TABLE seen (key TEXT PRIMARY KEY) WITHOUT ROWID")

    def check(self, rows: list[tuple[Any, ...]]) -> None:
        if None in chain.from_iterable(rows):
            raise BadKey(f"The key {self._name} is NULL in a row of the query. Choose a key that every row has.")
        rows = _comparable(rows)
        if self._seen is None:
            both = self._last + rows
            twice = next(compress(both, map(eq, both, both[1:])), None)
            self._last = rows[-1:]
        else:
            twice, before = None, self._seen.total_changes
            try:
                self._seen.executemany("INSERT INTO seen VALUES (?)", ((repr(row),) for row in rows))
            except sqlite3.IntegrityError:
                twice = rows[self._seen.total_changes - before]
        if twice:
            raise BadKey(
                f"The key {self._name} is not unique: {', '.join(map(repr, twice))} comes more than once. "
                "Choose a key that identifies one row of the query."
            )

    def close(self) -> None:
        if self._seen:
            self._seen.close()


def fetch_by_keys(connection: Connection, source: KeyedSource, keys: list[Any]) -> Result:
    statement = _chunk_statement(connection, source, keys)
    return connection.fetch(statement.sql, statement.args)


def rows_by_key(result: Result, source: KeyedSource, keys: list[Any], dialect: Dialect) -> list[Row | BadKey | None]:
    """Each key's record, or None where its row is gone or no longer matches."""
    records = records_of(result, bind(source.sql, values.decode(source.params), dialect).spellings)
    places = [result.columns.index(column) for column in source.key]
    found = _comparable(list(zip(*(map(itemgetter(place), result.rows) for place in places), strict=True)))
    by_key: dict[tuple[Any, ...], Row | BadKey] = dict(zip(found, records, strict=True))
    if len(by_key) < len(found):
        for key in (key for key in by_key if found.count(key) > 1):
            by_key[key] = BadKey(f"The key {', '.join(source.key)} now matches more than one row of the query.")
    return list(map(by_key.get, _comparable(list(map(tuple, keys) if len(places) > 1 else zip(keys)))))


def _chunk_statement(connection: Connection, source: KeyedSource, keys: list[Any]) -> Statement:
    inner = bind(source.sql, values.decode(source.params), connection.address.dialect)
    columns = [f"q.{quote(column)}" for column in source.key]
    condition, args = connection.among(columns, source.key_types, keys, len(inner.args) + 1)
    return Statement(f"SELECT * FROM ({inner.sql}) AS q WHERE {condition}", [*inner.args, *args])


def _comparable(keys: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Python takes the two 01:30s of a night when the clocks go back for one time, unless they are in UTC."""
    if not keys or not any(isinstance(part, datetime) and part.tzinfo for part in keys[0]):
        return keys
    return [tuple(p.astimezone(UTC) if isinstance(p, datetime) and p.tzinfo else p for p in key) for key in keys]


def _without_order(sql: str, dialect: Dialect) -> str:
    """ORDER BY and LIMIT choose and order the keys once, and are not applied again."""
    tokens = tokenize(sql, dialect)
    for before, token in pairwise(tokens):
        is_name = before.text in (".", ",") or before.word in ("AS", "SELECT", "WHERE", "AND", "OR")
        if not token.depth and token.word in ("ORDER", "LIMIT", "OFFSET", "FETCH") and not is_name:
            return sql[: token.start]
    return sql


def _column(key: str, columns: list[str]) -> str:
    matches = [column for column in columns if column == key] or [c for c in columns if c.lower() == key.lower()]
    if not matches:
        raise UsageError(f"The key {key!r} is not among the query's columns. {suggest(key, columns)}")
    return matches[0]
