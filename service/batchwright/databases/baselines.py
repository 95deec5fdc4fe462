"""Finding the baseline of each row in a write: the values that the same row of the same table had when it was read.

A record that was read from `staging` and is written to `target` is unchanged, yet must be written in full. So a value
counts as read only if its query took it from the column that it is going to, in the row that the key names.

Where that is uncertain, as in a UNION of both tables, the value is always written. It is still compared with the row
as it is now, so that the write fails rather than overwrite what may be a later edit.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from operator import is_, itemgetter
from typing import Any, NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.databases.originals import is_same, original_of
from batchwright.databases.reads import Reads
from batchwright.databases.records import Layout, assigned_in, read_row_of, read_rows_of
from batchwright.databases.types import Carried, Cells, Origin, Write, every_origin


class Mention(NamedTuple):
    """One use of a table in a query, with the positions at which the query's rows hold that table's columns."""

    layout: Layout
    key: tuple[int, ...]
    positions: dict[str, int]  # The keys are column ids.
    # Each pair is a column's place in the write and its position in the query's rows, or None if it was not read.
    written: list[tuple[int, int | None]]
    uncertain: set[str]  # These columns may have come from elsewhere, so `written` has them as not read.


Baseline = tuple[Mention, Cells]
Origins = Callable[[Layout], list[Origin | None]]
# A column's id maps to its position in a query's rows, and to whether that origin is certain.
_Shown = dict[str, tuple[int, bool]]


def is_as_read(value: Any, cell: Any) -> bool:
    """Tell whether a value that is being written equals the cell that was read from the database."""
    return (not value.is_edited and value.original == cell) if type(value) is Carried else is_same(value, cell)


def is_shared(value: Any) -> bool:
    """Tell whether Python has one object for this value, so that its identity says nothing of where it came from."""
    if type(value) is Carried:
        return original_of(value.value) is None and isinstance(value.value, int | str | None)
    if isinstance(value, str | bytes):
        return len(value) < 2
    return value is None or (isinstance(value, int) and -5 <= value <= 256)


def is_the_object_read(value: Any, cell: Any) -> bool:
    """Tell whether the value is the very object that was read, which shows that job code left it alone."""
    if type(value) is Carried:
        return not value.is_edited and original_of(value.value) is cell
    return value is cell and not is_shared(value)


def key_of(baseline: Baseline) -> Cells:
    """Return the key of the row as it was read."""
    mention, cells = baseline
    return tuple([cells[position] for position in mention.key])


def baselines_of(write: Write, rows: list[Mapping[str, Any]], reads: Reads, origins: Origins) -> list[Baseline | None]:
    """Return, for each row of the write, that row as it was read from the same table, or None if it was not.

    The list may be empty if none of the columns to be written was read from that table.
    """
    mentions = Mentions(write, origins)
    searched = [mention for layout in reads.layouts() for mention in mentions[layout]]
    if not searched and set(map(type, rows)) == {dict}:
        return []
    if usual := _of_own_records(write, rows, mentions):
        return usual
    baselines: list[Baseline | None] = []
    split = len(write.columns)
    for row, values in zip(rows, write.rows, strict=True):
        key, read = values[split:], read_row_of(row)
        for mention in mentions[read[0]] if read else ():
            if read and _has_key(read[1], mention.key, key):
                baselines.append((mention, read[1]))
                break
        else:
            if read and write.verb in ("update", "delete") and assigned_in(row):
                _check_key_is_not_edited(write, row, mentions[read[0]])
            found = [(each, cells) for each in searched for cells in reads.with_key(each.layout, each.key, key)]
            baselines.append(found[0] if len(found) == 1 else _closest(found, values))
    return baselines


def _of_own_records(write: Write, rows: list[Mapping[str, Any]], mentions: "Mentions") -> list[Baseline | None] | None:
    """Settle the usual case a column at a time: the records of one query go back under the keys that they came with."""
    if not (read := read_rows_of(rows)):
        return None
    layouts, cells = zip(*read, strict=True)
    if len(set(layouts)) > 1 or not (found := mentions[layouts[0]]):
        return None
    for place, position in enumerate(found[0].key, len(write.columns)):
        if not all(map(is_, map(itemgetter(place), write.rows), map(itemgetter(position), cells))):
            return None
    return list(zip(repeat(found[0]), cells))


def _check_key_is_not_edited(write: Write, row: Mapping[str, Any], mentions: list[Mention]) -> None:
    """Refuse a record whose key job code has changed, since its write would go to another row, or to none."""
    key_fields = {mention.layout.fields[position] for mention in mentions for position in mention.key}
    if edited := sorted(key_fields.intersection(assigned_in(row))):
        raise UsageError(
            f"The job changed {edited[0]} in a record, and {write.verb} finds the row in {write.table.name} by that "
            "column. To change it, pass another column as key, or use ctx.db.execute. To write to the row that has the "
            "new value, pass a plain dict, such as dict(record)."
        )


def _has_key(cells: Cells, positions: tuple[int, ...], key: Cells) -> bool:
    if len(key) == 1:
        return key[0] is cells[positions[0]] or is_as_read(key[0], cells[positions[0]])
    return all(is_as_read(value, cells[position]) for value, position in zip(key, positions, strict=True))


def _closest(candidates: list[Baseline], values: Cells) -> Baseline | None:
    """Choose among several readings of one row: the one that shares most objects with `values`, or else the latest."""

    def objects_held(candidate: Baseline) -> int:
        mention, cells = candidate
        read = [*(at for _, at in mention.written), *mention.key]
        return sum(
            at is not None and is_the_object_read(value, cells[at]) for value, at in zip(values, read, strict=True)
        )

    return max(reversed(candidates), key=objects_held, default=None)


class Mentions(dict[Layout, list[Mention]]):
    """A cache of where each query's rows hold the key and the columns of the table that a write goes to."""

    def __init__(self, write: Write, origins: Origins) -> None:
        self._write, self._origins = write, origins

    def __missing__(self, layout: Layout) -> list[Mention]:
        write, key_ids = self._write, [column.id for column in self._write.key]
        # Mentions that have their key in the same fields are of the same row, and are merged.
        by_key: dict[tuple[int, ...], _Shown] = defaultdict(dict)
        for shown in self._shown_by_mention(layout):
            if all(id in shown for id in key_ids):
                is_key_certain = all(shown[id][1] for id in key_ids)
                merged = by_key[tuple(shown[id][0] for id in key_ids)]
                for id, (position, is_certain) in shown.items():
                    _show(merged, id, position, is_certain and is_key_certain)
        mentions = []
        for key, shown in by_key.items():
            if write.verb == "delete" or any(column.id in shown for column in write.columns):
                positions = {id: position for id, (position, _) in shown.items()}
                certain = {id: position for id, (position, is_certain) in shown.items() if is_certain}
                written = [(place, certain.get(column.id)) for place, column in enumerate(write.columns)]
                mentions.append(Mention(layout, key, positions, written, positions.keys() - certain.keys()))
        self[layout] = sorted(mentions, key=lambda mention: len(mention.uncertain))
        return self[layout]

    def _shown_by_mention(self, layout: Layout) -> Iterable[_Shown]:
        by_mention: dict[str, _Shown] = defaultdict(dict)
        for position, first in enumerate(self._origins(layout)):
            for origin in every_origin(first):
                if origin.table == self._write.table.id:
                    _show(by_mention[origin.mention], origin.column, position, origin.is_certain)
        return by_mention.values()


def _show(shown: _Shown, column: str, position: int, is_certain: bool) -> None:
    """Note a field that shows a column. The first such field counts, unless a later one is more certain."""
    if column not in shown or is_certain > shown[column][1]:
        shown[column] = position, is_certain
