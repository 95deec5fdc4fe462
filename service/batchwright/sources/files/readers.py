"""The table from file format to reader.

To add a format, write a module with a `Reader` for it, add that to `READERS`, and name the format in
`protocol/formats.py`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from batchwright.protocol.formats import Format, ReadOptions
from batchwright.sources.files.delimited import DelimitedReader
from batchwright.sources.files.json_records import JsonLinesReader, JsonReader
from batchwright.sources.files.notes import Notes
from batchwright.sources.files.parquet import ParquetReader
from batchwright.sources.files.reader import InputFile, Line, Reader
from batchwright.sources.files.workbook import WorkbookReader, is_workbook
from batchwright.sources.inputs import Converter

READERS: dict[Format, Callable[[InputFile], Reader]] = {
    Format.CSV: partial(DelimitedReader, usual_separator=","),
    Format.TSV: partial(DelimitedReader, usual_separator="\t"),
    Format.JSON: JsonReader,
    Format.JSONL: JsonLinesReader,
    Format.XLSX: WorkbookReader,
    Format.PARQUET: ParquetReader,
}
_NO_OPTIONS = ReadOptions()


class File:
    """An uploaded file, read by its format's reader. A workbook is read as a workbook under any name or format."""

    def __init__(
        self,
        path: Path,
        format: Format,
        options: ReadOptions = _NO_OPTIONS,
        converter: Converter | None = None,
        name: str = "",
    ) -> None:
        self.name = name  # Messages name the file only if it is one of several.
        self.notes = Notes()
        self._input = InputFile(path, options, converter, self.notes)
        self._reader = READERS[format](self._input)

    @property
    def is_json(self) -> bool:
        return self._reader.is_json

    @property
    def separator(self) -> str | None:
        """The separator between cells, once reading has begun. It is None unless the file is delimited text."""
        return self._reader.separator

    def lines(self) -> Iterator[Line]:
        """Yield the file's records with their row numbers, or raise a Refusal that says what is wrong."""
        if is_workbook(self._input.path):
            self._reader = WorkbookReader(self._input)
        self.notes.clear()
        return self._reader.lines()
