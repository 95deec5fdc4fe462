"""What the writer of each format does. `writers.py` has the table from format to writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import msgspec

from batchwright_events import values

Row = list[Any]


class Writer(ABC):
    """A writer is shown every row, and then writes every row.

    `scratch` is a folder for its temporary files. `rows` is the number of rows, which a format may have a limit on.
    """

    def __init__(self, target: IO[bytes], scratch: Path, rows: int) -> None:
        self._target, self._scratch = target, scratch

    def survey(self, cells: Iterable[dict[str, Any]]) -> None:  # noqa: B027
        """Look at some rows, each a dict, before anything is written."""

    @abstractmethod
    def begin(self, names: list[str], headers: list[str]) -> None:
        """`names` are unique. `headers` are as the input file had them, which may be empty or repeated."""

    @abstractmethod
    def write(self, rows: list[Row]) -> None: ...

    def end(self) -> None:  # noqa: B027
        """Finish the file."""


def as_text(value: Any) -> str:
    """Return a value's text, which for a list or a dict is JSON."""
    plain = values.to_json(value)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
