"""Reading one sheet of an Excel or OpenDocument workbook."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from batchwright.refusal import Invalid
from batchwright.sources.files.formulas import uncalculated_cells
from batchwright.sources.files.header import Row, is_filled
from batchwright.sources.files.padding import padded, padded_cells
from batchwright.sources.files.reader import InputFile, Line, check_fits_in_memory
from batchwright.sources.files.table import Table

_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


def is_workbook(path: Path) -> bool:
    """Tell whether the file's first bytes are those of a workbook, whatever its name says."""
    with path.open("rb") as file:
        return file.read(4) in (_ZIP_SIGNATURE, _LEGACY_XLS_SIGNATURE)


@dataclass(frozen=True)
class _BrokenCell:
    """A cell that has no value to give, and must not pass for an empty one."""

    text: str
    fault: str

    def __str__(self) -> str:
        return self.text


class WorkbookReader:
    """A reader of the sheet that the user named, or else of the only visible sheet that has data."""

    is_json = False
    separator: str | None = None

    def __init__(self, file: InputFile) -> None:
        self._file = file

    def lines(self) -> Iterator[Line]:
        path = self._file.path
        check_fits_in_memory(path, "A workbook", "Save it as CSV, which is read as a stream.")
        uncalculated: dict[int, list[int]] = defaultdict(list)
        paddings: dict[int, dict[int, str]] = defaultdict(dict)
        try:
            with path.open("rb") as file:
                sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), self._file.options.sheet)
            for number, column in uncalculated_cells(path, sheet.name):
                uncalculated[number].append(column)
            for number, column, pattern in padded_cells(path, sheet.name):
                paddings[column][number] = pattern
        except (CalamineError, BadZipFile) as error:
            raise Invalid(f"The file cannot be read as an Excel workbook: {error}. Save it again.") from None
        rows = _filled_rows(sheet, uncalculated, paddings)
        return map(self._without_broken_cells, Table(rows, self._file).lines())

    def _without_broken_cells(self, line: Line) -> Line:
        """Replace broken cells by their text. The row fails if the job would read one of them."""
        converter = self._file.converter
        for name, cell in line.record.items():
            if isinstance(cell, _BrokenCell):
                line.record[name] = cell.text
                if not converter or converter.reads(name) or name in ("input", "scheduled_at"):
                    line.fault = line.fault or cell.fault
        return line


def _filled_rows(
    sheet: CalamineSheet, uncalculated: dict[int, list[int]], paddings: dict[int, dict[int, str]]
) -> Iterator[Row]:
    """Yield each row that has anything in it.

    `uncalculated` has the columns of such formulas, by row number. `paddings` has patterns, by column and row number.
    """
    if not sheet.start or not sheet.end:
        return
    # Calamine's rows span only the cells that have values, and the formulas may lie outside those.
    (_, first), (bottom, last) = sheet.start, sheet.end
    columns = [first, last, *chain.from_iterable(uncalculated.values())]
    left, right = min(columns), max(columns)
    rows_below = repeat([""] * sheet.width, max(uncalculated, default=0) - bottom - 1)
    rows: Iterator[list[Any]] = chain(sheet.iter_rows(preserve_errors=True), rows_below)
    for number, values in enumerate(rows, 1):
        cells: list[Any] = [""] * (first - left)
        cells += (_read_cell(value, number, column) for column, value in enumerate(values, first))
        cells += [""] * (right - last)
        for column, patterns in paddings.items():
            cell = cells[column - left] if number in patterns and first <= column <= last else None
            if type(cell) is int and cell >= 0:
                cells[column - left] = padded(cell, patterns[number])
        for column in uncalculated.get(number, ()):
            place = _cell_name(number, column)
            fault = f"cell {place} has a formula with no stored value; open the workbook and save it again"
            cells[column - left] = _BrokenCell("#N/A", fault)
        if any(map(is_filled, cells)):
            yield number, cells


def _read_cell(value: Any, number: int, column: int) -> Any:
    if isinstance(value, CellError):
        return _BrokenCell(value.value, f"cell {_cell_name(number, column)} has the error {value.value}")
    # A sheet stores every number as a float, so 7 comes as 7.0.
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _cell_name(number: int, column: int) -> str:
    from xlsxwriter.utility import xl_rowcol_to_cell  # The import is slow, and only a broken cell needs it.

    return str(xl_rowcol_to_cell(number - 1, column))


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    if wanted is None:
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    elif wanted in workbook.sheet_names:
        names = [wanted]
    else:
        raise Invalid(f"The workbook has no sheet {wanted!r}. It has {', '.join(workbook.sheet_names)}.")
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    filled = [sheet for sheet in sheets if sheet.height > 1] or sheets[:1]
    if len(filled) != 1:
        listed = ", ".join(sheet.name for sheet in filled)
        raise Invalid(f"The workbook has data on several sheets: {listed}. Name one with sheet (--sheet NAME).")
    return filled[0]
