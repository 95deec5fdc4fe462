"""What a write does to each row, found by looking before and after. Only a dry run pays for it."""

import re
import time
from collections import Counter
from typing import Any, NamedTuple

from batchwright import bounds
from batchwright.databases.dialect import Connection
from batchwright.databases.originals import plain
from batchwright.databases.types import Carried, Cells, Column, Write
from batchwright_events import values
from batchwright_events.facts import Change

_TARGET = re.compile(
    r'\b(INSERT|REPLACE|UPDATE|DELETE)\s+(?:OR\s+\w+\s+)?(?:INTO\s+|FROM\s+|ONLY\s+)*([\w."`\[\]]+)', re.IGNORECASE
)
_ACTIONS = {"INSERT": "inserted", "REPLACE": "inserted", "UPDATE": "updated", "DELETE": "deleted"}


class Observed(NamedTuple):
    changed: int
    counts: Counter[str]
    changes: list[Change]
    looking_s: float


def observe(connection: Connection, name: str, write: Write) -> Observed:
    """Run the write, and report what it did to each row."""
    split, began = len(write.columns), time.monotonic()
    keys = list({repr(row[split:]): row[split:] for row in write.rows}.values()) if write.key else []
    before = [_row(connection, write, key) for key in keys]
    paused = time.monotonic()
    changed = connection.dialect.write(connection, write)
    began += time.monotonic() - paused
    pairs = [(_named(write.key, key), old, _row(connection, write, key)) for key, old in zip(keys, before, strict=True)]
    pairs += [] if write.key else [({}, None, _named(write.columns, row)) for row in write.rows]
    changes = [change_of(name, *pair) for pair in pairs]
    counts = Counter(change.action for change in changes)
    shown = [change for change in changes if change.action not in ("unchanged", "missing")]
    return Observed(changed, counts, shown, time.monotonic() - began)


def change_of(table: str, key: dict[str, Any], before: dict[str, Any] | None, after: dict[str, Any] | None) -> Change:
    if before is not None and after is not None:
        differing = [column for column in after if repr(before.get(column)) != repr(after[column])]
        before, after = ({column: row.get(column) for column in differing} for row in (before, after))
        action = "updated" if differing else "unchanged"
    else:
        action = "inserted" if after is not None else "deleted" if before is not None else "missing"
    return Change(table, action, _shown(key) or {}, _shown(before), _shown(after))


def target_of(sql: str) -> tuple[str, str]:
    """Return the table that a statement writes to, and what it does there."""
    found = _TARGET.search(sql)
    return (re.sub(r'["`\[\]]', "", found[2]), _ACTIONS[found[1].upper()]) if found else ("other statements", "changed")


def _named(columns: list[Column], values: Cells) -> dict[str, Any]:
    return {column.name: value for column, value in zip(columns, values, strict=True)}


def _row(connection: Connection, write: Write, key: Cells) -> dict[str, Any] | None:
    dialect = connection.dialect
    tests = (f"{dialect.quote(column.name)} = {dialect.placeholder(n)}" for n, column in enumerate(write.key, 1))
    args = [dialect.bind_column(column, [value])[0] for column, value in zip(write.key, key, strict=True)]
    result = connection.fetch(f"SELECT * FROM {write.table.quoted} WHERE {' AND '.join(tests)} LIMIT 1", args)
    return dict(zip(result.columns, result.rows[0], strict=True)) if result.rows else None


def _shown(row: dict[str, Any] | None) -> dict[str, Any] | None:
    return row if row is None else {column: _cell(value) for column, value in row.items()}


def _cell(cell: Any) -> Any:
    value = cell.value if type(cell) is Carried else plain(cell)
    try:
        shown = values.to_json(value)
    except values.UnstorableValue:
        shown = str(value)
    return bounds.cut(shown) if isinstance(shown, str) else shown
