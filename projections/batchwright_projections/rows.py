"""The rows that folds read and change, held in memory in front of a store.

Folds and decisions are plain functions that do no I/O. When one asks for a row that is not in memory, it is
interrupted by `NotLoaded`; `Rows.resolve` fetches the row and calls the function again. So there is one rule:
**a function reads every row that it needs before it changes any.**
"""

from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec

from batchwright_events.event import LedgerError
from batchwright_events.store import Commit, Erasure, RowKey, Store

T = TypeVar("T")
P = ParamSpec("P")

_CACHED_ROWS = 256

TABLES: dict[str, "Table[Any]"] = {}


class Table(Generic[T]):
    """Rows of one type, each found by a scope (a job's id, a name) and a number."""

    def __init__(
        self, name: str, row_type: type[T], *, blank: Callable[[], T] | None = None, prefetch: int = 0
    ) -> None:
        self.name = name
        self.blank = blank  # Makes the value of a row that was never written.
        self.prefetch = prefetch  # Fetching a row also fetches this many rows after it.
        self.decode: Callable[[bytes], T] = msgspec.msgpack.Decoder(row_type).decode
        self.row_type = row_type
        TABLES[name] = self


class NotLoaded(Exception):
    """Some rows are not in memory. `Rows.resolve` catches this, fetches them and tries again."""

    def __init__(self, table: Table[Any], scope: str, numbers: list[int]) -> None:
        self.table, self.scope, self.numbers = table, scope, numbers


class _PayloadNotLoaded(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


class Rows:
    """A cache of a store's rows that tracks which have changed. Without a store, all rows live in memory."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store
        self._recent: dict[RowKey, Any] = {}
        self._older: dict[RowKey, Any] = {}
        self._changed: set[RowKey] = set()
        self._payloads: dict[int, bytes | None] = {}
        self.pending = Commit()  # Collects what the next commit holds besides changed rows.

    def find(self, table: Table[T], scope: str = "", number: int = 0) -> T | None:
        """Return a row. If it does not exist, return the table's blank row, or None if the table has none."""
        key = (table.name, scope, number)
        row: T | None
        if key in self._recent:
            row = self._recent[key]
        elif key in self._older:
            row = self._recent[key] = self._older.pop(key)
        elif self._store is None:
            row = None
        else:
            raise NotLoaded(table, scope, [number])
        if row is None and table.blank:
            row = self._recent[key] = table.blank()
        return row

    def get(self, table: Table[T], scope: str = "", number: int = 0) -> T:
        """Return a row as `find` does, but raise LedgerError in place of returning None."""
        row = self.find(table, scope, number)
        if row is None:
            raise LedgerError(f"The ledger refers to {table.name} {scope} {number}, which it does not have.")
        return row

    def many(self, table: Table[T], scope: str, numbers: Iterable[int]) -> dict[int, T]:
        """Return several rows by number. Those that are not in memory are fetched together."""
        numbers = list(numbers)
        try:
            return {number: self.get(table, scope, number) for number in numbers}
        except NotLoaded:
            raise NotLoaded(table, scope, numbers) from None

    def payload(self, position: int) -> bytes | None:
        """Return a payload, or None if it is gone. This is for decisions: a fold must work without payloads."""
        if position not in self._payloads:
            raise _PayloadNotLoaded(position)
        return self._payloads[position]

    def edit(self, table: Table[T], scope: str = "", number: int = 0) -> T:
        """Return a row that the caller will change in place, and mark it to be written."""
        row = self.get(table, scope, number)
        self._changed.add((table.name, scope, number))
        return row

    def put(self, table: Table[T], scope: str, number: int, row: T | None) -> None:
        """Replace a row, or delete it if `row` is None."""
        key = (table.name, scope, number)
        self._older.pop(key, None)
        self._recent[key] = row
        self._changed.add(key)

    def drop(self, tables: Iterable[Table[Any]], scopes: list[str]) -> None:
        """Delete every row that the given tables have in the given scopes."""
        dropped = {(table.name, scope) for table in tables for scope in scopes}
        self.pending.dropped += dropped
        for key in [key for key in (*self._recent, *self._older) if key[:2] in dropped]:
            self._older.pop(key, None)
            self._recent[key] = None

    def erase_payloads(self, job: str | None, first: int, last: int) -> None:
        """Have the next commit erase a job's payloads from position `first` to `last`, inclusive."""
        self.pending.erasures.append(Erasure(job, first, last))

    async def resolve(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` and return its result.

        Whenever it needs a row that is not loaded, fetch that and call again.
        """
        while True:
            try:
                return function(*args, **kwargs)
            except NotLoaded as missing:
                await self._fetch(missing)
            except _PayloadNotLoaded as missing:
                assert self._store is not None
                uncommitted = dict(self.pending.payloads).get(missing.position)
                self._payloads[missing.position] = uncommitted or await self._store.payload(missing.position)

    def flush(self) -> Commit:
        """Return the changes since the last flush as a commit, and start collecting anew."""
        commit, self.pending = self.pending, Commit()
        for key in self._changed:
            row = self._recent[key]
            commit.rows[key] = None if row is None else msgspec.msgpack.encode(row)
        self._changed = set()
        return commit

    def forget_unused(self) -> None:
        """Evict rows that have not been used lately, to bound memory. The store must already have every change."""
        self._payloads.clear()
        if self._store is not None and len(self._recent) > _CACHED_ROWS:
            self._older, self._recent = self._recent, {}

    async def _fetch(self, missing: NotLoaded) -> None:
        assert self._store is not None
        table, scope, last = missing.table, missing.scope, missing.numbers[-1]
        keys = ((table.name, scope, n) for n in (*missing.numbers, *range(last + 1, last + 1 + table.prefetch)))
        numbers = [key[2] for key in keys if key not in self._recent and key not in self._older]
        stored = await self._store.rows(table.name, scope, numbers)
        for number in numbers:
            try:
                self._recent[table.name, scope, number] = table.decode(stored[number]) if number in stored else None
            except msgspec.DecodeError:
                raise LedgerError(
                    f"The stored view {table.name} {scope} is damaged. Run `batchwright rebuild`."
                ) from None
