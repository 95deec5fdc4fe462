"""Recorded changes as users see them, with the database's text turned into JSON's own types where nothing is lost."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from batchwright_events import values
from batchwright_events.changes import RowShape, differs
from batchwright_events.types import Change

_ARRAY_PART = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},"]+', re.DOTALL)


def shown_change(shape: RowShape, before: Sequence[Any], after: Sequence[Any]) -> Change:
    """Describe one row's change. An update keeps only the columns that differ."""
    places: Sequence[int] = range(len(shape.columns))
    if before and after:
        places = [place for place in places if differs(before[place], after[place])]

    def named(row: Sequence[Any], places: Sequence[int]) -> dict[str, Any]:
        return {shape.columns[place]: shown_value(row[place], shape.kinds[place]) for place in places}

    key = named(before or after, range(shape.key_size))
    return Change(
        shape.table,
        shape.action,
        key,
        named(before, places) if before else None,
        named(after, places) if after else None,
    )


def shown_value(value: Any, kind: str) -> Any:
    try:
        return values.to_json(_parsed(value, kind) if kind and isinstance(value, str) else value)
    except (ValueError, RecursionError):  # The text is the only form of a value such as the time `infinity`.
        return value


def _parsed(text: str, kind: str) -> Any:
    if kind.endswith("[]"):
        return _array(text, kind.removesuffix("[]")) if text.startswith("{") else text
    match kind:
        case "integer":
            return int(text)
        case "float":
            return float(text)
        case "boolean":
            return text.startswith("t")
        case "json":
            return _decode_json(text)
        case "time":
            return datetime.fromisoformat(text)
        case "bytes" if text.startswith("\\x"):
            return bytes.fromhex(text[2:])
    return text


def _array(text: str, kind: str) -> Any:
    open_lists: list[list[Any]] = [[]]
    for part in _ARRAY_PART.findall(text):
        if part == "{":
            open_lists.append([])
        elif part == "}":
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        else:
            item = re.sub(r"(?s)\\(.)", r"\1", part[1:-1]) if part.startswith('"') else part
            open_lists[-1].append(None if part == "NULL" else _parsed(item, kind))
    return open_lists[0][0]


def _float_if_exact(text: str) -> float | str:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text


_decode_json = msgspec.json.Decoder(float_hook=_float_if_exact).decode
