"""What recording and undoing changes must know of a database's tables: their keys, foreign keys and triggers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from batchwright import bounds
from batchwright.databases.errors import TooManyChanges
from batchwright.databases.observing.triggers import Trigger
from batchwright.databases.types import Cells, Column, Table

KEYS_AT_ONCE = 500


class ForeignKey(NamedTuple):
    child: str  # Both tables are given by their ids.
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    cascades: bool  # The database changes the children when their parent is deleted or gets another key.
    is_deferred: bool


class TrackedTable(NamedTuple):
    """A table as its changes are recorded. A partition is tracked as the table that it is part of."""

    table: Table
    name: str
    reference: str
    key: list[Column]  # Without a key of its own, a table has the rows' physical place here.
    columns: list[Column]  # The key comes first.
    has_key: bool
    obstacle: str = ""  # If its rows cannot be followed at all, this says why.
    is_temporary: bool = False

    def places_of(self, names: Sequence[str]) -> list[int]:
        known = [column.name.lower() for column in self.columns]
        return [known.index(name.lower()) for name in names]

    def values_at(self, names: Sequence[str], rows: Sequence[Cells]) -> list[Cells]:
        """Return each row's values in the named columns."""
        return list(zip(*(map(itemgetter(place), rows) for place in self.places_of(names)), strict=True))


class Schema(ABC):
    """One connection's knowledge of the tables, which lasts until one of them changes.

    Without `takes_nullable_keys`, a unique index counts as a key only if its columns are NOT NULL.
    """

    foreign_keys: list[ForeignKey]
    triggers: list[Trigger]

    def __init__(self, *, takes_nullable_keys: bool) -> None:
        self._takes_nullable_keys = takes_nullable_keys
        self._tracked: dict[str, TrackedTable] = {}

    def tracked(self, table_id: str) -> TrackedTable:
        if table_id not in self._tracked:
            self._tracked[table_id] = self._track(table_id)
        return self._tracked[table_id]

    def read(
        self, table: TrackedTable, keys: Sequence[Cells], columns: list[Column] | None = None, **options: Any
    ) -> list[Cells | None]:
        """Return the exact values of the row with each key, or None. `columns` must begin with the key."""
        size = len(table.key)
        found = {row[:size]: row for row in self.select(table, table.key, keys, columns, **options)}
        return list(map(found.get, keys))

    def select(
        self,
        table: TrackedTable,
        by: list[Column],
        wanted: Sequence[Cells],
        columns: list[Column] | None = None,
        **options: Any,
    ) -> list[Cells]:
        """Return the exact values of the rows that have one of the wanted values in the columns `by`.

        The option `condition` is SQL that the rows must meet too.
        """
        rows: list[Cells] = []
        size_bytes = 0
        for start in range(0, len(wanted), KEYS_AT_ONCE):
            some = wanted[start : start + KEYS_AT_ONCE]
            keys = list(some) if len(by) > 1 else list(map(itemgetter(0), some))
            page, page_bytes = self._select(table, by, keys, columns or table.columns, **options)
            rows += page
            size_bytes += page_bytes
            if size_bytes > bounds.CHANGED_BYTES or len(rows) > bounds.CHANGED_ROWS:
                raise TooManyChanges
        return rows

    def children_of(self, table_id: str) -> list[ForeignKey]:
        return self._by_parent.get(table_id, [])

    def parents_of(self, table_id: str) -> Iterator[ForeignKey]:
        return (key for key in self.foreign_keys if key.child == table_id)

    @abstractmethod
    def kind_of(self, column: Column) -> str:
        """Return the kind by which `batchwright_events.shown` turns the column's stored values into JSON."""

    @abstractmethod
    def _track(self, table_id: str) -> TrackedTable: ...

    @abstractmethod
    def _select(
        self, table: TrackedTable, by: list[Column], keys: list[Any], columns: list[Column], **options: Any
    ) -> tuple[list[Cells], int]:
        """Return one page of `select`, and about how many bytes it takes."""

    def _choose_key(self, table: Table, primary_key: Sequence[str]) -> list[Column]:
        """Return the primary key or else the narrowest unique one, which is empty if the table has neither."""
        if primary_key:
            return [table.columns[name] for name in primary_key]
        keys = [
            [column for column in table.columns.values() if column.name in index.columns]
            for index in table.unique
            if not index.condition and "rowid" not in index.columns
        ]
        usable = [key for key in keys if not any(column.is_generated for column in key)]
        required = [key for key in usable if all(column.is_required for column in key)]
        return min(required or (usable if self._takes_nullable_keys else []), key=len, default=[])

    @cached_property
    def _by_parent(self) -> dict[str, list[ForeignKey]]:
        by_parent: dict[str, list[ForeignKey]] = {}
        for key in self.foreign_keys:
            by_parent.setdefault(key.parent, []).append(key)
        return by_parent
