"""The encoding of users' values. Records, keys, binds and state come back as they went in, or are refused."""

import dataclasses
import math
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from itertools import chain
from pathlib import PosixPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec.msgpack import Ext

MAX_NESTING = 64


class UnstorableValue(ValueError):
    """A value cannot be stored so that it comes back unchanged."""


class Annotated(NamedTuple):
    """A value that is stored with a note. `decode` drops the note, and a `Decoder` passes it to its `restore`."""

    value: Any
    note: Any


class Encoded(NamedTuple):
    """The result of an earlier `encode`, to be embedded in another value without being encoded again."""

    data: bytes


def encode(value: Any, *, typed: bool = False) -> bytes:
    """Encode a value as MessagePack, or raise UnstorableValue.

    Pass `typed` if the reader will rebuild the value from a type annotation. Structs, dataclasses, enums and named
    tuples are then stored as plain data instead of being refused.
    """
    try:
        try:
            return _encoder.encode(_to_msgpack(value, 0, typed, quick=True))
        except OverflowError:  # The quick pass does not look for integers beyond 64 bits.
            return _encoder.encode(_to_msgpack(value, 0, typed, quick=False))
    except UnicodeEncodeError as error:
        raise UnstorableValue(f"the text {error.object[:40]!a} is not valid Unicode") from None


def decode(data: bytes | msgspec.Raw) -> Any:
    return _decoder.decode(data)


class Decoder:
    """A decoder that replaces each `Annotated` value with the result of `restore(value, note)`."""

    def __init__(self, restore: Callable[[Any, Any], Any]) -> None:
        self._restore = restore
        self.decode = msgspec.msgpack.Decoder(ext_hook=self._extension).decode

    def _extension(self, code: int, data: memoryview) -> Any:
        if code in _FROM_TEXT:
            return _FROM_TEXT[code](str(data, "utf-8"))
        return self._restore(*self.decode(data)) if code == _ANNOTATED else _FROM_LIST[code](self.decode(data))


def to_json(value: Any, depth: int = 0) -> Any:
    """Convert a value to plain JSON types for display. Anything that JSON cannot express, even NaN, becomes text."""
    if depth > MAX_NESTING:
        raise UnstorableValue(_TOO_DEEP)
    if not depth and type(value) is dict and _is_plain_text(value):  # This is a fast path for the rows of a file.
        return dict(value)
    if isinstance(value, Enum):
        return to_json(value.value, depth)
    if isinstance(value, str):
        return printable(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        number = int(value)  # A range looks for an instance of a subclass by counting through all its members.
        return number if number in _INT64 else str(number)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if (fields := fields_of(value)) is not None:
        shown = {str(to_json(key, depth + 1)): to_json(item, depth + 1) for key, item in fields.items()}
        return shown if len(shown) == len(fields) else _with_distinct_names(fields, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        return [to_json(item, depth + 1) for item in value]
    if (converted := plain(value)) is not value:
        return to_json(converted, depth)
    if type(value) in _AS_TEXT or isinstance(value, bytes | datetime | timedelta):
        return msgspec.to_builtins(value, enc_hook=str)
    raise UnstorableValue(_unstorable_message(value))


def _with_distinct_names(fields: dict[Any, Any], depth: int) -> dict[str, Any]:
    """Convert a dict in which several keys have the same text. Beside "1", the key 1 is named "1 (int)"."""
    texts = [str(to_json(key, depth)) for key in fields]
    counts, shown = Counter(texts), dict[str, Any]()
    for text, (key, item) in zip(texts, fields.items(), strict=True):
        name = text
        if counts[text] > 1 and (type(key) is not str or text in shown):
            name, number = f"{text} ({type(key).__name__})", 1
            while name in counts or name in shown:
                number += 1
                name = f"{text} ({type(key).__name__} {number})"
        shown[name] = to_json(item, depth)
    return shown


def plain(value: Any) -> Any:
    """Return a scalar or array of NumPy, or a scalar of pandas, in Python's own types, and any other value as it is.

    Python's times end at microseconds, so nanoseconds are dropped.
    """
    # Nobody can have such a value without having imported its library.
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        if value.dtype.kind in "mM" and numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
            value = value.astype(f"{value.dtype.kind}8[us]")
        return value if value.dtype.char in "gG" else value.tolist()  # Python has no type for a long double.
    if type(value).__module__.startswith("pandas"):
        match type(value).__name__:
            case "NaTType" | "NAType":
                return None
            case "Timestamp":
                return value.to_pydatetime(warn=False)
            case "Timedelta":
                return value.to_pytimedelta()
    return value


def printable(text: str) -> str:
    """Return the text with each lone surrogate escaped, so that it can be encoded as UTF-8."""
    return str(text) if text.isascii() else text.encode(errors="backslashreplace").decode()


_TOO_DEEP = f"the value is nested more than {MAX_NESTING} levels deep, or contains itself"
_INT64 = range(-(2**63), 2**64)
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})

