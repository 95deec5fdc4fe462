"""Finding the formulas of an xlsx sheet that were saved without a value. Calamine reads them as empty cells."""

import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from batchwright.sources.files.sheet_xml import blocks_of_rows, column_index

# A formula whose value is the empty text has the type "str" and an empty value.
_UNCALCULATED = re.compile(
    rb'<c (?=[^>]*\br="([A-Z]{1,3})(\d{1,7})")(?:[^>]*\bt="(str)")?[^>]*>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*'
    rb"(?(3)|(?:<v ?/>|<v></v>)?)\s*</c>"
)


def uncalculated_cells(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """Yield the row number and the column index of each such formula. Other kinds of workbook yield none."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        for rows in blocks_of_rows(archive, sheet):
            for letters, number, _ in _UNCALCULATED.findall(rows) if b"<f" in rows else ():
                yield int(number), column_index(letters)
