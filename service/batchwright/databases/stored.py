"""Storing database values in the ledger without losing their exact text, or the table columns that they came from.

The ledger keeps each such value beside a note. Views show the value, and workers restore the rest from the note:

- A value's note is `[dialect, type, text]`. The text is None where it is just the value written as JSON.
- A row's note is `[layout, cells, assigned]`. `layout` is an index into the job's list of layouts, or None for a row in
  a job's state. `cells` has, by field, the cells that were read and that the row's own values no longer show, each as a
  list of one plain value or as a value's note. `assigned` lists the fields that job code has set.

These notes are part of the ledger's format.
"""

import json
import re
from collections.abc import Callable, Iterable
from copy import copy
from datetime import timedelta
from decimal import Decimal
from typing import Any

from batchwright.authoring.errors import UsageError
from batchwright.databases.originals import is_json_text_of, is_same, is_unchanged, load, original_of
from batchwright.databases.reads import Reads, is_json_null
from batchwright.databases.records import UNKNOWN, Layout, ReadRow, Record, as_record, assigned_in, read_row_of
from batchwright.databases.types import Origin, Original, as_one, every_origin
from batchwright_events import values
from batchwright_events.types import RowLayout
from batchwright_events.values import Annotated

_MOST_LAYOUTS = 100
_ARRAY_BOUNDS = re.compile(r"\[-?\d+:")
_NEVER_ANNOTATED = frozenset({type(None), bool, int, bytes})


class Annotator:
    """An encoder's first pass, which adds a note for the ledger to each value and row read from a database.

    Without `origins`, a row's table columns are not recorded. With `reads`, a plain dict is traced to the row that it
    was made from.
    """

    def __init__(
        self,
        origins: Callable[[Layout], list[Origin | None]] | None = None,
        reads: Callable[[], Reads | None] = lambda: None,
        *,
        typed: bool = False,
    ) -> None:
        self.layouts: list[RowLayout] = []
        self._origins, self._reads, self._typed = origins, reads, typed
        self._places: dict[Layout, int | None] = {}

    def annotate(self, value: Any, depth: int = 0) -> Any:
        """Return a copy of the value, with notes, for `values.encode`.

        Later changes to the value do not affect the copy.
        """
        kind = type(value)
        if kind in _NEVER_ANNOTATED or depth > values.MAX_NESTING:
            return value
        if (original := original_of(value)) and is_unchanged(value, original):
            return _annotate_value(value, original)
        if kind is list or kind is tuple:
            if not original and any(item is None for item in value):
                self._refuse_loose_json_null(value)
            return kind(self.annotate(item, depth + 1) for item in value)
        if kind is set:
            return set(value)
        if (fields := _fields_of(value, typed=self._typed)) is None:
            return values.plain(value)
        plain = {name: self.annotate(item, depth + 1) for name, item in fields.items()}
        # A subclass of dict, such as defaultdict, keeps its type.
        if isinstance(value, dict) and kind is not dict and not isinstance(value, Record):
            (same_kind := copy(value)).clear()
            for name, item in plain.items():
                same_kind[name] = item
            return same_kind
        if read := read_row_of(value):
            return Annotated(plain, self._row_note(fields, read, assigned_in(value)))
        if original or not (reads := self._reads()):
            return plain
        if len(found := reads.sources_of(fields, needs_evidence=True)) == 1:
            return Annotated(plain, self._row_note(fields, found[0], _set_fields(fields, found[0])))
        if reads.may_have_dropped(fields):
            raise UsageError(
                "start has made copies of more rows than can be traced to where they were read, so writing them back "
                "could overwrite later edits. Return the rows themselves, or yield each copy as it is made."
            )
        return plain

    def _refuse_loose_json_null(self, items: Iterable[Any]) -> None:
        """Raise UsageError if a None in a list or tuple may be a JSON null, which would be stored as a plain None."""
        if (reads := self._reads()) and (names := list(filter(reads.has_given_json_null, reads.json_null_fields))):
            for layout, cells in reads.sources_of({str(place): item for place, item in enumerate(items)}):
                for name in set(names).intersection(layout.positions):
                    if is_json_null(cells[layout.positions[name]]):
                        raise UsageError(
                            f"start has taken a JSON null out of the field {name}, where it would become a plain None. "
                            "Return the row itself, or a dict that has the field under its own name."
                        )

    def _row_note(self, fields: dict[str, Any], read: ReadRow, assigned: tuple[str, ...]) -> list[Any]:
        """Return the note from which a worker can rebuild the cells that this row was read with."""
        layout, cells = read
        kept: dict[str, list[Any]] = {}
        for field, cell in zip(layout.fields, cells, strict=True):
            value = fields.get(field, UNKNOWN)
            if type(cell) is Original:
                is_shown = original_of(value) == cell and is_unchanged(value, cell)
                if not is_shown and (value is not UNKNOWN or (is_json_null(cell) and field in layout.fields_seen)):
                    kept[field] = [cell.dialect, cell.type, cell.text]
            elif value is not UNKNOWN and cell is not UNKNOWN and (not is_same(value, cell) or original_of(value)):
                kept[field] = [cell]
        return [self._place(layout), kept, list(assigned)]

    def _place(self, layout: Layout) -> int | None:
        """Return the layout's index in `layouts`, adding it if it is new, or None if it is not to be stored."""
        if layout not in self._places:
            self._places[layout] = None
            if self._origins and len(self.layouts) < _MOST_LAYOUTS:
                stored = _row_layout(layout, self._origins(layout))
                if stored not in self.layouts:
                    self.layouts.append(stored)
                self._places[layout] = self.layouts.index(stored)
        return self._places[layout]


