"""The formats that records are uploaded in, each read as a stream of numbered lines."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer
import python_calamine

from batchwright import bounds
from batchwright.protocol.formats import Format
from batchwright.refusal import Invalid, Refusal, TooLarge
from batchwright.sources.files.header import Cells, Line, records_of_table
from batchwright.validation import parse_json

_SAMPLE_BYTES = 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class File:
    def __init__(self, path: Path, format: Format, encoding: str | None = None, sheet: str | None = None) -> None:
        self._path, self._format, self._encoding, self._sheet = path, format, encoding, sheet
        self.separator: str | None = None
        self.is_json = format in (Format.JSON, Format.JSONL)

    def lines(self) -> Iterator[Line]:
        with self._path.open("rb") as file:
            is_workbook = file.read(4) in _WORKBOOK_STARTS
        if is_workbook or self._format is Format.XLSX:
            yield from records_of_table(self._sheet_rows())
            return
        with self._open_text() as text:
            try:
                if self._format is Format.JSON or (self._format is Format.JSONL and _opens_array(text)):
                    yield from self._json(text)
                elif self._format is Format.JSONL:
                    yield from _json_lines(text)
                else:
                    yield from records_of_table(self._csv_rows(text))
            except UnicodeError:
                raise Invalid(f"The file is not {text.encoding} throughout. Save it again as UTF-8.") from None

    def _open_text(self) -> TextIO:
        # Every encoding that decodes the sample is a match, however odd the text looks. The strictest wins.
        matches = charset_normalizer.from_bytes(self._sample(), cp_isolation=_ENCODINGS, threshold=math.inf)
        encoding = self._encoding or min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)
        if encoding is None:
            raise Invalid("The file is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
        try:
            text = self._path.open(encoding=encoding, newline="")
        except LookupError:
            raise Invalid(f"There is no text encoding named {encoding[:50]!r}.") from None
        return text

    def _sample(self) -> bytes:
        """The first stretch that is not plain ASCII, since only that can tell encodings apart."""
        with self._path.open("rb") as file:
            while (sample := file.read(_SAMPLE_BYTES)) and sample.isascii():
                pass
            while not sample[-1:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(2)):
                sample += more  # end between characters
        return sample

    def _csv_rows(self, text: TextIO) -> Iterator[Cells]:
        csv.field_size_limit(bounds.RECORD_BYTES)
        head = text.read(_SAMPLE_BYTES // 4).removeprefix("\ufeff")
        text.seek(0)
        lines = _bounded_lines(text)
        if declared := re.match(r'"?sep=(.)"?[,;]*[\r\n]', head, re.IGNORECASE):  # Excel's own hint
            next(lines)
        self.separator = declared[1] if declared else _separator(head, "\t" if self._format is Format.TSV else ",")
        # Tab-separated files are often written with no quoting at all, where a quote is just a character.
        unquoted = self.separator == "\t" and not _is_well_quoted(head, "\t")
        quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
        padded = self.separator != "\t" and _is_padded(head, self.separator)
        number = int(bool(declared))
        try:
            for cells in csv.reader(
                lines, delimiter=self.separator, quoting=quoting, skipinitialspace=padded, strict=True
            ):
                number += 1
                yield number, cells
        except csv.Error as error:
            raise Invalid(
                f"Row {number + 1} cannot be read: {error}. A cell that starts with a quote must end with one, "
                "and a quote inside it is written twice."
            ) from None

    def _json(self, text: TextIO) -> Iterator[Line]:
        self._check_size("A JSON array", "Send it as JSON Lines, which is read as a stream.")
        data = text.read().removeprefix("\ufeff").encode()
        try:
            document = parse_json(data, "The file", exact=True)
        except Refusal as refusal:
            if "trailing characters" not in refusal.detail:
                raise
            text.seek(0)  # JSON Lines, saved as .json
            yield from _json_lines(text)
            return
        if isinstance(document, dict) and len(lists := [v for v in document.values() if isinstance(v, list)]) == 1:
            document = lists[0] if all(isinstance(item, dict) for item in lists[0]) or len(document) == 1 else None
        if not isinstance(document, list):
            raise Invalid("The JSON must be an array of records, or an object with exactly one such array in it.")
        yield from (Line(number, record) for number, record in enumerate(document, 1))

    def _sheet_rows(self) -> Iterator[Cells]:
        self._check_size("A workbook", "Save it as CSV, which is read as a stream.")
        try:
            with self._path.open("rb") as file:
                sheet = self._choose_sheet(python_calamine.CalamineWorkbook.from_filelike(file))
        except python_calamine.CalamineError as error:
            raise Invalid(f"The file cannot be read as an Excel workbook: {error}.") from None
        for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
            yield number, [_cell(cell) for cell in cells]

    def _choose_sheet(self, workbook: python_calamine.CalamineWorkbook) -> python_calamine.CalamineSheet:
        visible = python_calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        if self._sheet is not None:
            if self._sheet not in workbook.sheet_names:
                raise Invalid(f"The workbook has no sheet {self._sheet!r}. It has {', '.join(workbook.sheet_names)}.")
            names = [self._sheet]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        filled = [sheet for sheet in sheets if sheet.height > 1] or sheets[:1]
        if len(filled) != 1:
            listed = ", ".join(sheet.name for sheet in filled)
            raise Invalid(f"The workbook has data on several sheets: {listed}. Name one with `sheet`.")
        return filled[0]

    def _check_size(self, what: str, remedy: str) -> None:
        if self._path.stat().st_size > bounds.WHOLE_FILE_BYTES:
            raise TooLarge(f"{what} can be at most {bounds.megabytes(bounds.WHOLE_FILE_BYTES)}. {remedy}")


def _bounded_lines(text: TextIO) -> Iterator[str]:
    limit = 2 * bounds.RECORD_BYTES
    for number, line in enumerate(iter(lambda: text.readline(limit), ""), 1):
        if len(line) == limit:
            raise TooLarge(f"Line {number:,} is longer than a record may be, {bounds.megabytes(bounds.RECORD_BYTES)}.")
        if "\0" in line:
            raise Invalid(
                f"Line {number:,} has a NUL character, so this is not text in {text.encoding}. Save it as UTF-8."
            )
        yield line.removeprefix("\ufeff").removesuffix("\x1a")


def _opens_array(text: TextIO) -> bool:
    """JSON, saved as .jsonl."""
    first = text.readline(100).lstrip("\ufeff").strip()
    text.seek(0)
    return first == "["


def _json_lines(text: TextIO) -> Iterator[Line]:
    for number, line in enumerate(_bounded_lines(text), 1):
        if line.strip():
            yield Line(number, parse_json(line.encode(), f"Line {number:,}", exact=True))


def _separator(head: str, usual: str) -> str:
    """The one that gives most rows the same number of cells as the first row that it splits."""

    def merit(separator: str) -> tuple[float, int, bool]:
        widths = [len(cells) for cells in _sample_rows(head, separator) if cells]
        counts = Counter(width for width in widths if width > 1)
        if not counts:
            return 0.5, 1, separator == usual
        width, count = counts.most_common(1)[0]
        start = widths.index(width)
        titles = max(0, start - 5) + (start > 0) / 2
        return count / (len(widths) - start + titles), width, separator == usual

    return max(_SEPARATORS, key=merit)


def _sample_rows(head: str, separator: str) -> list[list[str]]:
    rows = list(csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True))
    return rows[:200]


def _is_well_quoted(head: str, separator: str) -> bool:
    with suppress(csv.Error):
        for _ in csv.reader(
            io.StringIO(head + '"\n' * (head.count('"') % 2), newline=""), delimiter=separator, strict=True
        ):
            pass
        return True
    return False


def _is_padded(head: str, separator: str) -> bool:
    """Whether it was typed with a space after each separator."""
    rows = [cells for cells in csv.reader(io.StringIO(head, newline=""), delimiter=separator) if len(cells) > 1][:20]
    return bool(rows) and all(cell.startswith(" ") for cells in rows for cell in cells[1:] if cell)


def _cell(cell: Any) -> Any:
    """A sheet has one kind of number, and 7 in it is meant as a whole one."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
