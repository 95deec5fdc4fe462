"""Finding the header among the first filled rows of a table.

With an Input, it is the row that has the Input's fields. Otherwise it is the first row that is not plainly a title. If
that row could be a record, the file is refused, since the record would be lost.
"""

import re
from collections import Counter
from typing import Any

from batchwright.refusal import Invalid
from batchwright.sources.inputs import Converter

# A row is its number in the file and its cells. This is a plain tuple for speed, since one is made for every row.
Row = tuple[int, list[Any]]

_VALUE = re.compile(
    r"(?P<identifier>\S+@\S+\.\w+|https?://\S+|[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12})"
    r"|(?P<year>(19|20)\d\d)"
    r"|(?P<number>[-+]?[$€£¥]?\d[\d., ]*)"
    r"|(?P<date>\d[-+\d.,/: TZ]*)"
)


def find_header(rows: list[Row], converter: Converter | None) -> int:
    """Return the index of the header in `rows`, or refuse the file with the options that read it."""
    index = _first_below_title(rows)
    doubt = _could_be_record(rows, index) or _title_could_be_header(rows, index)
    if matches := _rows_with_fields(rows, converter):
        match = index if index in matches and not doubt else matches[0]
        if match <= index or not converter or not _could_be_value(rows, match, converter):
            return match
        doubt = f"Row {rows[match][0]} names a field of the Input, but could be a record under row {rows[index][0]}."
        index = match
    if doubt:
        raise Invalid(f"{doubt} {_remedies(rows, index)}")
    return index


def is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def texts_of(cells: list[Any]) -> dict[int, str]:
    """Return the text of each filled cell, by the index of its column."""
    return {column: str(cell).strip() for column, cell in enumerate(cells) if is_filled(cell)}


def _rows_with_fields(rows: list[Row], converter: Converter | None) -> list[int]:
    """Return the indexes of the rows that name the most fields of the Input, and all that it requires."""
    if converter is None:
        return []
    names = [texts_of(cells).values() for _, cells in rows]
    counts = [len(converter.fields_named(each)) if converter.is_satisfied_by(each) else 0 for each in names]
    most = max(counts)
    return [index for index, count in enumerate(counts) if count == most > 0]


def _could_be_value(rows: list[Row], index: int, converter: Converter) -> bool:
    """Tell whether a row has just one field's name, and goes on from rows that are as wide."""
    names, above = texts_of(rows[index][1]), texts_of(rows[index - 1][1])
    is_alone = len(converter.fields_named(names.values())) == 1
    return is_alone and len(above) >= len(names) > 1 and not _follows_gap(rows, index)


def _first_below_title(rows: list[Row]) -> int:
    """Return the index of the first row that is not a title or a note."""
    filled = [texts_of(cells) for _, cells in rows]
    margin = min(map(min, filled))
    widths = Counter(max(texts) + 1 - margin for texts in filled)
    narrow = widths.pop(1, 0)
    if not widths or narrow > 2 * max(widths.values()) + 3:
        # In a table of one column, only the empty row under it can set a title apart.
        return 1 if len(rows) > 1 and _follows_gap(rows, 1) and _names_values(rows, 1) else 0
    width = max(widths, key=lambda width: (widths[width], width))
    for index, texts in enumerate(filled[:-1]):
        first = texts[min(texts)]
        is_note = first.endswith(":") or first.startswith("#") or len(texts) * 2 <= width
        is_short = max(texts) + 1 - margin < width or (len(texts) == 1 and width > 2)
        if not (is_short and (is_note or _follows_gap(rows, index + 1))):
            return index
    return len(rows) - 1


def _could_be_record(rows: list[Row], index: int) -> str | None:
    """Return a reason for doubt if the row holds values like those below it."""
    number, cells = rows[index]
    kinds = {column: kind for column, text in texts_of(cells).items() if (kind := _kind(text))}
    # Years and dates may name columns of other things, but hardly the first column.
    is_like_values = 0 in kinds or any(kind == _usual_kind(rows, index, column) for column, kind in kinds.items())
    if "identifier" in kinds.values() or (is_like_values and not _names_values(rows, index)):
        return f"Row {number} looks like a record, and not like a header."
    return None


def _title_could_be_header(rows: list[Row], index: int) -> str | None:
    """Return a reason for doubt if nothing sets the row apart from the title right above it or the rows below."""
    if index == 0 or _follows_gap(rows, index) or _names_values(rows, index):
        return None
    for column, name in texts_of(rows[index][1]).items():
        if (below := _below(rows, index, column)) and _style(name) not in map(_style, below):
            return None
    return f"Row {rows[index - 1][0]} could be a title, or a header with too few cells."


def _remedies(rows: list[Row], index: int) -> str:
    (first, first_cells), (number, cells) = rows[0], rows[index]
    names = ",".join("abcdefghijklmnopqrstuvwxyz"[: len(cells)]) + (",…" if len(cells) > 26 else "")
    choices = " or ".join(f"--header-row {row}" for row in sorted({first, number}))
    remedies = f"Say which row is the header with header_row ({choices})."
    remedies += f" If there is none, name the columns with columns (--columns {names})."
    if len(first_cells) == 1 < len(cells):
        remedies += " If each line is one cell, name a separator that no line has with delimiter (--delimiter tab)."
    return remedies


def _names_values(rows: list[Row], index: int) -> bool:
    """Tell whether the row has a word above a column of nothing but numbers, dates or identifiers."""
    return any(
        not _kind(name) and (below := _below(rows, index, column)) and all(map(_kind, below))
        for column, name in texts_of(rows[index][1]).items()
    )


def _follows_gap(rows: list[Row], index: int) -> bool:
    return rows[index][0] > rows[index - 1][0] + 1


def _below(rows: list[Row], index: int, column: int) -> list[str]:
    cells = (cells[column] for _, cells in rows[index + 1 :] if column < len(cells))
    return [str(cell).strip() for cell in cells if is_filled(cell)]


def _usual_kind(rows: list[Row], index: int, column: int) -> str | None:
    kinds = Counter(map(_kind, _below(rows, index, column)))
    return max(kinds, key=kinds.__getitem__, default=None)


def _kind(text: str) -> str | None:
    """Return the kind of value that the text is, or None for ordinary words."""
    match = _VALUE.fullmatch(text) if len(text) < 300 else None
    return match.lastgroup if match else None


def _style(text: str) -> tuple[bool, ...]:
    """Return a few traits in which a column's name usually differs from its values."""
    return any(map(str.isdigit, text)), "_" in text, text.islower(), text.isupper() and len(text) > 3
