"""Reading JSON and JSON Lines. Files are often saved under the other one's name, so each reader detects that."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from batchwright.refusal import Invalid, Refusal
from batchwright.sources.files.reader import InputFile, Line, check_fits_in_memory
from batchwright.sources.files.text import BYTE_ORDER_MARK, bounded_lines, open_text
from batchwright.validation import parse_json


class JsonReader:
    """A reader of one JSON array of records, which may be wrapped in an object. The file is read in one piece."""

    is_json = True
    separator: str | None = None

    def __init__(self, file: InputFile) -> None:
        self._file = file

    def lines(self) -> Iterator[Line]:
        with open_text(self._file) as text:
            yield from _read_document(self._file.path, text)


class JsonLinesReader:
    """A reader of one JSON value on each line. The file is read as a stream."""

    is_json = True
    separator: str | None = None

    def __init__(self, file: InputFile) -> None:
        self._file = file

    def lines(self) -> Iterator[Line]:
        with open_text(self._file) as text:
            yield from _read_document(self._file.path, text) if _opens_array(text) else _read_lines(text)


def _read_document(path: Path, text: TextIO) -> Iterator[Line]:
    check_fits_in_memory(path, "A JSON array", "Send it as JSON Lines, which is read as a stream.")
    data = text.read().removeprefix(BYTE_ORDER_MARK).encode()
    try:
        document = parse_json(data, "The file", exact=True)
    except Refusal as refusal:
        if "trailing characters" not in refusal.detail:
            raise
        # More follows the first value, so the file is JSON Lines that was saved as .json.
        text.seek(0)
        yield from _read_lines(text)
        return
    for number, record in enumerate(_records_in(document), 1):
        yield Line(number, record)


def _records_in(document: Any) -> list[Any]:
    """Return the array of records: the document itself, or the only array in an object."""
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        arrays = [value for value in document.values() if isinstance(value, list)]
        # An array of plain values beside other fields is more likely one field of a single record.
        if len(arrays) == 1 and (len(document) == 1 or all(isinstance(item, dict) for item in arrays[0])):
            return arrays[0]
    raise Invalid("The JSON must be an array of records, or an object with exactly one such array in it.")


def _read_lines(text: TextIO) -> Iterator[Line]:
    for number, line in enumerate(bounded_lines(text), 1):
        if line.strip():
            yield Line(number, parse_json(line.encode(), f"Line {number:,}", exact=True))


def _opens_array(text: TextIO) -> bool:
    """Tell whether the first line is a lone "[", as in an indented JSON array that was saved as .jsonl."""
    first_line = text.readline(100).lstrip(BYTE_ORDER_MARK).strip()
    text.seek(0)
    return first_line == "["
