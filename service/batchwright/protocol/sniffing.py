"""Telling a file's format from its first bytes, for a file that has no name, such as standard input."""

import gzip
import json
import re
import zlib
from pathlib import Path

from batchwright import bounds
from batchwright.protocol.formats import Format

_GZIP_SIGNATURE = b"\x1f\x8b"
_SIGNATURES = {b"PAR1\x15": Format.PARQUET, b"PK\x03\x04": Format.XLSX, b"\xd0\xcf\x11\xe0": Format.XLSX}
# A bracket alone does not make JSON, since a table's header may be [Id],[Name].
_JSON_OPENING = re.compile(r'\{\s*["}]|\[\s*([-\d"{\[\]]|true|false|null)')

GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE


def format_of_content(path: Path) -> Format:
    """Return the format of the file, or of what it unpacks to. Anything unrecognised is taken for delimited text."""
    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
            head = file.read(2 * bounds.RECORD_BYTES)
    except GZIP_ERRORS:
        return Format.CSV  # The damage is reported when the file is unpacked.
    for signature, format in _SIGNATURES.items():
        if head.startswith(signature):
            return format
    text = head.decode(json.detect_encoding(head), errors="replace").strip()
    if not _JSON_OPENING.match(text):
        return Format.CSV
    return Format.JSONL if _is_json_lines(text) else Format.JSON


def _is_json_lines(text: str) -> bool:
    """Tell whether the first line is a whole record, and not a document that holds the records, or a part of one."""
    first_line, _, rest = text.partition("\n")
    try:
        value = json.loads(first_line)
    except (ValueError, RecursionError):
        return False
    return bool(rest) or (isinstance(value, dict) and not any(isinstance(field, list) for field in value.values()))
