"""What may have happened to a row between the job's reading it and writing it back.

Somebody else may have edited a row that was stored when the job started, and so may an earlier request in the same
transaction. But the current request or chunk may have changed the row too, through SQL, a trigger or a cascade, and
that is no conflict. To tell the two apart, its rows are fetched just before its first write. That is done only for
tables that the job has been seen to write its records back to.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from batchwright.databases.baselines import Baseline, Mentions, Origins, key_of
from batchwright.databases.dialect import Connection
from batchwright.databases.records import UNKNOWN, Layout
from batchwright.databases.result_origins import origins_for
from batchwright.databases.types import Cells, Column, Table, Write

_KEYS_AT_ONCE, _ROWS_KEPT = 1_000, 100_000

Found = list[dict[str, Any]]  # Each dict is one current row with a given key, and maps column ids to cells.


class WriteBack(NamedTuple):
    """A table that a job writes its records back to, and the key that it uses."""

    database: str
    table: str
    key: tuple[str, ...]


class History:
    """What one session has written during the current request, or during the chunk if the job is a Batchable."""

    def __init__(self) -> None:
        self.has_written = False
        # These are the rows as fetched before the first write, keyed by the target, the `id` of the cells that were
        # read, and the row's key.
        self.found: dict[tuple[WriteBack, int, Cells], Found] = {}
        # The `id` of a row's cells maps to the columns that an update or upsert has set in that row.
        self.assigned: dict[int, set[str]] = defaultdict(set)
        self._has_hook_written = self._has_request_written = False

    def will_write(self, request: int) -> None:
        """Record that a write is about to run. `request` is 0 outside a request, as in a hook."""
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
        """Tell whether rows with this layout may have been edited since they were read, other than by this request."""
        # What before_chunk does to the chunk's rows is the job's own doing, and would happen again after a new read.
        is_from_earlier = layout.request != request and self._has_request_written and not self._has_hook_written
        return layout.is_stored or bool(request and is_from_earlier)

    def fetch_current(
        self, connection: Connection, target: WriteBack, rows: Iterable[tuple[Layout, list[Cells]]], origins: Origins
    ) -> None:
        """Fetch the current values of these rows from the target table, and keep them in `found`."""
        if (table := connection.table(target.table)) is None or not table.columns.keys() >= set(target.key):
            return
        key = [table.columns[name] for name in target.key]
        mentions = Mentions(Write("delete", table, [], key, [], []), origins_for(connection, table, origins))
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
    """Fetch these columns of the table's rows that have the given keys, grouped by key."""
    ids = [column.id for column in columns]
    current: dict[Cells, Found] = defaultdict(list)
    for cells in _select_by_key(connection, table, key, columns, list(keys)):
        current[cells[: len(key)]].append(dict(zip(ids, cells[len(key) :], strict=True)))
    return current


def lock_rows(connection: Connection, table: Table, key: list[Column], keys: Iterable[Cells]) -> None:
    """Lock the rows that have these keys. That is a conflict if somebody has changed or deleted one meanwhile."""
    if not connection.dialect.has_one_writer:
        _select_by_key(connection, table, key, [], list(keys), " FOR NO KEY UPDATE")


def _select_by_key(
    connection: Connection, table: Table, key: list[Column], columns: list[Column], keys: list[Cells], lock: str = ""
) -> list[Cells]:
    dialect, width, rows = connection.dialect, len(key), []
    names = [f"target.{dialect.quote(column.name)}" for column in (*key, *columns)]
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = [each if width > 1 else each[0] for each in keys[start : start + _KEYS_AT_ONCE]]
        test, args = dialect.keys_predicate(names[:width], [column.type for column in key], some, 1)
        rows += connection.fetch(
            f"SELECT {', '.join(names)} FROM {table.quoted} AS target WHERE {test}{lock}", args
        ).rows
    return rows
