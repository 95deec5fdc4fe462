"""Reading CSV, TSV and other delimited text. The separator and the quoting are detected from the start of the file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from batchwright import bounds
from batchwright.refusal import Invalid
from batchwright.sources.files.header import NumberedRow, records_of_table
from batchwright.sources.files.reader import InputFile, Line
from batchwright.sources.files.text import BYTE_ORDER_MARK, bounded_lines, open_text

_SEPARATORS = ",;\t|"
_HEAD_CHARS = 2**18
_SAMPLE_ROWS = 200
# Excel lets a file name its separator in a first line such as "sep=;".
_SEPARATOR_DECLARATION = re.compile(r'"?sep=(.)"?[,;]*[\r\n]', re.IGNORECASE)


class DelimitedReader:
    """A reader of delimited text. It chooses `usual_separator` when no other separator fits the file better."""

    is_json = False

    def __init__(self, file: InputFile, usual_separator: str) -> None:
        self._file, self._usual_separator = file, usual_separator
        self.separator: str | None = None

    def lines(self) -> Iterator[Line]:
        with open_text(self._file) as text:
            yield from records_of_table(self._rows(text))

    def _rows(self, text: TextIO) -> Iterator[NumberedRow]:
        csv.field_size_limit(bounds.RECORD_BYTES)
        head = text.read(_HEAD_CHARS).removeprefix(BYTE_ORDER_MARK)
        text.seek(0)
        lines, number = bounded_lines(text), 0
        if declaration := _SEPARATOR_DECLARATION.match(head):
            next(lines)
            self.separator, number = declaration[1], 1
        else:
            self.separator = _detect_separator(head, self._usual_separator)
        # Tab-separated files are often written with no quoting at all, where a quote is just a character.
        is_unquoted = self.separator == "\t" and not _is_well_quoted(head, "\t")
        quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
        is_padded = self.separator != "\t" and _is_padded(head, self.separator)
        try:
            for cells in csv.reader(
                lines, delimiter=self.separator, quoting=quoting, skipinitialspace=is_padded, strict=True
            ):
                number += 1
                yield number, cells
        except csv.Error as error:
            raise Invalid(
                f"Row {number + 1} cannot be read: {error}. A cell that starts with a quote must end with one, "
                "and a quote inside it is written twice."
            ) from None


class _Fit(NamedTuple):
    """How well a separator splits the start of a file. A greater value is a better fit."""

    share_of_regular_rows: float
    columns: int
    is_usual: bool


def _detect_separator(head: str, usual: str) -> str:
    """Return the separator that splits the greatest share of rows into the same number of cells."""

    def fit(separator: str) -> _Fit:
        widths = [len(cells) for cells in _sample_rows(head, separator) if cells]
        counts = Counter(width for width in widths if width > 1)
        if not counts:
            # Reading the file as one column beats a separator that fits fewer than half of the rows.
            return _Fit(0.5, 1, separator == usual)
        width, count = counts.most_common(1)[0]
        rows_above = widths.index(width)
        # Up to five rows above the table may be a title, so together they count as only half an irregular row.
        title_penalty = max(0, rows_above - 5) + (0.5 if rows_above else 0)
        return _Fit(count / (len(widths) - rows_above + title_penalty), width, separator == usual)

    return max(_SEPARATORS, key=fit)


def _sample_rows(head: str, separator: str) -> list[list[str]]:
    rows = list(csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True))
    return rows[:_SAMPLE_ROWS]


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