# These types are stored as MessagePack extensions. The codes are part of the ledger's format.
_AS_TEXT: dict[type, tuple[int, Callable[[str], Any]]] = {
    Decimal: (1, Decimal),
    UUID: (2, UUID),
    date: (3, date.fromisoformat),
    time: (4, time.fromisoformat),
    PosixPath: (5, PosixPath),
    IPv4Address: (6, IPv4Address),
    IPv6Address: (7, IPv6Address),
    IPv4Interface: (8, IPv4Interface),
    IPv6Interface: (9, IPv6Interface),
    IPv4Network: (10, IPv4Network),
    IPv6Network: (11, IPv6Network),
}
_AS_LIST: dict[type, tuple[int, Callable[[list[Any]], Any]]] = {
    tuple: (20, tuple),
    set: (21, set),
    frozenset: (22, frozenset),
    Counter: (23, lambda pairs: Counter(dict(pairs))),
    OrderedDict: (24, OrderedDict),
    timedelta: (25, lambda parts: timedelta(*parts)),
    datetime: (26, lambda parts: _datetime(*parts)),
    int: (27, lambda parts: int(parts[0], 16)),
    defaultdict: (28, lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1])),
}
_ANNOTATED = 29
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, str, list, set, dict, Decimal, Counter)}
_FROM_TEXT = dict(_AS_TEXT.values())
_FROM_LIST = dict(_AS_LIST.values())


def _to_msgpack(value: Any, depth: int, typed: bool, quick: bool) -> Any:
    """Convert a value to types that MessagePack can hold.

    With `quick`, a flat list is passed on as it is, without looking for integers that are too big.
    """
    kind = type(value)
    if kind in _PLAIN and (kind is not int or value in _INT64):
        return value
    if depth > MAX_NESTING:
        raise UnstorableValue(_TOO_DEEP)
    depth += 1
    if kind is list:
        return value if quick and _is_flat(value) else [_to_msgpack(item, depth, typed, quick) for item in value]
    if kind is dict:
        return {_key_to_msgpack(k, depth, typed, quick): _to_msgpack(v, depth, typed, quick) for k, v in value.items()}
    if kind in _AS_TEXT:
        return Ext(_AS_TEXT[kind][0], str(value).encode())
    if kind in _AS_LIST:
        return Ext(_AS_LIST[kind][0], _encoder.encode(_to_msgpack(_parts(value), depth - 1, typed, quick)))
    if kind is Annotated:
        parts = [_to_msgpack(value.value, depth - 1, typed, quick), _to_msgpack(value.note, 0, False, quick)]
        return Ext(_ANNOTATED, _encoder.encode(parts))
    if kind is Encoded:
        return msgspec.Raw(value.data)
    if typed and isinstance(value, Enum):
        return _to_msgpack(value.value, depth, typed, quick)
    if typed and (fields := fields_of(value)) is not None:
        return _to_msgpack(fields, depth - 1, typed, quick)
    if typed and isinstance(value, tuple):
        return _to_msgpack(tuple(value), depth - 1, typed, quick)
    if typed and isinstance(value, str):  # Parsers of HTML and XML return subclasses.
        return str.__str__(value)
    if typed and isinstance(value, int | float) and kind is not int:
        return _to_msgpack(int(value) if isinstance(value, int) else float(value), depth, typed, quick)
    if (converted := plain(value)) is not value:
        return _to_msgpack(converted, depth - 1, typed, quick)
    raise UnstorableValue(_unstorable_message(value))


class _Key:
    """A hashable wrapper that lets an `Ext` be a dict key."""

    def __init__(self, ext: Ext) -> None:
        self.ext = ext


def _key_to_msgpack(key: Any, depth: int, typed: bool, quick: bool) -> Any:
    converted = _to_msgpack(key, depth, typed, quick)
    if isinstance(converted, dict):
        raise UnstorableValue(f"a {type(key).__name__} cannot be stored as a key of a dict; use a tuple")
    return _Key(converted) if isinstance(converted, Ext) else converted


def _is_flat(items: list[Any]) -> bool:
    """Return whether a list holds only plain values, or only rows of them. It avoids a Python loop, for speed."""
    kinds = set(map(type, items))
    if kinds == {dict}:
        return _PLAIN.issuperset(map(type, chain(*items, *map(dict.values, items))))
    if kinds == {list}:
        return _PLAIN.issuperset(map(type, chain.from_iterable(items)))
    return kinds <= _PLAIN


def _is_plain_text(row: dict[Any, Any]) -> bool:
    """Return whether all of a row's keys and values are ASCII strings."""
    cells = [*row, *row.values()]
    return set(map(type, cells)) == {str} and "".join(cells).isascii()


def _parts(value: Any) -> list[Any]:
    """Return the list that a value of a type in `_AS_LIST` is stored as."""
    match value:
        case timedelta():
            return [value.days, value.seconds, value.microseconds]
        case datetime():
            return [value.isoformat(), value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None]
        case int():
            return [hex(value)]
        case defaultdict():
            name = getattr(value.default_factory, "__name__", "")
            if _FACTORIES.get(name) is not value.default_factory or not name:
                raise UnstorableValue(f"a defaultdict can be stored only with one of {', '.join(_FACTORIES)}")
            return [name, dict(value)]
        case dict():
            return [list(pair) for pair in value.items()]
    return list(value)


def _datetime(text: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def fields_of(value: Any) -> dict[Any, Any] | None:
    """Return the fields of a mapping, a struct or a dataclass, or None for any other value."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, msgspec.Struct):
        return dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _unstorable_message(value: Any) -> str:
    if hasattr(value, "_meta") or hasattr(value, "_sa_instance_state"):
        return f"an instance of {type(value).__name__} cannot be stored; use its key, or have start return the query"
    return (
        f"a value of type {type(value).__name__} cannot be stored; use numbers, text, bytes, dates and times, "
        "Decimal, UUID, or lists, tuples, sets and dicts of them"
    )


_encoder = msgspec.msgpack.Encoder(enc_hook=lambda key: key.ext)
_decoder = Decoder(lambda value, note: value)