def _set_fields(fields: dict[str, Any], read: ReadRow) -> tuple[str, ...]:
    """Return the fields that `start` must have set itself in a dict that it built from this row."""
    layout, cells = read
    return tuple(
        name
        for name, cell in zip(layout.fields, cells, strict=True)
        if name in fields and (name not in layout.fields_seen if type(cell) is Original else fields[name] is not cell)
    )


def _fields_of(value: Any, *, typed: bool) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return dict(dict.items(value)) if isinstance(value, Record) else dict(value)
    return values.fields_of(value) if typed else None


def _annotate_value(value: Any, original: Original) -> Annotated:
    try:
        shown = values.encode(value)
    except values.UnstorableValue:  # The value is a range, or JSON that is nested too deeply.
        return Annotated(original.text, [original.dialect, original.type, original.text])
    text = None if is_json_text_of(value, original.text) else original.text
    return Annotated(values.Encoded(shown), [original.dialect, original.type, text])


class Restorer:
    """A decoder of the ledger's values, which rebuilds records and their exact database text from the stored notes."""

    def __init__(self, layouts: list[RowLayout]) -> None:
        self._layouts = [_stored_layout(layout) for layout in layouts]
        self.decode = values.Decoder(self._restore).decode

    def corrected(self, stored: Any, correction: Any) -> Any:
        """Apply a user's correction to a stored record.

        The fields that it leaves alone keep what they were read with.
        """
        record, shown, wanted = self.decode(stored), values.decode(stored), values.decode(correction)
        if not isinstance(record, dict) or not isinstance(wanted, dict):
            return wanted
        alike = {name for name, value in wanted.items() if name in shown and is_same(value, shown[name])}
        fields = {name: record[name] if name in alike else value for name, value in wanted.items()}
        if not (read := read_row_of(record)):
            return fields
        layout, cells = read
        known = tuple(cell if field in alike else UNKNOWN for field, cell in zip(layout.fields, cells, strict=True))
        return as_record(fields, (layout, known), assigned_in(record))

    def _restore(self, value: Any, note: list[Any]) -> Any:
        if isinstance(note[0], str):
            dialect, type_id, text = note
            return load(Original(dialect, type_id, text if text is not None else json.dumps(value, ensure_ascii=False)))
        place, kept, assigned = note
        layout = Layout("", list(value | kept)) if place is None else self._layouts[place]
        layout.fields_seen.update(kept.keys() - value.keys())
        cells = [
            _cell(kept[field]) if field in kept else original_of(item := value.get(field, UNKNOWN)) or item
            for field in layout.fields
        ]
        if place is None:  # A row in a job's state may have gained lists or dicts, which cannot be cells.
            cells = [UNKNOWN if isinstance(cell, list | dict | set) else cell for cell in cells]
        return as_record(value, (layout, tuple(cells)), tuple(assigned))


def _cell(note: list[Any]) -> Any:
    return note[0] if len(note) == 1 else Original(*note)


def _row_layout(layout: Layout, origins: list[Origin | None]) -> RowLayout:
    stored = RowLayout(layout.database, layout.fields, [])
    for position, origin in enumerate(origins):
        more = every_origin(origin)
        stored.origins.append(more.pop(0)[:3] if origin and origin.is_certain else None)
        stored.more_origins += [(position, *each[:4]) for each in more]
    return stored


def _stored_layout(stored: RowLayout) -> Layout:
    origins = [[Origin(*origin)] if origin else [] for origin in stored.origins]
    for more in stored.more_origins:
        origins[more[0]].append(Origin(*more[1:]))
    layout = Layout(stored.database, stored.fields)
    layout.is_stored, layout.origins = True, list(map(as_one, origins))
    return layout


def check_survives_json(value: Any, depth: int = 0, *, is_in_document: bool = False) -> None:
    """Raise UsageError if the value holds something from a database that a round trip through JSON would alter."""
    read, original = read_row_of(value), original_of(value)
    lost = [cell for cell in read[1] if is_json_null(cell)] if read else []
    if original and (
        (isinstance(value, str) and not is_in_document)
        or (isinstance(value, timedelta) and re.search("mon|year", original.text))
        or (isinstance(value, float) and Decimal(repr(value)) != Decimal(original.text))
        or (isinstance(value, list) and _ARRAY_BOUNDS.match(original.text))
    ):
        lost.append(original)
    if lost:
        raise UsageError(
            f"The database value {lost[0].text:.60} would not stay what it is in another job's parameters or requests, "
            "which are JSON. Pass the row's key, and read the row in that job."
        )
    fields = values.fields_of(value)
    parts = fields.values() if fields is not None else value if isinstance(value, list | tuple) else ()
    for part in parts if depth < values.MAX_NESTING else ():
        check_survives_json(part, depth + 1, is_in_document=is_in_document or original is not None)
