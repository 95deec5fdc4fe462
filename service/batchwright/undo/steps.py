"""Deciding what an undo does to a row, from what it was, what the job wrote, and what it holds now."""

from typing import Any, NamedTuple

import msgspec

from batchwright.databases.observing.schema import Schema, TrackedTable
from batchwright.databases.types import Cells, Verb
from batchwright_events.changes import UndoShape, differs
from batchwright_events.shown import shown_value

EDITED_SINCE = "EditedSince"
_VALUE_CHARS = 300


class Step(NamedTuple):
    """One write to one row."""

    number: int
    verb: Verb
    key: Cells
    columns: tuple[str, ...] = ()
    values: Cells = ()


class Problem(NamedTuple):
    """Why a row was left alone. Without a `type` it is skipped. Only `detail` may hold the row's values."""

    message: str
    type: str = ""
    detail: str = ""
    cause: str = ""


_ALREADY = Problem("The row is already as it was before the job.")
_OVERWRITE = "Retry with overwrite to take it back all the same."


class Comparison:
    """Decides what to do with each record of one shape.

    A row has three states: `first` before the job, `wrote` as the job left it, and `now`. `interrupted` names the
    columns that somebody else edited between two of the job's changes.
    """

    def __init__(self, shape: UndoShape, schema: Schema, table: TrackedTable, *, overwrite: bool) -> None:
        self._shape, self._overwrite, names = shape, overwrite, shape.columns
        self._width, self._size = len(names), shape.key_size
        self._automatic = {at for at, name in enumerate(names) if name in shape.automatic}
        self._writable = [at for at, name in enumerate(names) if name not in shape.generated]
        self._derived = [at for at in self._writable if names[at] in shape.derived]
        self._compared = [at for at in self._writable if at not in self._automatic and at not in self._derived]
        cascading = {name.lower() for key in schema.parents_of(table.table.id) if key.cascades for name in key.columns}
        self._cascading = {at for at, name in enumerate(names) if name.lower() in cascading}
        self._others = tuple(names[self._size :])

    def keys(self, records: list[list[Any]]) -> list[Cells]:
        """Return the key that each record's row had when the job was done with it."""
        start = 1 + self._width if self._shape.action == "updated" else 1
        return [tuple(record[start : start + self._size]) for record in records]

    def decide(self, number: int, record: list[Any], now: Cells | None) -> Step | Problem:
        width, size, shape = self._width, self._size, self._shape
        first, interrupted = tuple(record[1 : 1 + width]), record[-1] or ()
        if shape.action == "updated":
            wrote = tuple(record[1 + width : -1])
            if now == wrote and not interrupted and first[:size] == wrote[:size]:
                return Step(number, "update", first[:size], self._others, first[size:])
            return self._for_updated(number, first, wrote, now, interrupted)
        if shape.action == "inserted":
            return self._for_inserted(number, first, now, interrupted)
        if shape.is_recount:
            return self._for_recount(number, first, now, interrupted)
        return self._for_deleted(number, first, now)

    def earlier_key(self, record: list[Any]) -> Cells:
        return tuple(record[1 : 1 + self._size])

    def is_back(self, record: list[Any], row: Cells | None) -> bool:
        """Tell whether a row under its earlier key has its earlier values, as it has once its parent's key is back."""
        first, wrote = record[1 : 1 + self._width], record[1 + self._width : -1]
        return row is not None and not any(
            differs(first[at], wrote[at]) and differs(first[at], row[at]) for at in self._compared
        )

    def _for_updated(
        self, number: int, first: Cells, wrote: Cells, now: Cells | None, interrupted: Any
    ) -> Step | Problem:
        table, names = self._shape.table, self._shape.columns
        changed = [at for at in self._writable if differs(first[at], wrote[at]) or names[at] in interrupted]
        if now is None:
            message = f"This row of {table} has been deleted since the job changed it."
            values = self._describe_values(first, changed, first, wrote, None)
            return Problem(message, EDITED_SINCE, f"{message} {values}")
        intact = [at for at in changed if not differs(now[at], wrote[at]) and names[at] not in interrupted]
        own = [at for at in changed if at not in self._automatic]
        if own and not any(differs(now[at], first[at]) for at in own):
            return _ALREADY
        edited = [at for at in own if at not in intact and (at not in self._cascading or differs(now[at], first[at]))]
        if edited and not self._overwrite:
            when = "between two of the job's changes" if names[edited[0]] in interrupted else "since the job wrote it"
            message = f"{table}.{names[edited[0]]} was edited {when}, and its row is left alone."
            values = self._describe_values(wrote, edited, first, wrote, now)
            return Problem(f"{message} {_OVERWRITE}", EDITED_SINCE, f"{values} {message} {_OVERWRITE}")
        if not (places := sorted({*intact, *edited})):
            return Problem("The job changed only what the database keeps by itself, and that has changed again.")
        return self._step(number, "update", wrote, places, first)

    def _for_inserted(self, number: int, wrote: Cells, now: Cells | None, interrupted: Any) -> Step | Problem:
        table, names = self._shape.table, self._shape.columns
        if now is None:
            return _ALREADY
        edited = [at for at in self._compared if differs(now[at], wrote[at]) or names[at] in interrupted]
        if edited and not self._overwrite:
            message = f"{table}.{names[edited[0]]} was edited since the job inserted the row, which is not deleted."
            values = self._describe_values(wrote, edited, None, wrote, now)
            return Problem(f"{message} {_OVERWRITE}", EDITED_SINCE, f"{values} {message} {_OVERWRITE}")
        return Step(number, "delete", wrote[: self._size])

    def _for_deleted(self, number: int, first: Cells, now: Cells | None) -> Step | Problem:
        if now is None:
            return self._step(number, "insert", first, self._writable, first)
        if not (edited := [at for at in self._compared if differs(now[at], first[at])]):
            return _ALREADY
        if self._overwrite:
            return self._step(number, "update", first, edited, first)
        message = f"Another row of {self._shape.table} has taken the key of one that the job deleted."
        values = self._describe_values(first, edited, first, None, now)
        return Problem(f"{message} {_OVERWRITE}", EDITED_SINCE, f"{values} {message} {_OVERWRITE}")

    def _for_recount(self, number: int, first: Cells, now: Cells | None, interrupted: Any) -> Step | Problem:
        if now is None or any(differs(now[at], first[at]) for at in self._compared):
            return Problem("The row is not back as it was, so what triggers keep in it is left alone.")
        if interrupted and not self._overwrite:
            column = f"{self._shape.table}.{interrupted[0]}"
            message = f"{column} changed between two of the job's changes, so its right value is not known. Check it."
            values = self._describe_values(first, self._derived, first, None, now)
            return Problem(message, EDITED_SINCE, f"{values} {message}")
        places = [at for at in self._derived if differs(now[at], first[at])]
        return self._step(number, "update", first, places, first) if places else _ALREADY

    def _step(self, number: int, verb: Verb, keyed: Cells, places: list[int], values: Cells) -> Step:
        names = tuple(self._shape.columns[at] for at in places)
        return Step(number, verb, keyed[: self._size], names, tuple(values[at] for at in places))

    def _describe_values(
        self, keyed: Cells, places: list[int], first: Cells | None, wrote: Cells | None, now: Cells | None
    ) -> str:
        """Describe the row's key, and the three values of each of these columns."""
        shape = self._shape

        def shown(row: Cells | None, at: int) -> str:
            text = msgspec.json.encode(shown_value(row[at], shape.kinds[at])).decode() if row else "no row"
            return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}…"

        def what_the_job_did(at: int) -> str:
            if first is None:
                return f"the job inserted {shape.columns[at]} as {shown(wrote, at)}"
            then = f"the job wrote {shown(wrote, at)}" if wrote else "the job deleted the row"
            return f"{shape.columns[at]} was {shown(first, at)}, {then}"

        key = " ".join(f"{shape.columns[at]}={shown(keyed, at)}" for at in range(self._size))
        values = (f"{what_the_job_did(at)}, and it is now {shown(now, at)}" for at in places)
        return f"{shape.table} {key}: {'; '.join(values)}."
