"""Turning the rows of a CSV file or a sheet into records: finding the header, and marking rows that do not fit."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from batchwright.refusal import Invalid
from batchwright.sources.files.reader import Line

_SAMPLE_ROWS = 100
_REMEDIES = "Give every column a name, quote cells that hold the separator, or put an empty row under a title."
_PLAINLY_A_VALUE = re.compile(r"[-+]?(\d{5,}|\d+[.,]\d+)|\S+@\S+\.\w+")
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,/: -]*")

# A row is its number in the file and its cells. This is a plain tuple for speed, since one is made for every row.
NumberedRow = tuple[int, list[Any]]


def records_of_table(rows: Iterable[NumberedRow]) -> Iterator[Line]:
    """Find the header among the first rows, and yield each non-empty row below it as a dict."""
    filled = ((number, cells) for number, cells in rows if any(map(_is_filled, cells)))
    sample = list(islice(filled, _SAMPLE_ROWS))
    if not sample:
        raise Invalid("The file is empty: it has not even a header.")
    index = _header_index(sample)
    header_row, header = sample[index]
    body = sample[index + 1 :]
    _check_is_header(sample[index], sample[index - 1] if index else None, body)
    names = _column_names(header_row, header, body)
    first_column, width = min(names), max(names) + 1
    is_every_column_named = len(names) == width
    for number, cells in chain(body, filled):
        if cells == header:  # The header comes again where files were joined, or at the top of each printed page.
            continue
        if is_every_column_named and len(cells) == width:
            yield Line(number, dict(zip(names.values(), cells, strict=True)))
            continue
        fault = None
        if len(cells) < width or any(_is_filled(cell) for index, cell in enumerate(cells) if index not in names):
            count = max(len(cells) - first_column, 0)
            fault = f"it has {count} cells, and the header in row {header_row} has {len(names)}"
        yield Line(number, {name: cells[index] for index, name in names.items() if index < len(cells)}, fault)


def _header_index(sample: list[NumberedRow]) -> int:
    """Return the index of the first row that fills the table's width. Narrower rows above it are a title or notes."""
    extents = Counter(_extent(cells) for _, cells in sample)
    wide = {extent: count for extent, count in extents.items() if extent > 1} or extents
    width = max(wide, key=lambda extent: (wide[extent], extent))
    margin = min(next(index for index, cell in enumerate(cells) if _is_filled(cell)) for _, cells in sample)
    if extents[1] > 2 * wide[width] + 3:  # The table has one column, with a stray separator in a few rows.
        return 0
    for index, (number, cells) in enumerate(sample):
        count = sum(map(_is_filled, cells))
        if _extent(cells) >= width and (count > 1 or count == width - margin or len(cells) == 2):
            return index
        is_note = str(cells[margin]).strip().endswith(":") or str(cells[margin]).startswith("#")
        if count > 1 and count * 2 > width - margin and sample[index + 1][0] == number + 1 and not is_note:
            raise Invalid(
                f"Row {number} has {count} cells and the rows below it have {width - margin}, so it is not clear "
                f"whether it is the header. {_REMEDIES}"
            )
    return 0


def _check_is_header(candidate: NumberedRow, above: NumberedRow | None, body: list[NumberedRow]) -> None:
    """Refuse the file if the row chosen as its header may be a record, since that record would be silently lost."""
    row, cells = candidate
    texts = {index: str(cell).strip() for index, cell in enumerate(cells) if _is_filled(cell)}
    stands_out = any(
        all(_shape(cells[index]) != _shape(text) for _, cells in body if index < len(cells))
        for index, text in texts.items()
    )
    starts_with_number = _NUMBER_OR_DATE.fullmatch(texts[min(texts)])
    if above and above[0] == row - 1 and (starts_with_number or not stands_out):
        raise Invalid(f"Row {row - 1} could be a title, or a header with too few cells. {_REMEDIES}")
    is_value = starts_with_number or any(map(_PLAINLY_A_VALUE.fullmatch, texts.values()))
    if is_value and not (body and stands_out):
        raise Invalid(f"Row {row} looks like a record, and not like a header. Add a row that names the columns.")


def _shape(cell: Any) -> tuple[bool, ...]:
    """Return a few traits of a cell's text, in which a column's name usually differs from its values."""
    text = str(cell).strip()
    return any(map(str.isdigit, text)), "@" in text, "_" in text, text.islower(), text.isupper() and len(text) > 3


def _column_names(row: int, header: list[Any], body: list[NumberedRow]) -> dict[int, str]:
    """Return each column's name by its index. A column with neither name nor values is left out."""
    names = {}
    for index, cell in enumerate(header):
        if _is_filled(cell):
            names[index] = str(cell).strip()
        elif any(index < len(cells) and _is_filled(cells[index]) for _, cells in body):
            names[index] = f"column_{index + 1}"
    if duplicates := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise Invalid(f"The header in row {row} has two columns named {duplicates[0][:100]!r}. Rename one.")
    return names


def _is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def _extent(cells: list[Any]) -> int:
    """Return the length of a row without its trailing empty cells."""
    return max(index for index, cell in enumerate(cells, 1) if _is_filled(cell))
