"""The rows that one request or chunk has read, kept for finding the row that a plain dict was made from.

A `Record` knows its row. But job code also writes `{**record, "name": name}`, a dataclass, or a dict of a few fields.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from operator import itemgetter
from typing import Any

from batchwright import bounds
from batchwright.databases.dialect import size_of
from batchwright.databases.originals import is_same, original_of
from batchwright.databases.records import Layout, ReadRow, read_row_of
from batchwright.databases.types import Cells, Original

_GENERATION_BYTES = 16 * bounds.MB
_FEW_ROWS, _SAMPLE_ROWS, _DISTINCTIVE_COLUMNS = 8, 200, 3


def is_json_null(cell: Any) -> bool:
    return type(cell) is Original and len(cell.text) < 100 and cell.text.strip() == "null"


class Reads:
    """The rows that a request or chunk was given, and those that its queries returned.

    Only the latest query results are kept, so that a long stream does not fill memory.
    """

    def __init__(self, given: Iterable[tuple[Layout, list[Cells]]]) -> None:
        self._given: dict[Layout, _Rows] = defaultdict(_Rows)
        self._older: dict[Layout, _Rows] = {}
        self._recent: dict[Layout, _Rows] = defaultdict(_Rows)
        self._recent_bytes = 0
        self.has_originals = False
        self.json_null_fields: dict[str, Layout] = {}
        self._dropped: set[Layout] = set()
        for layout, rows in given:
            self._given[layout].rows += rows
        for layout, group in self._given.items():
            self._note_originals(layout, group.rows)

    def add(self, layout: Layout, rows: list[Cells]) -> None:
        if self._recent_bytes > _GENERATION_BYTES:
            self._dropped.update(self._older)
            self._older, self._recent, self._recent_bytes = self._recent, defaultdict(_Rows), 0
        self._recent[layout].rows += rows
        self._recent_bytes += size_of(rows)
        self._note_originals(layout, rows)

    def has_given_json_null(self, name: str) -> bool:
        """Tell whether job code has accessed a field of this name in which some row has a JSON null."""
        layout = self.json_null_fields.get(name)
        return layout is not None and layout.fields[layout.positions[name]] in layout.fields_seen

    def may_have_dropped(self, row: Mapping[str, Any]) -> bool:
        """Tell whether `row` looks like a whole copy of a row that was read but is no longer kept."""
        return any(len(layout.fields) > 1 and row.keys() >= set(layout.fields) for layout in self._dropped)

    def layouts(self) -> list[Layout]:
        return list(dict.fromkeys([*self._given, *self._older, *self._recent]))

    def with_key(self, layout: Layout, positions: tuple[int, ...], key: Cells) -> list[Cells]:
        """Return the kept rows of one query that hold `key` at these positions."""
        groups = (each[layout] for each in (self._given, self._older, self._recent) if layout in each)
        return [cells for group in groups for cells in group.matching(positions, key)]

    def sources_of(self, row: Mapping[str, Any], *, needs_evidence: bool = False) -> list[ReadRow]:
        """Return the read rows that `row` resembles most. There are several only if nothing tells them apart.

        With `needs_evidence`, a weak resemblance, such as one value under another name, is not enough.
        """
        if read := read_row_of(row):
            return [read]
        fields = {str(field).lower(): value for field, value in row.items()}
        candidates = [(layout, cells) for layout, group in self._groups() for cells in group.candidates(layout, fields)]
        scores = [_resemblance(fields, *candidate) for candidate in candidates]
        is_only_row = sum(len(group.rows) for _, group in self._groups()) == 1
        best = max([*scores, 2 if needs_evidence else 0 if is_only_row else 1])
        return [candidate for candidate, score in zip(candidates, scores, strict=True) if score == best]

    def _groups(self) -> Iterator[tuple[Layout, "_Rows"]]:
        return chain(self._given.items(), self._older.items(), self._recent.items())

    def _note_originals(self, layout: Layout, rows: list[Cells]) -> None:
        for field, cells in zip(layout.fields, zip(*rows, strict=True), strict=False) if layout.has_originals else ():
            if Original in set(map(type, cells)):
                self.has_originals = True
                if any(map(is_json_null, cells)):
                    self.json_null_fields[field.lower()] = layout


class _Rows:
    """The rows of one query, with indexes that are built when they are first asked for."""

    def __init__(self) -> None:
        self.rows: list[Cells] = []
        self._indexes: dict[tuple[int, ...], tuple[int, dict[Any, list[Cells]]]] = {}
        self._distinctive: list[int] = []
        self._sampled = 0

    def matching(self, positions: tuple[int, ...], values: Cells) -> list[Cells]:
        indexed, index = self._indexes.get(positions) or (0, defaultdict(list))
        if indexed < len(self.rows):
            pick = itemgetter(*positions)
            for cells in self.rows[indexed:]:
                index[pick(cells)].append(cells)
            self._indexes[positions] = len(self.rows), index
        try:
            return index.get(values if len(values) > 1 else values[0], [])
        except TypeError:  # A list or a dict equals no cell.
            return []

    def candidates(self, layout: Layout, fields: dict[str, Any]) -> Iterable[Cells]:
        """Return the rows that may be the source of these fields, looked up by the most distinctive columns."""
        if len(self.rows) <= _FEW_ROWS:
            return self.rows
        found: dict[int, Cells] = {}
        for position in self._distinctive_positions():
            name = layout.fields[position].lower()
            for value in [fields[name]] if name in fields else fields.values():
                if value is not None and len(rows := self.matching((position,), (value,))) <= _SAMPLE_ROWS:
                    found |= {id(cells): cells for cells in rows}
        return found.values()

    def _distinctive_positions(self) -> list[int]:
        """Choose the columns with the most distinct values, which usually include the table's key."""
        if self._sampled < len(sample := self.rows[:_SAMPLE_ROWS]):
            columns = enumerate(zip(*sample, strict=True))
            counts = {place: len(set(cells)) for place, cells in columns if Original not in set(map(type, cells))}
            ranked = sorted(counts, key=lambda place: -counts[place])[:_DISTINCTIVE_COLUMNS]
            self._distinctive = [place for place in ranked if 2 * counts[place] > counts[ranked[0]]]
            self._sampled = len(sample)
        return self._distinctive


def _resemblance(fields: dict[str, Any], layout: Layout, cells: Cells) -> int:
    """Score how closely the fields resemble a row that was read.

    An equal value scores 2 under the same name, or 3 if it is the very same object. Under another name it scores 1.
    """
    score = 0
    for name, value in fields.items():
        if value is not None:
            given, position = original_of(value) or value, layout.positions.get(name)
            if position is not None and is_same(given, cells[position]):
                score += 2 + (given is cells[position])
            elif position is None:
                score += any(is_same(given, cell) for cell in cells)
    return score
