"""What a deleted row's derived columns held before the job began. Triggers may have changed them before the delete."""

import sqlite3
from collections import defaultdict
from typing import Any

import msgspec

from batchwright_events.changes import ChangeSet, UndoShape, differs

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.decode


class FirstTotals:
    """The first value of each derived cell, which a recount puts back once the row's children are restored."""

    def __init__(self, scratch: sqlite3.Connection, shapes: list[UndoShape]) -> None:
        self._execute, self._shapes = scratch.execute, shapes
        self._derived: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for shape in shapes:
            if shape.is_recount:
                self._derived[shape.database, shape.reference].update(shape.derived)
        self._execute("CREATE TABLE totals (cell PRIMARY KEY, first, last, is_interrupted)")

    def follow(self, change_set: ChangeSet) -> None:
        """Take in the job's change sets in the order in which they were committed."""
        for group in change_set.groups:
            names = self._derived[change_set.database, group.reference].intersection(group.columns)
            for before, after in map(group.row, range(group.count)) if names and group.before else ():
                for name in names:
                    at = group.columns.index(name)
                    if not after or differs(before[at], after[at]):
                        cell = _encode([change_set.database, group.reference, before[: group.key_size], name])
                        self._execute(
                            "INSERT INTO totals VALUES (?, ?, ?, FALSE) ON CONFLICT (cell) DO UPDATE "
                            "SET is_interrupted = is_interrupted OR last <> excluded.first, last = excluded.last",
                            (cell, _encode(before[at]), _encode(after[at] if after else None)),
                        )

    def fill_in(self, recount: list[Any]) -> list[Any]:
        """Give a recount's record the first values, and the names of those that somebody else changed meanwhile."""
        shape, interrupted = self._shapes[recount[0]], []
        for at, name in enumerate(shape.columns, 1):
            if name in shape.derived:
                cell = _encode([shape.database, shape.reference, recount[1 : 1 + shape.key_size], name])
                sql = "SELECT first, is_interrupted FROM totals WHERE cell = ?"
                for first, is_interrupted in self._execute(sql, (cell,)):
                    recount[at] = _decode(first)
                    interrupted += [name] if is_interrupted else []
        return [*recount[:-1], interrupted or None]
