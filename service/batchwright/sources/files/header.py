"""Rows of cells, from a CSV file or a sheet, as records: finding the header, and naming the rows that do not fit it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from batchwright.refusal import Invalid

_SAMPLE_ROWS = 100
_REMEDIES = "Give every column a name, quote cells that hold the separator, or put an empty row under a title."
_PLAINLY_A_VALUE = re.compile(r"[-+]?(\d{5,}|\d+[.,]\d+)|\S+@\S+\.\w+")
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,/: -]*")

Cells = tuple[int, list[Any]]  # a row's number in the file, and its cells


class Line(NamedTuple):
    row: int
    record: Any
    fault: str | None = None


def records_of_table(rows: Iterable[Cells]) -> Iterator[Line]:
    filled = ((number, cells) for number, cells in rows if any(map(_is_filled, cells)))
    sample = list(islice(filled, _SAMPLE_ROWS))
    if not sample:
        raise Invalid("The file is empty: it has not even a header.")
    place = _header_place(sample)
    header_row, header = sample[place]
    body = sample[place + 1 :]
    _check_is_header(sample[place], sample[place - 1] if place else None, body)
    names = _names(header_row, header, body)
    first, width = min(names), max(names) + 1
    plain = len(names) == width
    for number, cells in chain(body, filled):
        if cells == header:  # where files were joined, or a header is printed on every page
            continue
        if plain and len(cells) == width:
            yield Line(number, dict(zip(names.values(), cells, strict=True)))
            continue
        fault = None
        if len(cells) < width or any(_is_filled(cell) for place, cell in enumerate(cells) if place not in names):
            fault = f"it has {max(len(cells) - first, 0)} cells, and the header in row {header_row} has {len(names)}"
        yield Line(number, {name: cells[place] for place, name in names.items() if place < len(cells)}, fault)


def _header_place(sample: list[Cells]) -> int:
    """The first row that fills the table's width. Narrower rows above it are a title or notes."""
    extents = Counter(_extent(cells) for _, cells in sample)
    wide = {extent: count for extent, count in extents.items() if extent > 1} or extents
    width = max(wide, key=lambda extent: (wide[extent], extent))
    margin = min(next(place for place, cell in enumerate(cells) if _is_filled(cell)) for _, cells in sample)
    if extents[1] > 2 * wide[width] + 3:  # one column, with a stray separator in a few rows
        return 0
    for place, (number, cells) in enumerate(sample):
        count = sum(map(_is_filled, cells))
        if _extent(cells) >= width and (count > 1 or count == width - margin or len(cells) == 2):
            return place
        is_note = str(cells[margin]).strip().endswith(":") or str(cells[margin]).startswith("#")
        if count > 1 and count * 2 > width - margin and sample[place + 1][0] == number + 1 and not is_note:
            raise Invalid(
                f"Row {number} has {count} cells and the rows below it have {width - margin}, so it is not clear "
                f"whether it is the header. {_REMEDIES}"
            )
    return 0


def _check_is_header(candidate: Cells, above: Cells | None, body: list[Cells]) -> None:
    """Taking a record for the header would lose it without a word."""
    row, cells = candidate
    texts = {place: str(cell).strip() for place, cell in enumerate(cells) if _is_filled(cell)}
    stands_out = any(
        all(_shape(cells[place]) != _shape(text) for _, cells in body if place < len(cells))
        for place, text in texts.items()
    )
    if above and above[0] == row - 1 and not (stands_out and not _NUMBER_OR_DATE.fullmatch(texts[min(texts)])):
        raise Invalid(f"Row {row - 1} could be a title, or a header with too few cells. {_REMEDIES}")
    is_value = _NUMBER_OR_DATE.fullmatch(texts[min(texts)]) or any(map(_PLAINLY_A_VALUE.fullmatch, texts.values()))
    if is_value and not (body and stands_out):
        raise Invalid(f"Row {row} looks like a record, and not like a header. Add a row that names the columns.")


def _shape(cell: Any) -> tuple[bool, ...]:
    text = str(cell).strip()
    return any(map(str.isdigit, text)), "@" in text, "_" in text, text.islower(), text.isupper() and len(text) > 3


def _names(row: int, header: list[Any], body: list[Cells]) -> dict[int, str]:
    """Each column's name, by its place. A column with neither name nor values is left out."""
    names = {}
    for place, cell in enumerate(header):
        if _is_filled(cell):
            names[place] = str(cell).strip()
        elif any(place < len(cells) and _is_filled(cells[place]) for _, cells in body):
            names[place] = f"column_{place + 1}"
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise Invalid(f"The header in row {row} has two columns named {twice[0][:100]!r}. Rename one.")
    return names


def _is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def _extent(cells: list[Any]) -> int:
    return max(place for place, cell in enumerate(cells, 1) if _is_filled(cell))
