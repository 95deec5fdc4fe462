"""What a transaction has itself written, which makes a value that it read earlier out of date."""

from collections import defaultdict

from batchwright.databases.sql import Parsed
from batchwright.databases.types import Cells, Column, Table, Write

_ROWS_KEPT = 100_000


class OwnWrites:
    """Each write is noted with the number of the request that made it, or 0 where requests run as one."""

    def __init__(self) -> None:
        self.last_insert: int | None = None
        self._statements: dict[frozenset[str], int] = {}
        self._unindexed: tuple[Write, int] | None = None  # Most chunks write once, and never need the index.
        self._rows: dict[tuple[str, ...], dict[Cells, dict[str, int]]] = defaultdict(dict)
        self._columns: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._statements or self._unindexed or self._columns)

    def note_statement(self, statement: Parsed, request: int) -> None:
        self._statements.pop(statement.names, None)
        self._statements[statement.names] = request
        if "insert" in statement.names:
            self.last_insert = request

    def note_rows(self, write: Write, request: int) -> None:
        if write.verb in ("insert", "upsert"):
            self.last_insert = request
        if write.assigned:
            self._index()
            self._unindexed = write, request

    def in_any_row(self, table: Table, key: list[Column]) -> dict[str, int]:
        """Return the columns that may have been written in whichever row. Plain SQL may write all that it names."""
        self._index()
        written: dict[str, int] = {}
        for names, request in self._statements.items():
            if table.name.lower() in names:
                written |= {name: request for name in table.columns if name.lower() in names}
        own_key = _identify(table, key)
        for other_key, columns in self._columns.items():
            if other_key[0] == table.id and (other_key != own_key or own_key not in self._rows):
                written |= columns
        return written

    def by_row(self, table: Table, key: list[Column]) -> dict[Cells, dict[str, int]]:
        """Return the columns that the helpers have written, by the row's value of this key."""
        self._index()
        return self._rows.get(_identify(table, key), {})

    def _index(self) -> None:
        if self._unindexed is None:
            return
        (write, request), self._unindexed = self._unindexed, None
        key, written = _identify(write.table, write.key), {column.name: request for column in write.assigned}
        is_tracked = key in self._rows or key not in self._columns
        self._columns[key] |= written
        try:
            for row in write.rows if is_tracked else ():
                self._rows[key].setdefault(row[len(write.columns) :], {}).update(written)
        except TypeError:  # The key is a list or a dict.
            del self._rows[key]
        if len(self._rows.get(key, ())) > _ROWS_KEPT:
            del self._rows[key]


def _identify(table: Table, key: list[Column]) -> tuple[str, ...]:
    return table.id, *(column.name for column in key)
