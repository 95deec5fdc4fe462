"""The changes that a dry run shows, in which long values are shortened."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchwright.databases.observing.observer import Images
from batchwright.databases.observing.schema import Schema
from batchwright.databases.originals import plain
from batchwright.databases.types import Cells
from batchwright_events import values
from batchwright_events.messages import truncate
from batchwright_events.shown import shown_value
from batchwright_events.types import Change


def sample_of(
    schema: Schema, images: Images, spellings: Mapping[str, str], keys: Mapping[str, list[str]]
) -> Iterator[Change]:
    """Yield the changed rows, with the table's name and key as job code gave them to a write helper, if it did."""
    table = images.table
    kinds, first = [schema.kind_of(column) for column in table.columns], 0 if table.has_key else len(table.key)
    key = keys.get(table.name) or [column.name for column in table.key if column.name in table.table.columns]

    def named(row: Cells | None) -> dict[str, Any] | None:
        if row is None:
            return None
        return {each.name: shown_value(row[at], kinds[at]) for at, each in enumerate(table.columns)}

    for before, after in zip(map(named, images.before), map(named, images.after), strict=True):
        row = before or after or {}
        old, new = (None if each is None else dict(list(each.items())[first:]) for each in (before, after))
        change = change_of(spellings.get(table.name, table.name), {n: row[n] for n in key if n in row}, old, new)
        if change.action not in ("unchanged", "missing"):
            yield change


def change_of(table: str, key: dict[str, Any], before: dict[str, Any] | None, after: dict[str, Any] | None) -> Change:
    """Describe one row's change from its values before and after. An update keeps only the columns that differ."""
    if before is not None and after is not None:
        differing = [column for column in after if repr(before.get(column)) != repr(after[column])]
        before, after = ({column: row.get(column) for column in differing} for row in (before, after))
        action = "updated" if differing else "unchanged"
    else:
        action = "inserted" if after is not None else "deleted" if before is not None else "missing"
    return Change(table, action, _shortened(key) or {}, _shortened(before), _shortened(after))


def _shortened(row: dict[str, Any] | None) -> dict[str, Any] | None:
    return row if row is None else {column: _short(plain(value)) for column, value in row.items()}


def _short(value: Any) -> Any:
    try:
        shown = values.to_json(value)
    except values.UnstorableValue:
        shown = str(value)
    return truncate(shown) if isinstance(shown, str) else shown
