"""The ledger store for PostgreSQL. A row's scope is kept as bytes, since it can hold any text, NUL included."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from batchwright_events.event import GENESIS, Entry, Head, LedgerError
from batchwright_events.postgres.link import Link
from batchwright_events.store import Commit, RowKey

_ENTRIES = f"SELECT {', '.join(Entry._fields)} FROM batchwright.events"
_VIEWS = "SELECT number, data FROM batchwright.views WHERE name = $1 AND scope = $2"
_APPEND = """
SELECT batchwright.append(
    $1::bigint,
    $2::bigint[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bytea[], $8::bytea[], $9::bytea[], $10::bytea[],
    $11::bigint[], $12::bytea[],
    $13::text[], $14::bigint[], $15::bigint[], $16::text[], $17::bigint,
    $18::text[], $19::bytea[],
    $20::text[], $21::bytea[], $22::bigint[], $23::bytea[]
)
"""


class PostgresStore:
    """A ledger store in PostgreSQL. It can commit only while `term` is the current leader's term."""

    def __init__(self, link: Link, term: int = -1) -> None:
        self._link, self._term, self._run = link, term, link.run

    async def head(self) -> Head:
        rows = await self._run("SELECT position, hash FROM batchwright.events ORDER BY position DESC LIMIT 1")
        return Head(*rows[0]) if rows else GENESIS

    async def entries(self, after: int, limit: int, job: str | None = None) -> list[Entry]:
        of_job = "" if job is None else "AND job = $3"
        params = [after, limit] if job is None else [after, limit, job.replace("\0", " ")]
        return await self._entries(f"position > $1 {of_job} ORDER BY position LIMIT $2", params)

    async def entries_at(self, positions: Sequence[int]) -> list[Entry]:
        return await self._entries("position = ANY($1::bigint[]) ORDER BY position", [list(positions)])

    async def latest(self, type: str) -> Entry | None:
        rows = await self._run(f"{_ENTRIES} WHERE type = $1 ORDER BY position DESC LIMIT 1", [type], is_long=True)
        return Entry(*rows[0]) if rows else None

    async def payload(self, position: int) -> bytes | None:
        rows = await self._run("SELECT data FROM batchwright.payloads WHERE position = $1", [position])
        return rows[0][0] if rows else None

    async def payloads(self, positions: Sequence[int]) -> dict[int, bytes]:
        sql = "SELECT position, data FROM batchwright.payloads WHERE position = ANY($1::bigint[])"
        return dict(await self._run(sql, [list(positions)]))

    async def rows(self, table: str, scope: str, numbers: Sequence[int]) -> dict[int, bytes]:
        return dict(await self._run(f"{_VIEWS} AND number = ANY($3::bigint[])", [table, scope.encode(), list(numbers)]))

    async def scan(
        self, table: str, scope: str, after: int | None, limit: int, *, descending: bool = False
    ) -> dict[int, bytes]:
        comparison, order, edge = ("<", "DESC", 2**62) if descending else (">", "ASC", -1)
        sql = f"{_VIEWS} AND number {comparison} $3 ORDER BY number {order} LIMIT $4"
        return dict(await self._run(sql, [table, scope.encode(), edge if after is None else after, limit]))

    async def all_rows(self, after: RowKey, limit: int) -> dict[RowKey, bytes]:
        key = "name, scope, number"
        sql = f"SELECT {key}, data FROM batchwright.views WHERE ({key}) > ($1, $2, $3) ORDER BY {key} LIMIT $4"
        rows = await self._run(sql, [after[0], after[1].encode(), after[2], limit])
        return {(name, scope.decode(), number): data for name, scope, number, data in rows}

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[None]:
        await self._run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        was_pinned, self._link.pinned = self._link.pinned, True
        try:
            yield
        finally:
            with suppress(LedgerError):
                await self._run("ROLLBACK")
            self._link.pinned = was_pinned

    @asynccontextmanager
    async def all_or_nothing(self) -> AsyncIterator[None]:
        """Make all the commits in the block one transaction.

        If the block raises, the transaction stays open, and is rolled back when the caller closes the connection.
        """
        await self._run("BEGIN")
        yield
        await self._run("COMMIT", is_long=True)

    async def commit(self, commit: Commit) -> None:
        dropped = [(name, scope.encode()) for name, scope in commit.dropped]
        rows = [(name, scope.encode(), number, data) for (name, scope, number), data in commit.rows.items()]
        log = [*_columns(commit.entries, 9), *_columns(commit.payloads, 2), *_columns(commit.erasures, 3)]
        await self._run(
            _APPEND,
            [self._term, *log, commit.forgotten, commit.cut, *_columns(dropped, 2), *_columns(rows, 4)],
            is_long=commit.is_pruning,
        )

    async def clear_rows(self) -> None:
        await self._run(
            "DELETE FROM batchwright.views WHERE $1 = (SELECT term FROM batchwright.ledger)", [self._term], is_long=True
        )

    async def damage(self) -> list[str]:
        """Report nothing, since PostgreSQL's indexes are checked on the server, with pg_amcheck."""
        return []

    async def _entries(self, condition: str, params: Sequence[Any]) -> list[Entry]:
        return [Entry(*row) for row in await self._run(f"{_ENTRIES} WHERE {condition}", params)]


def _columns(rows: Iterable[Sequence[Any]], width: int) -> list[list[Any]]:
    """Transpose rows into `width` columns, which are empty if there are no rows."""
    return [list(column) for column in zip(*rows, strict=True)] or [[] for _ in range(width)]
