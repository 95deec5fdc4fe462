"""Pairing the values that job code writes with the database text that they were read from, their `Original`.

Most values are recognised by their identity. The rest are traced through the row that they came in: None, which may be
a JSON null; JSON's numbers and booleans; and whatever job code has copied.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from batchwright.databases.originals import is_same, is_unchanged, original_of
from batchwright.databases.reads import Reads, is_json_null
from batchwright.databases.records import UNKNOWN, ReadRow, Record, assigned_in, read_row_of
from batchwright.databases.types import Carried, Original

_Row = Mapping[str, Any]
_UNCLEAR = object()


def carry(reads: Reads, rows: Sequence[_Row], field: str) -> list[Any]:
    """Return each row's value for the field, wrapped with the text that it was read from wherever that is known."""
    return _FieldTracer(reads, rows, field).values()


def carry_binds(reads: Reads, params: Sequence[_Row]) -> Sequence[_Row]:
    """Return a statement's sets of parameters, with each value wrapped with its database text where that is known."""
    if not (reads.has_originals or any(read_row_of(each) or any(map(original_of, each.values())) for each in params)):
        return params
    carried = [{name: _peek(each, name) for name in each} for each in params]
    for name in {name for each in params for name in each}:
        having = [place for place, each in enumerate(params) if name in each]
        for place, value in zip(having, carry(reads, [params[place] for place in having], name), strict=True):
            carried[place][name] = value
    return carried


class _FieldTracer:
    """A search for the cells that one field's values were read from, across all the rows of a write."""

    def __init__(self, reads: Reads, rows: Sequence[_Row], field: str) -> None:
        self._reads, self._rows, self._field, self._name = reads, rows, field, str(field).lower()
        self._sources = cache(lambda place: reads.sources_of(rows[place]))
        self._is_set_for_all = cache(self._find_if_set_for_all)
        self._copies = cache(self._find_if_copies)

    def values(self) -> list[Any]:
        return [self._value(place, _peek(row, self._field)) for place, row in enumerate(self._rows)]

    def _value(self, place: int, value: Any) -> Any:
        """Return one row's value, as a `Carried` if it was read as an `Original` or may stand for a JSON null."""
        if original := original_of(value):
            return Carried(value, original, not is_unchanged(value, original))
        may_have_one = self._reads.json_null_fields if value is None else self._reads.has_originals
        if not (may_have_one or read_row_of(self._rows[place])):
            return value
        cell = self._cell(place)
        if value is None:
            cell = self._renamed_null(place) if cell is UNKNOWN else cell
            if cell is _UNCLEAR and not self._is_set_for_all():
                return Carried(None, None)
        if type(cell) is not Original:
            return value
        if not is_unchanged(value, cell):
            return Carried(value, cell, is_edited=True) if isinstance(value, dict | list) else value
        # None equals a JSON null, and 30 days equal a month, but a value that job code has set is taken literally.
        return value if isinstance(value, timedelta | None) and self._is_set(place) else Carried(value, cell)

    def _cell(self, place: int) -> Any:
        """Return the cell of this field's name in the row that the row at `place` was made from.

        The result is UNKNOWN if there is no such cell, and _UNCLEAR if the cell may or may not be a JSON null.
        """
        is_own = read_row_of(self._rows[place]) is not None
        sources = [each for each in self._sources(place) if is_own or _was_accessed(self._name, each)]
        cells = {_cell_named(self._name, source) for source in sources} - {UNKNOWN}
        if len(cells) == 1:
            return cells.pop()
        is_unclear = any(map(is_json_null, cells)) or (
            not self._sources(place) and self._reads.has_given_json_null(self._name)
        )
        return _UNCLEAR if is_unclear else None if cells else UNKNOWN

    def _is_set(self, place: int) -> bool:
        """Tell whether job code has deliberately set this field in the row at `place`.

        Assigning every field, as a loop that cleans them does, counts as setting none.
        """
        assigned = assigned_in(self._rows[place])
        return (self._field in assigned and len(assigned) < len(self._rows[place])) or self._is_set_for_all()

    def _find_if_set_for_all(self) -> bool:
        """Tell whether all rows have the same value in this field, though some were read with another."""
        first = _peek(self._rows[0], self._field)
        if not all(is_same(_peek(row, self._field), first) for row in self._rows):
            return False
        cells = map(self._cell, range(len(self._rows)))
        return any(type(cell) is Original and not is_unchanged(first, cell) for cell in cells)

    def _renamed_null(self, place: int) -> Any:
        """Look for a JSON null that was read under another name and copied into this field."""
        used = {str(field).lower() for field in self._rows[place]}
        nulls = {
            name: cells[position]
            for layout, cells in self._sources(place)
            for name, position in layout.positions.items()
            if name not in used and is_json_null(cells[position]) and _was_accessed(name, (layout, cells))
        }
        verdicts = {name: self._copies(name) for name in nulls}
        copied = [nulls[name] for name, copies in verdicts.items() if copies]
        return copied[0] if copied else _UNCLEAR if None in verdicts.values() else None

    def _find_if_copies(self, name: str) -> bool | None:
        """Tell whether the rows show this field to be a copy of the column `name`. Return None if they show nothing."""
        verdict = None
        for place, row in enumerate(self._rows):
            if len(sources := self._sources(place)) == 1:
                cell = _cell_named(name, sources[0])
                if type(cell) is Original and not is_json_null(cell):
                    if is_unchanged(_peek(row, self._field), cell):
                        return True
                    verdict = False
        return verdict


def _was_accessed(name: str, source: ReadRow) -> bool:
    """Tell whether job code has accessed this field in any row of the query that `source` came from."""
    layout = source[0]
    return name in layout.positions and layout.fields[layout.positions[name]] in layout.fields_seen


def _cell_named(name: str, source: ReadRow) -> Any:
    layout, cells = source
    return cells[layout.positions[name]] if name in layout.positions else UNKNOWN


def _peek(row: _Row, field: str) -> Any:
    """Return a row's value without recording that job code has accessed the field."""
    return dict.__getitem__(row, field) if isinstance(row, Record) else row[field]
