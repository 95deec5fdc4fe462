"""Finding the files that a user means by a path, a folder, or a list of them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from batchwright.protocol.formats import Format, format_of_file, has_known_format
from batchwright.refusal import Invalid, UnsupportedType

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]


class RecordFile(NamedTuple):
    """A file of records on disk. `name` is what its user calls it."""

    path: Path
    format: Format
    name: str


def paths_of(given: Paths) -> list[Path]:
    paths = [given] if isinstance(given, str | PathLike) else list(given)
    if not paths or "" in paths:  # An empty path would mean the current folder.
        raise Invalid("No file is named. Give a file, a folder, or a list of them.")
    return [Path(path) for path in paths]


def find_files(paths: list[Path]) -> list[RecordFile]:
    """Return the files in the given order, with each folder replaced by its files."""
    found: dict[Path, RecordFile] = {}
    for path in paths:
        for file in _files_in(path) if path.is_dir() else [path]:
            if not file.is_file():
                raise Invalid(f"There is no file {file}.")
            if file.resolve() in found:
                raise Invalid(f"{file} is given twice, so its records would run twice. Give it once.")
            found[file.resolve()] = RecordFile(file, format_of_file(file), file.name)
    return list(found.values())


def is_hidden(name: str) -> bool:
    """Tell whether a file is hidden, is Excel's lock on a workbook, or is the marker that Spark leaves in a folder."""
    return name.startswith((".", "~$")) or name == "_SUCCESS"


def _files_in(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    if not files:
        raise Invalid(f"The folder {folder} has no files.")
    if others := [path.name for path in files if path.is_dir() or not has_known_format(path)]:
        raise UnsupportedType(
            f"The folder {folder} holds more than files of records: {', '.join(others)[:300]}. "
            "Move those out, or name each file that is to be read."
        )
    return files
