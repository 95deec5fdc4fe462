"""The interface of a ledger store, which keeps events, payloads and view rows without interpreting them."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from msgspec import Struct

from batchwright_events.event import Entry, Head

FORMAT = 2  # This version writes ledgers in this format, and reads all formats up to it.

_PAGE_EVENTS, _PAGE_ROWS = 250, 1_000
_COPY_BYTES = 8 * 2**20

RowKey = tuple[str, str, int]  # The parts are the table's name, the scope and the number.


class Erasure(NamedTuple):
    """An order to delete a job's payloads from position `first` to `last`, inclusive."""

    job: str | None
    first: int
    last: int


class Commit(Struct):
    """Everything that one transaction writes to a store."""

    entries: list[Entry] = []
    payloads: list[tuple[int, bytes]] = []  # Each payload comes with the position of its event.
    erasures: list[Erasure] = []
    forgotten: list[str] = []  # The events of these jobs lose their data, and keep only its hash.
    cut: int = 0  # The events up to this position are deleted.
    dropped: list[tuple[str, str]] = []  # Each (table, scope) loses all its rows before `rows` is written.
    rows: dict[RowKey, bytes | None] = {}  # A value of None deletes the row.
    is_pruning: bool = False  # A commit that prunes may take long, and must leave no copy of what it erases.


class Store(Protocol):
    async def head(self) -> Head:
        """Return the position and hash of the last event, or GENESIS if the log is empty."""

    async def entries(self, after: int, limit: int, job: str | None = None) -> list[Entry]:
        """Return up to `limit` entries that follow position `after`, of one job if `job` is given."""

    async def entries_at(self, positions: Sequence[int]) -> list[Entry]:
        """Return the entries that exist at the given positions, in log order."""

    async def latest(self, type: str) -> Entry | None:
        """Return the last entry of a type. This may scan the whole log."""

    async def payload(self, position: int) -> bytes | None:
        """Return the payload of the event at `position`, or None if it has none or it was erased."""

    async def payloads(self, positions: Sequence[int]) -> dict[int, bytes]:
        """Return the payloads that exist at the given positions, in one query."""

    async def rows(self, table: str, scope: str, numbers: Sequence[int]) -> dict[int, bytes]:
        """Return the view rows that exist with the given numbers."""

    async def scan(
        self, table: str, scope: str, after: int | None, limit: int, *, descending: bool = False
    ) -> dict[int, bytes]:
        """Return up to `limit` rows of one scope in order of number, beginning beyond `after`."""

    async def all_rows(self, after: RowKey, limit: int) -> dict[RowKey, bytes]:
        """Return up to `limit` rows of any table whose keys follow `after`. Keys are ordered by code point."""

    def snapshot(self) -> AbstractAsyncContextManager[None]:
        """Return a context in which every read sees the ledger as it was at one moment. Keep the context short."""

    async def commit(self, commit: Commit) -> None:
        """Write a commit durably and atomically."""

    async def clear_rows(self) -> None:
        """Delete every view row, and leave the events and payloads."""

    async def damage(self) -> list[str]:
        """Describe any damage to the store's own indexes, which could hide events from a lookup by job."""


async def copy_ledger(source: Store, target: Store, progress: Callable[[int], None]) -> None:
    """Copy all events, payloads and view rows into an empty store.

    The source must not change meanwhile, or else must be read within a snapshot.
    """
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
    """Yield the log in short pages, so that neither memory nor a read transaction grows with its length."""
    while entries := await store.entries(after, _PAGE_EVENTS, job):
        yield entries
        if len(entries) < _PAGE_EVENTS:  # Stop here, or a ledger that keeps growing would be followed for ever.
            return
        after = entries[-1].position


async def walk_rows(store: Store) -> AsyncIterator[dict[RowKey, bytes]]:
    """Yield every view row, a page at a time."""
    after: RowKey = ("", "", -1)
    while rows := await store.all_rows(after, _PAGE_ROWS):
        yield rows
        after = max(rows)
