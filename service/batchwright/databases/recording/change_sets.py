"""Turning the images of written rows into stored changes, and telling the job's own changes from its triggers'."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from operator import is_, ne
from typing import Any

from batchwright.databases.observing.observer import Images, Observed
from batchwright.databases.observing.schema import Schema, TrackedTable
from batchwright.databases.recording.targets import Target
from batchwright.databases.types import Cells
from batchwright_events.changes import Action, ChangedRows, columns_differ, differs
from batchwright_events.types import RowCounts, add_row_counts

# An undo goes through the groups backwards: rows come back first, since the others may have to refer to them.
_ORDER = {"inserted": 0, "updated": 1, "deleted": 2}


class _Setter(Enum):
    JOB = auto()
    OWN_TRIGGER = auto()
    OTHER_TRIGGER = auto()


class Statements:
    """The tables that job code's own statements wrote to, and the columns that they named."""

    def __init__(self) -> None:
        self.named: dict[str, set[str] | None] = {}  # None means that a statement wrote whole rows.
        self.assigned: set[tuple[str, str]] = set()  # A SET clause has named each of these tables' ids and columns.
        self.has_indirect_write = False  # A write went to a view, whose triggers then stand for the statement.

    def add(self, table: TrackedTable, target: Target) -> None:
        self.has_indirect_write |= bool(table.obstacle)
        self.assigned.update((table.table.id, name) for name in target.assigned)
        if target.action not in ("updated", "deleted"):
            self.named[table.table.id] = None
        elif (named := self.named.setdefault(table.table.id, set())) is not None:
            named |= target.assigned


