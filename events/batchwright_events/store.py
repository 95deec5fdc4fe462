"""What a ledger store does. It keeps events, payloads and view rows, and knows the meaning of none of them."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from batchwright_events.event import Entry, Head

FORMAT = 1

_PAGE_EVENTS = 250

RowKey = tuple[str, str, int]  # table, scope, number


class Erasure(NamedTuple):
    """A job's payloads between two positions, inclusive."""

    job: str
    first: int
    last: int


class Commit(Struct):
    entries: list[Entry] = []
    payloads: list[tuple[int, str | None, bytes]] = []  # position, job, data
    erasures: list[Erasure] = []
    rows: dict[RowKey, bytes | None] = {}  # None deletes the row


class Store(Protocol):
    async def head(self) -> Head: ...

    async def entries(self, after: int, limit: int, job: str | None = None) -> list[Entry]: ...

    async def entries_at(self, positions: Sequence[int]) -> list[Entry]: ...

    async def payload(self, position: int) -> bytes | None: ...

    async def rows(self, table: str, scope: str, numbers: Sequence[int]) -> dict[int, bytes]: ...

    async def scan(
        self, table: str, scope: str, after: int | None, limit: int, *, descending: bool = False
    ) -> dict[int, bytes]: ...

    async def commit(self, commit: Commit) -> None:
        """Make all of it durable, or none."""


async def walk(store: Store, after: int = 0, job: str | None = None) -> AsyncIterator[list[Entry]]:
    """The log in short pages, so that neither memory nor a read transaction grows with it."""
    while entries := await store.entries(after, _PAGE_EVENTS, job):
        yield entries
        after = entries[-1].position
