"""The change recorder, which notes what each write does to the rows. Every write of a transaction passes through it.

Whether those writes are then committed is a separate matter, which `TransactionMode.commits` decides.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from sqlglot import exp

from batchwright import bounds
from batchwright.databases.dialect import Connection, Dialect
from batchwright.databases.lineage import syntax_tree
from batchwright.databases.originals import plain
from batchwright.databases.sql import Parsed, without_binds
from batchwright.databases.tokens import NO_TOKEN
from batchwright.databases.types import Carried, Cells, Column, Write
from batchwright_events import values
from batchwright_events.types import Change

_ACTIONS: dict[type[exp.Expr], str] = {
    exp.Insert: "inserted",
    exp.Update: "updated",
    exp.Delete: "deleted",
    exp.Merge: "changed",
}


class NoteChanges(Protocol):
    def __call__(
        self, table: str, counts: Mapping[str, int], changes: Sequence[Change] = (), spent_s: float = 0
    ) -> None: ...


class Recorder:
    """The recorder for a transaction whose changes nobody has asked for. It runs each write and records nothing."""

    def write(self, connection: Connection, table: str, write: Write) -> int:
        """Run an insert, update, upsert or delete of `ctx.db`, and return how many rows it wrote."""
        return connection.dialect.write(connection, write)

    def note_statement(self, dialect: Dialect, statement: Parsed, rows: int) -> None:
        """Record that a statement which job code wrote in SQL has changed this many rows."""


NO_RECORDER = Recorder()


class ChangeRecorder(Recorder):
    """A recorder that reads each row before and after a write. For raw SQL it records only the table and the count."""

    def __init__(self, note: NoteChanges) -> None:
        self._note = note

    def write(self, connection: Connection, table: str, write: Write) -> int:
        split, began = len(write.columns), time.monotonic()
        keys = list({repr(row[split:]): row[split:] for row in write.rows}.values()) if write.key else []
        before = [_fetch_row(connection, write, key) for key in keys]
        paused = time.monotonic()
        written = super().write(connection, table, write)
        began += time.monotonic() - paused
        changes = [
            change_of(table, _named(write.key, key), old, _fetch_row(connection, write, key))
            for key, old in zip(keys, before, strict=True)
        ]
        changes += [] if write.key else [change_of(table, {}, None, _named(write.columns, row)) for row in write.rows]
        shown = [change for change in changes if change.action not in ("unchanged", "missing")]
        self._note(table, Counter(change.action for change in changes), shown, time.monotonic() - began)
        return written

    def note_statement(self, dialect: Dialect, statement: Parsed, rows: int) -> None:
        if rows:
            target = _target_of(statement, dialect)
            self._note(target.table, {target.action: rows})


class _Target(NamedTuple):
    table: str = "other statements"
    action: str = "changed"


def change_of(table: str, key: dict[str, Any], before: dict[str, Any] | None, after: dict[str, Any] | None) -> Change:
    """Describe one row's change from its values before and after. An update keeps only the columns that differ."""
    if before is not None and after is not None:
        differing = [column for column in after if repr(before.get(column)) != repr(after[column])]
        before, after = ({column: row.get(column) for column in differing} for row in (before, after))
        action = "updated" if differing else "unchanged"
    else:
        action = "inserted" if after is not None else "deleted" if before is not None else "missing"
    return Change(table, action, _shown(key) or {}, _shown(before), _shown(after))


def _target_of(statement: Parsed, dialect: Dialect) -> _Target:
    """Find the first table that a statement writes to, and what it does there."""
    # sqlglot knows SQLite's REPLACE only in its long form.
    sql = without_binds(statement)
    words = [token for token in dialect.tokenize(sql) if not token.depth]
    if short := next(
        (
            b
            for a, b, c in zip([NO_TOKEN, *words], words, words[1:], strict=False)
            if (b.word, c.word) == ("REPLACE", "INTO") and a.word != "OR"
        ),
        None,
    ):
        sql = f"{sql[: short.start]}INSERT OR {sql[short.start :]}"
    tree = syntax_tree(sql, dialect.sqlglot_name, lenient=True)
    targets = [
        (table, write)
        for write in (tree.find_all(*_ACTIONS) if tree else ())
        if write.this and (table := write.this.find(exp.Table))
    ]
    if not targets:
        return _Target()
    table, write = min(targets, key=lambda target: target[0].this.meta.get("start", 0))
    return _Target(".".join(part.name for part in table.parts), _ACTIONS[type(write)])


def _named(columns: list[Column], values: Cells) -> dict[str, Any]:
    return {column.name: value for column, value in zip(columns, values, strict=True)}


def _fetch_row(connection: Connection, write: Write, key: Cells) -> dict[str, Any] | None:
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
    return bounds.truncate(shown) if isinstance(shown, str) else shown
