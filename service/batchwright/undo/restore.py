"""Restoring one chunk's rows, in whatever order their constraints allow."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from batchwright.databases.dialect import Connection
from batchwright.databases.recording.change_recorder import ChangeRecorder
from batchwright.undo.parents import Parent, table_with_wrong_parent, without_parents
from batchwright.undo.parking import parked
from batchwright.undo.steps import EDITED_SINCE, Comparison, Problem, Step
from batchwright.undo.writing import Refused, TableWriter
from batchwright_events.changes import BLOCKED_BY_CONSTRAINT, UndoShape

_SAVEPOINT = "batchwright_undo"
_Planned = tuple[TableWriter, Step]


class NeedsSavepoints(Exception):
    """A write was refused where there was no savepoint, so the chunk must run again with them."""


class Restorer:
    """Restores one chunk's rows. Most chunks violate no constraint, so savepoints are set only on request."""

    def __init__(
        self,
        connection: Connection,
        recorder: ChangeRecorder,
        shapes: list[UndoShape],
        *,
        overwrite: bool,
        uses_savepoints: bool,
    ) -> None:
        self._connection, self._recorder, self._shapes = connection, recorder, shapes
        self._overwrite, self._uses_savepoints = overwrite, uses_savepoints
        self.problems: dict[int, Problem] = {}
        self._blocked: dict[int, _Planned] = {}
        self._parents: dict[int, list[Parent]] = {}

    def restore(self, records: dict[int, list[Any]]) -> None:
        """Restore the rows, and leave in `problems` the reason for each one that was left alone."""
        records, self._parents = without_parents(records)
        if not self._recorder.schema.triggers:
            self._restore_in_any_order(records)
        elif not self._uses_savepoints:
            self._restore_in_any_order(records)
            try:
                self._connection.check_constraints()
            except self._connection.DriverError:
                raise NeedsSavepoints from None
        else:
            self._restore_valid_parts(records)

    def _restore_valid_parts(self, records: dict[int, list[Any]]) -> None:
        """Halve the rows until those that a deferred trigger refuses stand alone.

        At the commit its message would fail the whole chunk, and show viewers any value that it quotes.
        """
        with self._savepoint() as roll_back:
            self._restore_in_any_order(records)
            if not (error := self._deferred_error()):
                return
            roll_back()
        if len(records) == 1:
            [(number, record)] = records.items()
            message = f"The database refuses to take this row of {self._shapes[record[0]].table} back."
            self.problems[number] = Problem(message, "IntegrityError", f"{message} {error}", BLOCKED_BY_CONSTRAINT)
            return
        numbers, half = list(records), len(records) // 2
        self.problems = {number: problem for number, problem in self.problems.items() if number not in records}
        for part in (numbers[:half], numbers[half:]) if numbers else ():
            self._restore_valid_parts({number: records[number] for number in part})

    def _deferred_error(self) -> str:
        """Return the message of any deferred check that would fail now, and leave all of them deferred."""
        with self._savepoint() as roll_back:
            try:
                self._connection.check_constraints()
            except self._connection.DriverError as error:
                message = str(error)
            else:
                message = ""
            roll_back()
        return message

    def _restore_in_any_order(self, records: dict[int, list[Any]]) -> None:
        while records:
            self._blocked = {}
            by_shape: defaultdict[int, list[int]] = defaultdict(list)
            for number, record in records.items():
                by_shape[record[0]].append(number)
            for index, numbers in by_shape.items():
                self._restore_shape(self._shapes[index], numbers, list(map(records.__getitem__, numbers)))
            if len(self._blocked) == len(records):
                self._restore_cycles(list(self._blocked.values()))
                return
            # A chain of rows that stand in the wrong order needs only one more pass in the opposite order.
            records = {number: records[number] for number in reversed(self._blocked)}
            for number in records:
                del self.problems[number]

    def _restore_shape(self, shape: UndoShape, numbers: list[int], records: list[list[Any]]) -> None:
        writer = self._writer(shape)
        if isinstance(writer, Problem):
            self.problems |= dict.fromkeys(numbers, writer)
            return
        schema, table = self._recorder.schema, writer.table
        columns = [table.table.columns[name] for name in shape.columns]
        comparison = Comparison(shape, schema, table, overwrite=self._overwrite)
        keys = comparison.keys(records)
        steps: list[Step] = []
        for number, record, key, now in zip(numbers, records, keys, schema.read(table, keys, columns), strict=True):
            decision = comparison.decide(number, record, now)
            if isinstance(decision, Step):
                steps.append(decision)
            elif now is None and (earlier := comparison.earlier_key(record)) != key:
                is_back = comparison.is_back(record, schema.read(table, [earlier], columns)[0])
                self.problems |= {} if is_back else {number: decision}
            else:
                self.problems[number] = decision
        problems = writer.blocked_by_children(steps)
        free = [step for step in steps if step.number not in problems] if problems else steps
        if free and self._try(partial(self._write_and_check, writer, free), writer):
            for step in free:
                if problem := self._try(partial(self._write_and_check, writer, [step]), writer):
                    problems[step.number] = problem
        self.problems |= problems
        for step in steps if problems else ():
            if step.number in problems and problems[step.number].cause:
                self._blocked[step.number] = writer, step

    def _write_and_check(self, writer: TableWriter, steps: list[Step]) -> None:
        writer.write(steps)
        self._check(writer, steps)

    def _check(self, writer: TableWriter, steps: list[Step]) -> None:
        writer.check(steps)
        parents = (parent for step in steps for parent in self._parents.get(step.number, ()))
        schema = self._recorder.schema
        if table := table_with_wrong_parent(self._connection, schema, self._shapes, parents, overwrite=self._overwrite):
            message = (
                f"This row of {writer.table.name} is left alone, since the row of {table} that it would refer to is "
                "not its parent as it was. Retry once that parent is back, or with overwrite if it was only edited."
            )
            raise Refused(Problem(message, EDITED_SINCE, cause=BLOCKED_BY_CONSTRAINT))

    def _restore_cycles(self, blocked: list[_Planned]) -> None:
        """Restore rows that are each other's obstacle, such as two that swapped a unique value.

        All are parked first. If some still cannot be restored, that is rolled back, and the rest try without them.
        """
        used_savepoints, self._uses_savepoints = self._uses_savepoints, True
        while len(blocked) > 1:
            with self._savepoint() as roll_back:
                self._connection.defer_constraints()
                remaining = [(writer, self._park(writer, step, at)) for at, (writer, step) in enumerate(blocked)]
                failed = {step.number for _, step in self._write_until_stuck(remaining)}
                for writer, step in remaining:
                    if step.number not in failed and self._try(partial(self._check, writer, [step]), writer):
                        failed.add(step.number)
                if not failed:
                    for _, step in blocked:
                        del self.problems[step.number]
                    break
                roll_back()
            blocked = [each for each in blocked if each[1].number not in failed]
        self._uses_savepoints = used_savepoints

    def _park(self, writer: TableWriter, step: Step, place: int) -> Step:
        """Give a row values that are in no other's way, and return the step that is then left to do."""
        parking, rest = parked(self._recorder.schema, writer.table, step, place)
        return rest if parking and not self._try(partial(writer.write, [parking]), writer) else step

    def _write_until_stuck(self, planned: list[_Planned]) -> list[_Planned]:
        """Carry out steps for as long as any succeeds, and return those that are left."""
        while True:
            left = [
                (writer, step)
                for writer, step in planned
                if writer.blocked_by_children([step]) or self._try(partial(writer.write, [step]), writer)
            ]
            if len(left) in (0, len(planned)):
                return left
            planned = left[::-1]

    def _try(self, work: Callable[[], None], writer: TableWriter) -> Problem | None:
        """Do all of the work or none, and return what kept it from being done."""
        connection = self._connection
        if not self._uses_savepoints:
            try:
                work()
            except (Refused, connection.DriverError):
                raise NeedsSavepoints from None
            return None
        with self._savepoint() as roll_back:
            try:
                work()
            except (Refused, connection.DriverError) as error:
                roll_back()
                if isinstance(error, Refused):
                    return error.problem
                # The database's message may quote the row.
                message = f"The database refuses to take this row of {writer.table.name} back."
                cause = BLOCKED_BY_CONSTRAINT if isinstance(error, connection.IntegrityError) else ""
                return Problem(
                    message, "IntegrityError" if cause else type(error).__name__, f"{message} {error}", cause
                )
        return None

    @contextmanager
    def _savepoint(self) -> Iterator[Callable[[], None]]:
        """Set a savepoint for the block, and yield a function that rolls back to it."""

        def roll_back() -> None:
            self._connection.roll_back_to(_SAVEPOINT)
            self._recorder.rolled_back_to(_SAVEPOINT)

        self._connection.fetch(f"SAVEPOINT {_SAVEPOINT}")
        self._recorder.savepoint(_SAVEPOINT)
        yield roll_back
        self._connection.fetch(f"RELEASE {_SAVEPOINT}")
        self._recorder.released(_SAVEPOINT)

    def _writer(self, shape: UndoShape) -> TableWriter | Problem:
        found = self._connection.table(shape.reference)
        table = self._recorder.schema.tracked(found.id) if found else None
        if table is None:
            return Problem(f"There is no table {shape.table} any more.", "SchemaChanged")
        if gone := [name for name in shape.columns if name not in table.table.columns]:
            return Problem(f"The table {shape.table} has no column {gone[0]} any more.", "SchemaChanged")
        if [column.name for column in table.key] != shape.columns[: shape.key_size]:
            return Problem(
                f"The table {shape.table} no longer has the key that its rows were recorded by.", "SchemaChanged"
            )
        return TableWriter(self._connection, self._recorder, table, shape)
