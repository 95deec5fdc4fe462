"""Reading one sheet of an Excel or OpenDocument workbook."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from batchwright.refusal import Invalid
from batchwright.sources.files.header import NumberedRow, records_of_table
from batchwright.sources.files.reader import InputFile, Line, check_fits_in_memory

_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


def is_workbook(path: Path) -> bool:
    """Tell whether the file's first bytes are those of a workbook, whatever its name says."""
    with path.open("rb") as file:
        return file.read(4) in (_ZIP_SIGNATURE, _LEGACY_XLS_SIGNATURE)


class WorkbookReader:
    """A reader of the sheet that the user named, or else of the only visible sheet that has data."""

    is_json = False
    separator: str | None = None

    def __init__(self, file: InputFile) -> None:
        self._file = file

    def lines(self) -> Iterator[Line]:
        return records_of_table(self._rows())

    def _rows(self) -> Iterator[NumberedRow]:
        check_fits_in_memory(self._file.path, "A workbook", "Save it as CSV, which is read as a stream.")
        try:
            with self._file.path.open("rb") as file:
                sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), self._file.sheet)
        except CalamineError as error:
            raise Invalid(f"The file cannot be read as an Excel workbook: {error}.") from None
        for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
            yield number, [_int_if_whole(cell) for cell in cells]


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
        raise Invalid(f"The workbook has data on several sheets: {listed}. Name one with `sheet`.")
    return filled[0]


def _int_if_whole(cell: Any) -> Any:
    """Turn a float such as 7.0 into an int, since a sheet stores every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
