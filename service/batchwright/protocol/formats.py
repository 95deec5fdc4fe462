"""The file formats, by media type and by file name."""

from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from batchwright.refusal import UnsupportedType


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


_BY_MEDIA_TYPE = {format.value: format for format in Format} | {
    "application/csv": Format.CSV,
    "application/vnd.ms-excel": Format.CSV,  # Windows gives CSV files this media type.
    "text/plain": Format.CSV,
    "application/x-ndjson": Format.JSONL,
    "application/ndjson": Format.JSONL,
    "application/x-jsonlines": Format.JSONL,
    "application/jsonlines": Format.JSONL,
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


def format_of_file(path: Path) -> Format:
    if path.suffix.lower() not in _BY_SUFFIX:
        raise UnsupportedType(
            f"The format of {path.name} is not known. Its name must end in one of: {', '.join(_BY_SUFFIX)}."
        )
    return _BY_SUFFIX[path.suffix.lower()]
