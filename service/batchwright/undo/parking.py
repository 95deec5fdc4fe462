"""Moving a row out of the way of others for a moment, within the transaction that restores them all."""

from typing import Any

from batchwright.databases.observing.schema import Schema, TrackedTable
from batchwright.databases.types import Column
from batchwright.undo.steps import Step

_FIRST_SPARE_NUMBER = 30_000  # This fits a smallint, with room for a chunk's rows.


def parked(schema: Schema, table: TrackedTable, step: Step, place: int) -> tuple[Step | None, Step]:
    """Split a step into one that frees the row's unique values and references, if it has any, and the rest."""
    columns = table.table.columns
    referring = {name.lower() for key in schema.parents_of(table.table.id) for name in key.columns}
    nullable_references = [
        name
        for name, column in columns.items()
        if name.lower() in referring and not column.is_required and column not in table.key
    ]
    values = dict(zip(step.columns, step.values, strict=True))
    if step.verb == "delete":
        parking = Step(step.number, "update", step.key, tuple(nullable_references), (None,) * len(nullable_references))
        return parking if nullable_references else None, step
    if step.verb == "insert":
        later = {name: values[name] for name in nullable_references if values.get(name) is not None}
        parking = step._replace(values=tuple((values | dict.fromkeys(later)).values()))
        return parking if later else None, Step(step.number, "update", step.key, tuple(later), tuple(later.values()))
    unique = {name for index in table.table.unique for name in index.columns}
    spare = {
        name: _spare_value(columns[name], value, place, may_be_null=columns[name] not in table.key)
        for name, value in values.items()
        if name in nullable_references or (name in unique and name.lower() not in referring)
    }
    key = tuple(spare.get(column.name, part) for column, part in zip(table.key, step.key, strict=True))
    parking = Step(step.number, "update", step.key, tuple(spare), tuple(spare.values()))
    return parking if spare else None, step._replace(key=key)


def _spare_value(column: Column, like: Any, place: int, *, may_be_null: bool) -> Any:
    if may_be_null and not column.is_required:
        return None
    return -_FIRST_SPARE_NUMBER - place if isinstance(like, int | float) else str(-_FIRST_SPARE_NUMBER - place)
