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
from batchwright.sources.files.reader import InputFile, Line, Reader
from batchwright.sources.files.workbook import WorkbookReader, is_workbook
from batchwright.sources.inputs import Converter

READERS: dict[Format, Callable[[InputFile], Reader]] = {
    Format.CSV: partial(DelimitedReader, usual_separator=","),
    Format.TSV: partial(DelimitedReader, usual_separator="\t"),
    Format.JSON: JsonReader,
    Format.JSONL: JsonLinesReader,
    Format.XLSX: WorkbookReader,
}


class File:
    """An uploaded file, read by its format's reader. A workbook is read as a workbook under any name or format."""

    def __init__(self, path: Path, format: Format, options: ReadOptions = ReadOptions(), converter: Converter | None = None, name: str = "") -> None:
        self.name = name
        self._input = InputFile(path, options.encoding, options.sheet)
        self._reader = READERS[format](self._input)
        self.is_json = self._reader.is_json

    @property
    def separator(self) -> str | None:
        """The separator between cells, once reading has begun. It is None unless the file is delimited text."""
        return self._reader.separator

    def lines(self) -> Iterator[Line]:
        """Yield the file's records with their row numbers, or raise a Refusal that says what is wrong."""
        if is_workbook(self._input.path):
            self._reader = WorkbookReader(self._input)
        yield from self._reader.lines()
