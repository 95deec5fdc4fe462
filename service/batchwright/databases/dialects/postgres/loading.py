"""Turning PostgreSQL's text into Python values.

psycopg does this exactly for most types. JSON, intervals, arrays and ranges are first read as an `Original`, which
keeps the text so that it can be written back unchanged. A value that Python has no form for, such as the date
`infinity`, stays PostgreSQL's text.
"""

import json
import re
from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.pq import Format
from psycopg.pq.abc import PGresult
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.range import RangeInfo

from batchwright.databases.originals import remember
from batchwright.databases.types import Original, Result

_TYPES = psycopg.postgres.types
_MOMENTS = [_TYPES[name].oid for name in ("date", "time", "timetz", "timestamp", "timestamptz")]

JSON, JSONB, INTERVAL, REAL = (_TYPES[name].oid for name in ("json", "jsonb", "interval", "float4"))
JSON_TYPES = frozenset({JSON, JSONB})
TEXT_TYPES = frozenset(_TYPES[name].oid for name in ("text", "varchar", "bpchar"))
JSON_ARRAYS = frozenset(_TYPES[oid].array_oid for oid in JSON_TYPES)
DELIMITERS = {info.array_oid: info.delimiter for info in _TYPES if info.array_oid}
WITH_ORIGINALS = frozenset(
    {*JSON_TYPES, INTERVAL, *DELIMITERS, *(info.oid for info in _TYPES if isinstance(info, RangeInfo | MultirangeInfo))}
)
_SCALAR_AS_STRING = re.compile(r'"(-?\d+(\.\d+)?([eE][-+]?\d+)?|true|false|null)"')
UNLOADABLE = (psycopg.DataError, ValueError, OverflowError, NotImplementedError)


def load(original: Original) -> Any:
    """Return a new Python value for the text, and remember which text that object came from."""
    if original.type in JSON_TYPES:
        try:
            value = _decode_json(original.text)
            if isinstance(value, dict | list) and _SCALAR_AS_STRING.search(original.text):
                _remember_strings(value)
        # The JSON is nested too deeply for Python, or has an integer that is too long.
        except (ValueError, RecursionError):
            value = original.text
    else:
        loaders = _INTERVALS if original.type == INTERVAL else _ELEMENTS
        value = Transformer(loaders).get_loader(original.type, Format.TEXT).load(original.text.encode())
    return remember(value, original)


def element_texts(array: Original) -> list[Any]:
    """Split a comma-delimited array into its elements' texts, in nested lists if it has several dimensions."""
    loader = Transformer().get_loader(_TYPES["text"].array_oid, Format.TEXT)
    texts: list[Any] = loader.load(array.text.encode())
    return texts


def read_originals(adapters: AdaptersMap) -> None:
    """Register loaders that return JSON, intervals, arrays and ranges as an `Original`, which holds their text."""
    for oid in WITH_ORIGINALS:
        adapters.register_loader(oid, _OriginalLoader)


def remember_originals(adapters: AdaptersMap) -> None:
    """Register loaders that return JSON and intervals as ordinary Python values, and remember their text."""
    for oid in (*JSON_TYPES, INTERVAL):
        adapters.register_loader(oid, _ElementLoader)


def read_odd_moments_as_text(adapters: AdaptersMap) -> None:
    """Register loaders that fall back to text for a date or time that Python cannot hold.

    They are slower than psycopg's own, so they are used only where those have failed, and within arrays and ranges.
    """
    for oid in _MOMENTS:
        adapters.register_loader(oid, _ValueOrTextLoader)


def result_of(result: PGresult, cursor: psycopg.RawCursor[Any]) -> Result:
    """Load a result with the cursor's loaders. A date or time that Python cannot hold, such as `infinity`, is text."""
    positions, changed = range(result.nfields), result.command_tuples or 0
    if not positions:
        return Result([], [], changed)
    try:
        rows = _rows_of(result, cursor)
    except UNLOADABLE:
        with psycopg.RawCursor(cursor.connection) as careful:
            read_originals(careful.adapters)
            read_odd_moments_as_text(careful.adapters)
            rows = _rows_of(result, careful)
    return Result(
        [(result.fname(position) or b"").decode() for position in positions],
        rows,
        changed,
        [position for position in positions if result.ftype(position) in WITH_ORIGINALS],
        tuple((result.ftable(position), result.ftablecol(position)) for position in positions),
    )


def _rows_of(result: PGresult, context: AdaptContext) -> list[Any]:
    transformer = Transformer(context)
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, tuple)


class _OriginalLoader(Loader):
    def load(self, data: Buffer) -> Any:
        return Original("postgres", self.oid, str(data, "utf-8"))


class _ElementLoader(Loader):
    def load(self, data: Buffer) -> Any:
        return load(Original("postgres", self.oid, str(data, "utf-8")))


class _ValueOrTextLoader(Loader):
    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert usual is not None
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except UNLOADABLE:
            return str(data, "utf-8")

    def _load(self, data: Buffer) -> Any:
        return self._usual.load(data)


class _OffsetLoader(_ValueOrTextLoader):
    """A loader that keeps a timestamptz's own offset. Without a connection, psycopg would convert it to UTC."""

    def _load(self, data: Buffer) -> Any:
        return datetime.fromisoformat(str(data, "ascii"))


def _remember_strings(container: Any) -> None:
    """Remember the JSON text of each string in a document that looks like a number, a boolean or null.

    If job code writes a string such as "123" to a JSON column, it must stay a string.
    """
    for place, item in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(item, dict | list):
            _remember_strings(item)
        elif isinstance(item, str) and _SCALAR_AS_STRING.fullmatch(text := f'"{item}"'):
            container[place] = remember(item, Original("postgres", JSONB, text))


def _exact_float(text: str) -> float:
    """Parse a JSON number, and remember its text if the float would be printed differently."""
    number = float(text)
    if repr(number) != text:
        remember(number, Original("postgres", JSON, text))
    return number


_decode_json = json.JSONDecoder(parse_float=_exact_float).decode

_INTERVALS = AdaptersMap(psycopg.adapters)
_INTERVALS.register_loader(INTERVAL, _ValueOrTextLoader)

_ELEMENTS = AdaptersMap(psycopg.adapters)
read_odd_moments_as_text(_ELEMENTS)
_ELEMENTS.register_loader("timestamptz", _OffsetLoader)
remember_originals(_ELEMENTS)
