"""Writing results as CSV or JSON Lines."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import msgspec

from batchwright.exports.writer import Row, Writer, as_text
from batchwright.protocol.spreadsheet import escape_formula
from batchwright_events import values

BYTE_ORDER_MARK = "\ufeff".encode()  # Excel needs it to read UTF-8.
_PLAIN_IN_CSV = frozenset({int, float, type(None)})
_PLAIN_IN_JSON = frozenset({str, bool, type(None)})


class CsvWriter(Writer):
    def begin(self, names: list[str], headers: list[str]) -> None:
        self._target.write(BYTE_ORDER_MARK + encode_csv([headers]))

    def write(self, rows: list[Row]) -> None:
        self._target.write(encode_csv(rows))


class JsonLinesWriter(Writer):
    def begin(self, names: list[str], headers: list[str]) -> None:
        self._names = names

    def write(self, rows: list[Row]) -> None:
        objects = [dict(zip(self._names, map(_for_json, row), strict=True)) for row in rows]
        self._target.write(msgspec.json.Encoder().encode_lines(objects))


def encode_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    """Encode rows as CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_for_csv, row) for row in rows)
    return text.getvalue().encode()


def _for_csv(value: Any) -> Any:
    return value if type(value) in _PLAIN_IN_CSV else escape_formula(value if type(value) is str else as_text(value))


def _for_json(value: Any) -> Any:
    return value if type(value) in _PLAIN_IN_JSON else values.to_json(value)