class Differences:
    """What an observer has seen, as counts and as groups of changed rows."""

    def __init__(self, schema: Schema, statements: Statements, observed: Observed) -> None:
        self._schema, self._statements, self._observed = schema, statements, observed
        self.counts: RowCounts = {}
        self.by_triggers: Counter[str] = Counter()
        self.groups: list[ChangedRows] = []
        self.keyless: list[str] = []
        self.contested: list[str] = []  # Both the job and a trigger have set these columns, so neither share is known.
        for images in observed.images:
            self._add(images)
        self.groups.sort(key=lambda group: _ORDER[group.action])
        for unseen in observed.unseen:
            add_row_counts(self.counts, {unseen.table: dict(unseen.counts)})
            self.by_triggers[unseen.table] += sum(unseen.counts.values())

    def _add(self, images: Images) -> None:
        table, before, after = images
        inserted: list[Cells] = []
        deleted: list[Cells] = []
        old: list[Any] = before
        new: list[Any] = after
        if None in before or None in after:
            pairs = list(zip(before, after, strict=True))
            inserted = [now for was, now in pairs if now and not was]
            deleted = [was for was, now in pairs if was and not now]
            old, new = ([pair[side] for pair in pairs if pair[0] and pair[1]] for side in (0, 1))
        if inserted:
            children, others = (inserted, []) if self._is_own(table) else self._split_off_children(table, inserted)
            self._add_whole_rows(table, "inserted", children)
            self._add_whole_rows(table, "inserted", others, is_by_trigger=True)
        if old:
            self._add_updates(table, old, new)
        self._add_whole_rows(table, "deleted", deleted, is_by_trigger=not (table.has_key or self._is_own(table)))

    def _add_whole_rows(
        self, table: TrackedTable, action: Action, rows: list[Cells], *, is_by_trigger: bool = False
    ) -> None:
        if rows:
            group = self._group(table, action, range(len(table.columns)))
            columns = list(map(list, zip(*rows, strict=True)))
            group.before, group.after = ([], columns) if action == "inserted" else (columns, [])
            group.is_by_trigger = is_by_trigger
            self._keep(table, group, is_by_trigger=is_by_trigger)

    def _add_updates(self, table: TrackedTable, old: list[Cells], new: list[Cells]) -> None:
        before, after, size = list(zip(*old, strict=True)), list(zip(*new, strict=True)), len(table.key)
        compared = range(0 if table.has_key else size, len(before))
        changed = {at: _differing(before[at], after[at]) for at in compared if columns_differ(before[at], after[at])}
        is_changed = list(map(any, zip(*changed.values(), strict=True)))
        add_row_counts(self.counts, {table.name: {"unchanged": len(old) - sum(is_changed)}})
        if not changed:
            return
        places = [*range(size), *(at for at in changed if at >= size)]
        group = self._group(table, "updated", places)
        for columns, kept in ((before, group.before), (after, group.after)):
            for at in places:
                kept.append(_only_changed(columns[at], is_changed, changed[at] if at >= size else is_changed))
        self.contested += [
            f"{table.name}.{name}"
            for name in group.derived
            if (table.table.id, name.lower()) in self._statements.assigned
        ]
        is_by_trigger = set(group.columns[size:]) <= {*group.derived, *group.generated} and bool(group.derived)
        self._keep(table, group, is_by_trigger=is_by_trigger)
        if group.derived and not is_by_trigger:
            self.by_triggers[table.name] += group.count

    def _keep(self, table: TrackedTable, group: ChangedRows, *, is_by_trigger: bool) -> None:
        add_row_counts(self.counts, {table.name: {group.action: group.count}})
        if is_by_trigger:
            self.by_triggers[table.name] += group.count
        keys = chain(*group.before[: group.key_size], *group.after[: group.key_size])
        if table.has_key and None not in keys:
            self.groups.append(group)
        elif not is_by_trigger:
            self.keyless.append(table.name)

    def _group(self, table: TrackedTable, action: Action, places: Sequence[int]) -> ChangedRows:
        """Return an empty group for these columns, which says who sets each of them."""
        columns = [table.columns[at] for at in places]
        group = ChangedRows(
            table=table.name,
            reference=table.reference,
            action=action,
            key_size=len(table.key),
            columns=[column.name for column in columns],
            kinds=[self._schema.kind_of(column) for column in columns],
            generated=[column.name for column in columns if column.is_generated],
        )
        for column in columns[len(table.key) :] if self._schema.triggers else ():
            setter = _Setter.JOB if column.is_generated else self._setter(table, action, column.name.lower())
            if setter is not _Setter.JOB:
                (group.automatic if setter is _Setter.OWN_TRIGGER else group.derived).append(column.name)
        return group

    def _setter(self, table: TrackedTable, action: Action, column: str) -> _Setter:
        """Tell who sets a column. A trigger that assigns it comes first, and then a statement that names it."""
        id, place = table.table.id, (table.table.name.lower(), column)
        setters = [
            (trigger.table_id, each)
            for trigger in self._schema.triggers
            for each in trigger.assignments
            if each[:2] == place
        ]
        others = {table_id for table_id, _ in setters} - {id}
        may_have_fired = others & self._written and not self._statements.has_indirect_write
        if may_have_fired if action == "updated" else others:
            return _Setter.OTHER_TRIGGER
        if action != "updated" or self._is_named(table, column):
            is_overridden = any(each.overrides for table_id, each in setters if table_id == id)
            return _Setter.OWN_TRIGGER if is_overridden else _Setter.JOB
        # Nothing of the job's named the column, so a trigger whose text does not show it must have changed it.
        if not self._is_own(table):
            return _Setter.OTHER_TRIGGER
        return _Setter.OWN_TRIGGER if any(trigger.table_id == id for trigger in self._schema.triggers) else _Setter.JOB

    def _is_named(self, table: TrackedTable, column: str) -> bool:
        """Tell whether one of the job's statements, or a foreign key's cascade, may have set the column."""
        named = self._statements.named.get(table.table.id, ())
        cascading = (key.columns for key in self._schema.parents_of(table.table.id) if key.cascades)
        is_cascading = column in map(str.lower, chain.from_iterable(cascading))
        return self._statements.has_indirect_write or named is None or column in named or is_cascading

    def _is_own(self, table: TrackedTable) -> bool:
        """Tell whether the job wrote to the table, by a statement or through a cascade."""
        return not self._schema.triggers or self._statements.has_indirect_write or table.table.id in self._own_tables

    def _split_off_children(self, table: TrackedTable, rows: list[Cells]) -> tuple[list[Cells], list[Cells]]:
        """Split rows that a trigger inserted into those that refer to a new row, and must go with it, and the rest."""
        children: set[Cells] = set()
        for key in self._schema.parents_of(table.table.id) if table.has_key else ():
            for parent, before, after in self._observed.images:
                if parent.table.id == key.parent and key.parent != key.child:
                    new = [now for was, now in zip(before, after, strict=True) if now and not was]
                    parents = set(parent.values_at(key.parent_columns, new))
                    references = zip(rows, table.values_at(key.columns, rows), strict=True)
                    children.update(row for row, values in references if values in parents)
        return [row for row in rows if row in children], [row for row in rows if row not in children]

    @cached_property
    def _written(self) -> set[str]:
        return {images.table.table.id for images in self._observed.images}

    @cached_property
    def _own_tables(self) -> set[str]:
        own = set(self._statements.named)
        losing = {
            table.table.id
            for table, before, after in self._observed.images
            if any(
                was and (not now or self._has_new_key(table, was, now)) for was, now in zip(before, after, strict=True)
            )
        }
        keys = [key for key in self._schema.foreign_keys if key.cascades and key.parent in losing]
        while reached := {key.child for key in keys if key.parent in own} - own:
            own |= reached
        return own

    def _has_new_key(self, table: TrackedTable, was: Cells, now: Cells) -> bool:
        keys = self._schema.children_of(table.table.id)
        return any(was[at] != now[at] for key in keys if key.cascades for at in table.places_of(key.parent_columns))


def _differing(before: Sequence[Any], after: Sequence[Any]) -> list[bool]:
    if all(map(is_, map(type, before), map(type, after))):
        return list(map(ne, before, after))
    return list(map(differs, before, after))


def _only_changed(column: Sequence[Any], is_row_changed: list[bool], is_cell_changed: list[bool]) -> list[Any]:
    if all(is_cell_changed):
        return list(column)
    cells = zip(column, is_row_changed, is_cell_changed, strict=True)
    return [value if is_cell else None for value, is_row, is_cell in cells if is_row]
