"""What a write does to each row, found by looking before and after. Only a dry run pays for it."""

import re
import time
from collections import Counter
from typing import Any, NamedTuple

from batchwright import bounds
from batchwright.databases import writes
from batchwright.databases.connection import Connection
from batchwright.databases.sql import placeholder, quote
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


def observe(connection: Connection, name: str, write: writes.Write) -> Observed:
    """Run the write."""
    split, began = len(write.columns), time.monotonic()
    keys = list({repr(row[split:]): row[split:] for row in write.rows}.values()) if write.key else []
    before = [_row(connection, write, key) for key in keys]
    paused = time.monotonic()
    changed = writes.run(connection, write)
    began += time.monotonic() - paused
    pairs = [
        (dict(zip(write.key, key, strict=True)), old, _row(connection, write, key))
        for key, old in zip(keys, before, strict=True)
    ]
    pairs += [] if write.key else [({}, None, dict(zip(write.columns, row, strict=True))) for row in write.rows]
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
    """The table that a statement writes to, and what it does there."""
    found = _TARGET.search(sql)
    return (re.sub(r'["`\[\]]', "", found[2]), _ACTIONS[found[1].upper()]) if found else ("other statements", "changed")


def _row(connection: Connection, write: writes.Write, key: tuple[Any, ...]) -> dict[str, Any] | None:
    marks = (placeholder(connection.address.dialect, number) for number in range(1, len(key) + 1))
    condition = " AND ".join(f"{quote(column)} = {mark}" for column, mark in zip(write.key, marks, strict=True))
    result = connection.fetch(f"SELECT * FROM {write.table.name} WHERE {condition} LIMIT 1", key)
    return dict(zip(result.columns, result.rows[0], strict=True)) if result.rows else None


def _shown(row: dict[str, Any] | None) -> dict[str, Any] | None:
    return row if row is None else {column: _cell(value) for column, value in row.items()}


def _cell(value: Any) -> Any:
    try:
        shown = values.to_json(value)
    except values.UnstorableValue:
        shown = str(value)
    return bounds.cut(shown) if isinstance(shown, str) else shown
