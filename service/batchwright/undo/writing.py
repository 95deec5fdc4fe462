"""Carrying out an undo's steps in one table, and checking that each did what it was meant to."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from batchwright.databases.dialect import Connection
from batchwright.databases.observing.schema import ForeignKey, TrackedTable
from batchwright.databases.recording.change_recorder import ChangeRecorder
from batchwright.databases.types import Cells, Write
from batchwright.undo.steps import EDITED_SINCE, Problem, Step
from batchwright_events.changes import BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT, UndoShape, differs

_OTHER = "batchwright_other"


class Refused(Exception):
    """A step was carried out, and must be rolled back."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class TableWriter(NamedTuple):
    connection: Connection
    recorder: ChangeRecorder
    table: TrackedTable
    shape: UndoShape

    def write(self, steps: Iterable[Step]) -> None:
        alike: defaultdict[tuple[str, tuple[str, ...]], list[Step]] = defaultdict(list)
        for step in steps:
            alike[step.verb, step.columns].append(step)
        inserts = [step for (verb, _), some in alike.items() if verb == "insert" for step in some]
        keys = self._keys_of_trigger_children() if inserts else []
        earlier = [self._children(key, inserts) for key in keys]
        self.recorder.write(self.table.name, map(self._statement, alike.values()))
        # A trigger may give each new row a child, as a user gets a profile. The undo brings back the real one instead.
        for key, children in zip(keys, earlier, strict=True):
            child = self.recorder.schema.tracked(key.child)
            if made := list(self._children(key, inserts) - children):
                self.recorder.write(child.name, [Write("delete", child.table, [], child.key, made, [])])

    def blocked_by_children(self, steps: list[Step]) -> dict[int, Problem]:
        """Return a problem for each step that would delete a row to which another row refers."""
        schema, problems = self.recorder.schema, {}
        numbers = {step.key: step.number for step in steps if step.verb == "delete"}
        for key in schema.children_of(self.table.table.id) if numbers else ():
            child = schema.tracked(key.child)
            tests = self._join_condition(key.columns, key.parent_columns)
            if key.child == key.parent:
                names = tuple(column.name for column in child.key)
                tests += f" AND NOT ({self._join_condition(names, names)})"
            message = (
                f"This row of {self.table.name} has gained rows in {child.name} that refer to it, and is not deleted."
            )
            for row in self._matching(
                list(numbers), f"EXISTS (SELECT 1 FROM {child.table.quoted} AS {_OTHER} WHERE {tests})"
            ):
                problems[numbers[row]] = Problem(message, EDITED_SINCE, cause=BLOCKED_BY_CHILDREN)
        return problems

    def check(self, steps: list[Step]) -> None:
        """After the steps, raise Refused if one broke a deferred foreign key, or if a trigger kept it from its aim."""
        schema, id = self.recorder.schema, self.table.table.id
        for key in schema.parents_of(id):
            if key.is_deferred:
                self._check_parents(key, steps)
        if any(trigger.table_id == id for trigger in schema.triggers):
            # A trigger may have filled in a new row's columns, such as the time at which it was created.
            self.write(self._corrections([step for step in steps if step.verb == "insert"], ()))
            for step in self._corrections(steps, (*self.shape.automatic, *self.shape.derived)):
                what = f"{self.table.name}.{step.columns[0]}" if step.columns else f"the row of {self.table.name}"
                raise Refused(Problem(f"A trigger does not let {what} go back to what it was.", "NotRestored"))

    def _keys_of_trigger_children(self) -> list[ForeignKey]:
        """Return the foreign keys to this table from the tables into which its triggers insert."""
        schema, id = self.recorder.schema, self.table.table.id
        inserted = {name for trigger in schema.triggers if trigger.table_id == id for name in trigger.tables_inserted}
        children = ((key, schema.tracked(key.child)) for key in schema.children_of(id) if inserted and key.child != id)
        return [key for key, child in children if child.has_key and child.table.name.lower() in inserted]

    def _children(self, key: ForeignKey, inserts: list[Step]) -> set[Cells]:
        """Return the keys of the rows that refer to the inserted ones."""
        child = self.recorder.schema.tracked(key.child)
        rows = [dict(zip(map(str.lower, step.columns), step.values, strict=True)) for step in inserts]
        parents = [tuple(row.get(name.lower()) for name in key.parent_columns) for row in rows]
        by = [child.columns[at] for at in child.places_of(key.columns)]
        return set(self.recorder.schema.select(child, by, parents, child.key))

    def _check_parents(self, key: ForeignKey, steps: list[Step]) -> None:
        columns, quote = set(map(str.lower, key.columns)), self.connection.dialect.quote
        keys = [self._key_after(step) for step in steps if not columns.isdisjoint(map(str.lower, step.columns))]
        parent = self.recorder.schema.tracked(key.parent)
        filled = " AND ".join(f"{quote(name)} IS NOT NULL" for name in key.columns)
        refers = self._join_condition(key.parent_columns, key.columns)
        found = f"SELECT 1 FROM {parent.table.quoted} AS {_OTHER} WHERE {refers}"
        if self._matching(keys, f"{filled} AND NOT EXISTS ({found})"):
            message = f"This row of {self.table.name} would refer to a row of {parent.name} that is not there."
            raise Refused(Problem(message, "IntegrityError", cause=BLOCKED_BY_CONSTRAINT))

    def _corrections(self, steps: list[Step], ignored: tuple[str, ...]) -> list[Step]:
        """Return an update for each step whose row is not as the step meant it to be."""
        places = {column.name: at for at, column in enumerate(self.table.columns)}
        keys, left = list(map(self._key_after, steps)), []
        for step, key, row in zip(steps, keys, self.recorder.schema.read(self.table, keys), strict=True):
            if (row is None) != (step.verb == "delete"):
                raise Refused(Problem(f"A trigger does not let the row of {self.table.name} go back.", "NotRestored"))
            wanted = zip(step.columns, step.values, strict=True)
            if row and (wrong := {n: v for n, v in wanted if n not in ignored and differs(row[places[n]], v)}):
                left.append(Step(step.number, "update", key, tuple(wrong), tuple(wrong.values())))
        return left

    def _key_after(self, step: Step) -> Cells:
        values = dict(zip(step.columns, step.values, strict=True))
        return tuple(values.get(column.name, part) for column, part in zip(self.table.key, step.key, strict=True))

    def _matching(self, keys: list[Cells], condition: str) -> list[Cells]:
        return self.recorder.schema.select(self.table, self.table.key, keys, self.table.key, condition=condition)

    def _join_condition(self, others: tuple[str, ...], own: tuple[str, ...]) -> str:
        quote, table = self.connection.dialect.quote, self.table.table.quoted
        return " AND ".join(f"{_OTHER}.{quote(a)} = {table}.{quote(b)}" for a, b in zip(others, own, strict=True))

    def _statement(self, steps: list[Step]) -> Write:
        verb, table = steps[0].verb, self.table.table
        columns = [table.columns[name] for name in steps[0].columns]
        if verb == "insert":
            return Write(verb, table, columns, [], [step.values for step in steps], [])
        rows = [step.values + step.key for step in steps]
        return Write(verb, table, columns, self.table.key, rows, columns, has_distinct_keys=True)
