"""Reading CSV, TSV and other delimited text. The separator and the quoting are detected from the start of the file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from batchwright import bounds
from batchwright.protocol.spreadsheet import unescape_formula
from batchwright.refusal import Invalid
from batchwright.sources.files.header import Row
from batchwright.sources.files.reader import InputFile, Line
from batchwright.sources.files.table import Table
from batchwright.sources.files.text import BYTE_ORDER_MARK, bounded_lines, open_text

_SEPARATORS = ",;\t|"
_HEAD_CHARS = 2**18
_SAMPLE_ROWS = 200
# Excel lets a file name its separator in a first line such as "sep=;".
_SEPARATOR_DECLARATION = re.compile(r'"?sep=(.)"?[,;]*[\r\n]', re.IGNORECASE)
# Each CSV file that Batchwright writes has one of these sets of columns: of results, of requests or of changes.
_OWN_COLUMNS = ({"status", "error"}, {"number", "status", "error_type"}, {"table", "action", "key", "before", "after"})


class DelimitedReader:
    """A reader of delimited text. It chooses `usual_separator` when no other separator fits the file better."""

    is_json = False

    def __init__(self, file: InputFile, usual_separator: str) -> None:
        self._file, self._usual_separator = file, usual_separator
        self.separator: str | None = None

    def lines(self) -> Iterator[Line]:
        csv.field_size_limit(bounds.RECORD_BYTES)
        options, usual = self._file.options, self._usual_separator
        with open_text(self._file) as text:
            head = text.read(_HEAD_CHARS).removeprefix(BYTE_ORDER_MARK)
            declaration = _SEPARATOR_DECLARATION.match(head)
            stated = options.delimiter or (declaration[1] if declaration else None)
            self.separator = stated or _detect_separator(head, usual, options.header_row or 1)
            table = Table(_filled_rows(text, head, self.separator), self._file)
            if table.width == 1 and not stated and self.separator != usual and self.separator in head:
                # The header does not have this separator, so it is part of the cells, as in "red;blue".
                self.separator = usual
                self._file.notes.clear()
                table = Table(_filled_rows(text, head, usual), self._file)
            yield from table.lines()


def _filled_rows(text: TextIO, head: str, separator: str) -> Iterator[Row]:
    """Read the file from its start, and yield each row that has anything in it."""
    text.seek(0)
    lines, number = bounded_lines(text), 0
    if _SEPARATOR_DECLARATION.match(head):
        next(lines)
        number = 1
    # Tab-separated files are often written with no quoting at all, where a quote is just a character.
    is_unquoted = separator == "\t" and not _is_well_quoted(head, "\t")
    quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    is_padded = not separator.isspace() and _is_padded(head, separator)
    is_escaped = _is_own_export(head, separator)
    try:
        for cells in csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=is_padded, strict=True):
            number += 1
            if content := "".join(cells).strip():
                yield number, list(map(unescape_formula, cells)) if is_escaped and "'" in content else cells
    except csv.Error as error:
        raise Invalid(
            f"Row {number + 1} cannot be read: {error}. A cell that starts with a quote must end with one, and a quote "
            f"inside it is written twice. If {separator!r} is not the separator, name it with delimiter (--delimiter)."
        ) from None


def _is_own_export(head: str, separator: str) -> bool:
    """Tell whether Batchwright wrote the file. In any other, an apostrophe before a formula is part of the cell."""
    header = next(csv.reader(io.StringIO(head, newline=""), delimiter=separator), [])
    names = {name.rpartition("batchwright_")[2] for name in header}
    return any(own <= names for own in _OWN_COLUMNS)


class _Fit(NamedTuple):
    """How well a separator splits the start of a file. A greater value is a better fit."""

    share_of_regular_rows: float
    columns: int
    is_usual: bool


def _detect_separator(head: str, usual: str, first_row: int) -> str:
    """Return the separator that splits the greatest share of rows into the same number of cells."""

    def fit(separator: str) -> _Fit:
        widths = [len(cells) for cells in _sample_rows(head, separator, first_row) if cells]
        counts = Counter(width for width in widths if width > 1)
        if not counts:
            # Reading the file as one column beats a separator that fits fewer than half of the rows.
            return _Fit(0.5, 1, separator == usual)
        width, count = counts.most_common(1)[0]
        rows_above = widths.index(width)
        # Up to five rows above the table may be a title, so together they count as only half an irregular row.
        title_penalty = max(0, rows_above - 5) + (0.5 if rows_above else 0)
        share = count / (len(widths) - rows_above + title_penalty)
        # A separator that splits every row, however unevenly, is better than none.
        return _Fit(max(share, 0.5) if min(widths) > 1 else share, width, separator == usual)

    return max(_SEPARATORS, key=fit)


def _sample_rows(head: str, separator: str, first_row: int) -> list[list[str]]:
    rows = list(csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True))
    return (rows[first_row - 1 :] or rows)[:_SAMPLE_ROWS]


def _is_well_quoted(head: str, separator: str) -> bool:
    """Tell whether the start of the file follows the quoting rules of CSV."""
    if head.count('"') % 2:
        head += '"\n'  # The sample may have been cut off inside a quoted cell.
    try:
        for _ in csv.reader(io.StringIO(head, newline=""), delimiter=separator, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _is_padded(head: str, separator: str) -> bool:
    """Tell whether the file was typed with a space after each separator."""
    rows = [cells for cells in csv.reader(io.StringIO(head, newline=""), delimiter=separator) if len(cells) > 1][:20]
    return bool(rows) and all(cell.startswith(" ") for cells in rows for cell in cells[1:] if cell)
