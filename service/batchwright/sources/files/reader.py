"""The protocol that the reader of each file format follows. `readers.py` has the table from format to reader."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from batchwright import bounds
from batchwright.protocol.formats import ReadOptions
from batchwright.refusal import TooLarge
from batchwright.sources.files.notes import Notes
from batchwright.sources.inputs import Converter


class InputFile(NamedTuple):
    """A file to read, what is known about how to read it, and the notes that its reader takes."""

    path: Path
    options: ReadOptions
    converter: Converter | None
    notes: Notes


class Line(Struct, gc=False):
    """One record and its row number in the file. `fault` says why its cells cannot be trusted, if they cannot."""

    row: int
    record: Any
    fault: str | None = None


class Reader(Protocol):
    """The reader of one file. Creating it must not open the file."""

    # In JSON, an object whose only key is "input" wraps a record. In a table, "input" is an ordinary column.
    is_json: bool
    # Delimited text sets its separator while it is read, as a hint to the decimal mark. Other formats leave it None.
    separator: str | None

    def lines(self) -> Iterator[Line]:
        """Yield the file's records in order, or raise a Refusal that says what is wrong with the file."""


def check_fits_in_memory(path: Path, what: str, remedy: str) -> None:
    """Refuse a file that is too large for a format that has to be read in one piece."""
    if path.stat().st_size > bounds.WHOLE_FILE_BYTES:
        raise TooLarge(f"{what} can be at most {bounds.megabytes(bounds.WHOLE_FILE_BYTES)}. {remedy}")
