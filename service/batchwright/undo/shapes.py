"""The shapes of an undo's records. All updates of a table share one, so that there are few however the job wrote."""

from collections import defaultdict
from itertools import repeat
from typing import Any

from msgspec import structs

from batchwright.undo.merging import NetChange
from batchwright_events.changes import Action, ChangedRows, RowShape, UndoShape, differs


class _KnownTable:
    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}
        self.updated: dict[str, None] = {}  # These columns are in the order in which they were first seen.
        self.vacated: set[str] = set()  # Some row has given up its value in each of these columns, named in lower case.
        self.automatic: set[str] = set()
        self.derived: set[str] = set()
        self.generated: set[str] = set()


class Shapes:
    """The shapes of an undo's records. It must learn every group and net change before it makes the first record."""

    def __init__(self) -> None:
        self.listed: list[UndoShape] = []
        self._indexes: dict[tuple[Any, ...], int] = {}
        self._tables: defaultdict[tuple[Any, ...], _KnownTable] = defaultdict(_KnownTable)

    def learn(self, database: str, group: ChangedRows) -> None:
        table = self._table(database, group)
        table.kinds |= zip(group.columns, group.kinds, strict=True)
        table.updated |= dict.fromkeys(group.columns if group.action == "updated" else ())
        for at, name in enumerate(group.columns if group.before else ()):
            if not group.after or group.before[at] != group.after[at]:
                table.vacated.add(name.lower())
        table.automatic.update(group.automatic)
        table.derived.update(group.derived)
        table.generated.update(group.generated)

    def learn_change(self, database: str, change: NetChange) -> None:
        if change.before and change.after:
            self._table(database, change.shape).updated |= dict.fromkeys(change.before)

    def references(self) -> dict[str, set[str]]:
        """Return the changed tables of each database."""
        references: dict[str, set[str]] = {}
        for database, reference, *_ in self._tables:
            references.setdefault(database, set()).add(reference)
        return references

    def has_vacated(self, database: str, reference: str, columns: tuple[str, ...]) -> bool:
        """Tell whether the job deleted rows of the table, or changed one of these columns."""
        tables = (table for name, table in self._tables.items() if name[:2] == (database, reference))
        return any(column.lower() in table.vacated for table in tables for column in columns)

    def records_of(self, database: str, group: ChangedRows) -> list[list[Any]]:
        index = self._index(database, group, group.action, group.columns)
        sides = [dict(zip(group.columns, side, strict=True)) for side in (group.before, group.after) if side]
        columns = [side.get(name, repeat(None)) for side in sides for name in self.listed[index].columns]
        return list(map(list, zip(repeat(index), *columns, repeat(None))))

    def record_of(self, database: str, change: NetChange) -> list[Any] | None:
        """Return the record for a row that was changed several times, or None if it ended as it began."""
        sides = [side for side in (change.before, change.after) if side]
        if len(sides) == 2 and not change.interrupted and not any(differs(sides[0][n], sides[1][n]) for n in sides[0]):
            return None
        index = self._index(database, change.shape, change.action, list(sides[0]))
        values = [side.get(name) for side in sides for name in self.listed[index].columns]
        return [index, *values, change.interrupted or None]

    def recounts_of(self, records: list[list[Any]]) -> list[list[Any]]:
        """Return a second record for each deleted row that has derived columns.

        When its children come back, their triggers add to totals that already include them.
        """
        if not any(shape.action == "deleted" and shape.derived for shape in self.listed):
            return []
        recounts = []
        for index, *rest in records:
            if (shape := self.listed[index]).action == "deleted" and shape.derived:
                if (key := ("recount", index)) not in self._indexes:
                    self._indexes[key] = len(self.listed)
                    self.listed.append(structs.replace(shape, is_recount=True))
                recounts.append([self._indexes[key], *rest])
        return recounts

    def _table(self, database: str, shape: RowShape) -> _KnownTable:
        return self._tables[database, shape.reference, *shape.columns[: shape.key_size]]

    def _index(self, database: str, like: RowShape, action: Action, columns: list[str]) -> int:
        table = self._table(database, like)
        columns = list(table.updated) if action == "updated" else columns
        if (key := (database, like.reference, action, *columns)) not in self._indexes:
            self._indexes[key] = len(self.listed)
            self.listed.append(
                UndoShape(
                    database=database,
                    table=like.table,
                    reference=like.reference,
                    action=action,
                    key_size=like.key_size,
                    columns=columns,
                    kinds=[table.kinds[name] for name in columns],
                    automatic=sorted(table.automatic),
                    derived=sorted(table.derived) if action != "updated" else [],
                    generated=sorted(table.generated),
                )
            )
        return self._indexes[key]
