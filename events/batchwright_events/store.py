"""What a ledger store does. It keeps events, payloads and view rows, and knows the meaning of none of them."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from msgspec import Struct

from batchwright_events.event import Entry, Head

FORMAT = 2

_PAGE_EVENTS, _PAGE_ROWS = 250, 1_000
_COPY_BYTES = 8 * 2**20

RowKey = tuple[str, str, int]  # table, scope, number


class Erasure(NamedTuple):
    """A job's payloads between two positions, inclusive."""

    job: str | None
    first: int
    last: int


class Commit(Struct):
    entries: list[Entry] = []
    payloads: list[tuple[int, bytes]] = []  # by position
    erasures: list[Erasure] = []
    forgotten: list[str] = []  # jobs whose events give up their data, and keep its hash
    cut: int = 0  # the events up to this position are deleted
    dropped: list[tuple[str, str]] = []  # tables and scopes whose rows are all deleted, before `rows` are written
    rows: dict[RowKey, bytes | None] = {}  # None deletes the row
    is_pruning: bool = False


class Store(Protocol):
    async def head(self) -> Head: ...

    async def entries(self, after: int, limit: int, job: str | None = None) -> list[Entry]: ...

    async def entries_at(self, positions: Sequence[int]) -> list[Entry]: ...

    async def latest(self, type: str) -> Entry | None:
        """It may have to go through the whole log."""

    async def payload(self, position: int) -> bytes | None: ...

    async def payloads(self, positions: Sequence[int]) -> dict[int, bytes]:
        """Those that are there, in one trip."""

    async def rows(self, table: str, scope: str, numbers: Sequence[int]) -> dict[int, bytes]: ...

    async def scan(
        self, table: str, scope: str, after: int | None, limit: int, *, descending: bool = False
    ) -> dict[int, bytes]: ...

    async def all_rows(self, after: RowKey, limit: int) -> dict[RowKey, bytes]:
        """In the order of their keys, compared by code point."""

    def snapshot(self) -> AbstractAsyncContextManager[None]:
        """Within it, every read sees the ledger as it was at one moment. Keep it short."""

    async def commit(self, commit: Commit) -> None:
        """Make all of it durable, or none."""

    async def clear_rows(self) -> None: ...

    async def damage(self) -> list[str]:
        """What is wrong with the store's own indexes, which could hide events from those who look them up by job."""


async def copy_ledger(source: Store, target: Store, progress: Callable[[int], None]) -> None:
    """Into an empty store. Nothing may change the source meanwhile, or it must be read within a snapshot."""
    async for entries in walk(source):
        commit, size = Commit(), 0
        for entry in entries:
            commit.entries.append(entry)
            if entry.payload_hash and (payload := await source.payload(entry.position)) is not None:
                commit.payloads.append((entry.position, payload))
                size += len(payload)
            if size > _COPY_BYTES or entry is entries[-1]:
                await target.commit(commit)
                commit, size = Commit(), 0
        progress(entries[-1].position)
    async for rows in walk_rows(source):
        await target.commit(Commit(rows=dict(rows)))


async def walk(store: Store, after: int = 0, job: str | None = None) -> AsyncIterator[list[Entry]]:
    """The log in short pages, so that neither memory nor a read transaction grows with it."""
    while entries := await store.entries(after, _PAGE_EVENTS, job):
        yield entries
        if len(entries) < _PAGE_EVENTS:  # it does not chase a ledger that keeps growing
            return
        after = entries[-1].position


async def walk_rows(store: Store) -> AsyncIterator[dict[RowKey, bytes]]:
    after: RowKey = ("", "", -1)
    while rows := await store.all_rows(after, _PAGE_ROWS):
        yield rows
        after = max(rows)
