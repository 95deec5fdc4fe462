"""Writing results as an Excel workbook. A value that a cell would change is written as text."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import xlsxwriter

from batchwright.exports.writer import Row, Writer, as_text
from batchwright.refusal import TooLarge

_ROWS, _CELL_UNITS = 1_048_576, 32_767
_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)  # Excel's calendar is wrong before it.
_REMEDY = "Ask for csv, jsonl or parquet."


class _ExactFloat(float):
    """A float that keeps all of its digits in the file. XlsxWriter formats a number with 16, and some need 17."""

    def __format__(self, spec: str) -> str:
        return repr(float(self)).upper()


class WorkbookWriter(Writer):
    def __init__(self, target: IO[bytes], scratch: Path, rows: int) -> None:
        if rows >= _ROWS:
            raise TooLarge(f"A sheet holds {_ROWS - 1:,} rows, and the job has {rows:,}. {_REMEDY}")
        super().__init__(target, scratch, rows)
        self._surveyed = 0

    def survey(self, cells: Iterable[dict[str, Any]]) -> None:
        for row in cells:
            self._surveyed += 1
            for name, value in row.items():
                if _is_too_long(value) or _is_too_long(name):
                    raise TooLarge(
                        f"A cell holds {_CELL_UNITS:,} characters, and request {self._surveyed:,} has more in the "
                        f"column {name[:100]!r}. {_REMEDY}"
                    )

    def begin(self, names: list[str], headers: list[str]) -> None:
        options = {"constant_memory": True, "tmpdir": str(self._scratch), "use_zip64": True}
        self._book = xlsxwriter.Workbook(self._target, options)
        self._sheet, self._next_row = self._book.add_worksheet("Results"), 0
        self._formats = {
            date: self._book.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: self._book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        self._sheet.freeze_panes(1, 0)
        self.write([list(headers)])

    def write(self, rows: list[Row]) -> None:
        for row in rows:
            for column, value in enumerate(row):
                if value is not None:
                    self._write_cell(column, value)
            self._next_row += 1

    def end(self) -> None:
        self._book.close()

    def _write_cell(self, column: int, value: Any) -> None:
        sheet, row = self._sheet, self._next_row
        if isinstance(value, str):
            sheet.write_string(row, column, value)
        elif isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif _is_exact_number(value):
            sheet.write_number(row, column, _ExactFloat(value) if isinstance(value, float) else value)
        elif _is_exact_moment(value):
            sheet.write_datetime(row, column, value, self._formats[type(value)])
        else:
            sheet.write_string(row, column, as_text(value))


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= _DIGITS and abs(value.adjusted()) < 300
    return isinstance(value, int | float) and abs(value) < 10**_DIGITS


def _is_exact_moment(value: Any) -> bool:
    if isinstance(value, datetime):
        return value.tzinfo is None and not value.microsecond % 1000 and value.date() >= _FIRST_DAY
    return isinstance(value, date) and value >= _FIRST_DAY


def _is_too_long(value: Any) -> bool:
    """Tell whether a value's text is more than a cell holds. Excel counts in units of UTF-16."""
    if value is None or isinstance(value, bool | float | date):
        return False
    text = value if isinstance(value, str) else as_text(value)
    return len(text) > _CELL_UNITS // 2 and len(text.encode("utf-16-le")) > 2 * _CELL_UNITS
