"""The file formats, by media type and by file name, and the options for reading a file."""

import csv
import io
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from batchwright.refusal import Invalid, UnsupportedType

# These media types wrap files of any format.
GZIP = "application/gzip"
TAR = "application/x-tar"


class Format(StrEnum):
    CSV = "text/csv"
    TSV = "text/tab-separated-values"
    JSON = "application/json"
    JSONL = "application/jsonl"
    XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    PARQUET = "application/vnd.apache.parquet"


class ReadOptions(Struct, frozen=True):
    """How to read a file. What is None is found out from the file."""

    sheet: str | None = None
    encoding: str | None = None
    header_row: int | None = None  # Rows are numbered from 1.
    columns: list[str] | None = None  # Giving the names says that the file has no header.
    delimiter: str | None = None

    @classmethod
    def of(
        cls,
        sheet: str | None = None,
        encoding: str | None = None,
        header_row: int | None = None,
        columns: str | Sequence[str] | None = None,
        delimiter: str | None = None,
    ) -> Self:
        """Check the options as a user gives them. As text, `columns` is a line of CSV, and a tab may be spelled out."""
        if header_row is not None and (type(header_row) is not int or not 1 <= header_row < 2**31):
            raise Invalid(f"The header row is a row's number, counted from 1, not {header_row!r}.")
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise Invalid(f"The delimiter is the word tab, or one character other than a quote, not {delimiter!r}.")
        names = None if columns is None else _names_in(columns)
        return cls(sheet or None, encoding or None, header_row, names, delimiter)

    def as_query(self) -> dict[str, Any]:
        """Return the options as the parameters of an upload."""
        quoted = ['"' + name.replace('"', '""') + '"' for name in self.columns or ()]
        return structs.asdict(self) | {"columns": ",".join(quoted) or None}


def _names_in(columns: str | Sequence[str]) -> list[str]:
    if isinstance(columns, str):
        columns = [
            name for line in csv.reader(io.StringIO(columns, newline=""), skipinitialspace=True) for name in line
        ]
    names = [str(name).strip() for name in columns]
    if not names or not all(names) or len(set(names)) < len(names):
        raise Invalid(f"Each column needs a name of its own, as in id,name, not {','.join(names)[:300]!r}.")
    return names


_BY_MEDIA_TYPE = {format.value: format for format in Format} | {
    "application/csv": Format.CSV,
    "application/vnd.ms-excel": Format.CSV,  # Windows gives CSV files this media type.
    "text/plain": Format.CSV,
    "application/x-ndjson": Format.JSONL,
    "application/ndjson": Format.JSONL,
    "application/x-jsonlines": Format.JSONL,
    "application/jsonlines": Format.JSONL,
    "application/x-parquet": Format.PARQUET,
}
_BY_SUFFIX = {f".{format.name.lower()}": format for format in Format} | {
    ".txt": Format.CSV,
    ".tab": Format.TSV,
    ".ndjson": Format.JSONL,
    ".xlsm": Format.XLSX,
    ".xls": Format.XLSX,
    ".ods": Format.XLSX,
}


def format_of_media_type(media_type: str) -> Format:
    if media_type not in _BY_MEDIA_TYPE:
        raise UnsupportedType(
            f"Requests cannot be read from {media_type!r}. Set Content-Type to one of: {', '.join(Format)}."
        )
    return _BY_MEDIA_TYPE[media_type]


def has_known_format(path: Path) -> bool:
    return _suffix_of(path) in _BY_SUFFIX


def format_of_file(path: Path) -> Format:
    if not has_known_format(path):
        raise UnsupportedType(
            f"The format of {path.name} is not known. Its name must end in one of: {', '.join(_BY_SUFFIX)}. "
            "After that may come .gz."
        )
    return _BY_SUFFIX[_suffix_of(path)]


def _suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
