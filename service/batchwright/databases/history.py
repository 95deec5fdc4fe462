"""What may have happened to a row between its being read and its being written back.

Others may have edited a row that was read in Preparing, and so may an earlier request of the same transaction. But the
work at hand may have changed it too, through SQL, a trigger or a cascade, and that is no conflict. To tell the two
apart, the work's rows are looked at just before its first write. That is done only for tables that the job has been
seen to write its records back to.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from batchwright.databases.baselines import Baseline, Mentions, Origins, key_of
from batchwright.databases.dialect import Connection
from batchwright.databases.records import UNKNOWN, Layout
from batchwright.databases.types import Cells, Column, Table, Write

_KEYS_AT_ONCE, _ROWS_KEPT = 1_000, 100_000

Found = list[dict[str, Any]]  # These are the rows that have a key, each with its cells by their columns' ids.


class WriteBack(NamedTuple):
    """A table that a job writes its records back to, and the key that it uses."""

    database: str
    table: str
    key: tuple[str, ...]


class History:
    """One session's own writes. The work at hand is a request, or the whole chunk where requests run as one."""

    def __init__(self) -> None:
        self.has_written = False
        self.found: dict[tuple[WriteBack, int, Cells], Found] = {}  # This is by the read cells' identity and key.
        self.assigned: dict[int, set[str]] = defaultdict(set)  # These are the columns that helpers have set.
        self._has_hook_written = self._has_request_written = False

    def will_write(self, request: int) -> None:
        self.has_written = True
        self._has_hook_written |= not request
        if len(self.assigned) > _ROWS_KEPT:
            self.assigned.clear()

    def end_request(self) -> None:
        self._has_request_written |= self.has_written
        self.has_written = self._has_hook_written
        self.found.clear()
        self.assigned.clear()

    def may_be_stale(self, layout: Layout, request: int) -> bool:
        # What before_chunk does to the chunk's rows is the job's own doing, and would happen again after a new read.
        is_from_earlier = layout.request != request and self._has_request_written and not self._has_hook_written
        return layout.is_stored or bool(request and is_from_earlier)

    def look(
        self, connection: Connection, target: WriteBack, rows: Iterable[tuple[Layout, list[Cells]]], origins: Origins
    ) -> None:
        """Note how these rows are in the table now."""
        if (table := connection.table(target.table)) is None or not table.columns.keys() >= set(target.key):
            return
        key = [table.columns[name] for name in target.key]
        mentions = Mentions(Write("delete", table, [], key, [], []), origins)
        every = ((mention, cells) for layout, group in rows for mention in mentions[layout] for cells in group)
        baselines: list[Baseline] = [baseline for baseline in every if UNKNOWN not in key_of(baseline)]
        ids = {column for each in mentions.values() for mention in each for column in mention.positions}
        columns = [column for column in table.columns.values() if column.id in ids]
        current = current_rows(connection, table, key, columns, set(map(key_of, baselines)))
        for baseline in baselines:
            self.found[target, id(baseline[1]), key_of(baseline)] = current[key_of(baseline)]


def current_rows(
    connection: Connection, table: Table, key: list[Column], columns: list[Column], keys: Iterable[Cells]
) -> dict[Cells, Found]:
    dialect, width, listed, ids = connection.dialect, len(key), list(keys), [column.id for column in columns]
    names = [f"target.{dialect.quote(column.name)}" for column in (*key, *columns)]
    current: dict[Cells, Found] = defaultdict(list)
    for start in range(0, len(listed), _KEYS_AT_ONCE):
        some = [each if width > 1 else each[0] for each in listed[start : start + _KEYS_AT_ONCE]]
        test, args = dialect.keys_predicate(names[:width], [column.type for column in key], some, 1)
        for cells in connection.fetch(
            f"SELECT {', '.join(names)} FROM {table.quoted} AS target WHERE {test}", args
        ).rows:
            current[cells[:width]].append(dict(zip(ids, cells[width:], strict=True)))
    return current
