"""Remembering the database text, or `Original`, that a Python object was loaded from.

Job code gets plain values: a dict for JSON, a list for an array, a timedelta for an interval. Those lose something,
such as a number's last digits, an array's bounds, or that 30 days were a month. So the text is remembered by the
object's identity, and can be found wherever job code puts the object.

Built-in types take no weak references. The table of entries therefore holds its objects, and now and then drops those
that nothing else refers to. Objects that Python shares, such as None and small integers, have no identity of their own,
and `carrying.py` finds their text through the row that they came in.
"""

import json
import threading
from datetime import datetime
from sys import getrefcount
from typing import Any

from batchwright import bounds
from batchwright.databases.registry import dialect_named
from batchwright.databases.types import Original

_ENTRY_BYTES = 200
_LEAST_BYTES_BETWEEN_SWEEPS = 2 * bounds.MB

_entries: dict[int, tuple[Any, Original]] = {}
_has_read_any = False
_sweeping = threading.Lock()
_bytes_until_sweep = _LEAST_BYTES_BETWEEN_SWEEPS


def remember(value: Any, original: Original) -> Any:
    """Record that the value was loaded from this database text, and return the object to hand to job code."""
    global _bytes_until_sweep, _has_read_any
    _has_read_any = True
    if type(value) is str and len(value) < 2:
        # Python shares strings this short. Only a digit could be mistaken for JSON text, and `lower` copies it.
        if not value.isdigit() or (copy := value.lower()) is value:
            return value
        value = copy
    if value is not None and not isinstance(value, int):
        _entries[id(value)] = value, original
        _bytes_until_sweep -= len(original.text) + _ENTRY_BYTES
        if _bytes_until_sweep < 0:
            _sweep()
    return value


def original_of(value: Any) -> Original | None:
    """Return the database text that this very object was loaded from, if it is remembered."""
    entry = _entries.get(id(value))
    return entry[1] if entry else None


def has_read_any() -> bool:
    """Tell whether this process has ever remembered a value's database text.

    If not, callers can skip looking for any.
    """
    return _has_read_any


def load(original: Original) -> Any:
    """Return a new Python value for the database text."""
    return dialect_named(original.dialect).load(original)


def plain(cell: Any) -> Any:
    """Return the Python value that job code gets for a cell that a connection has read."""
    return load(cell) if type(cell) is Original else cell


def is_unchanged(value: Any, original: Original) -> bool:
    """Tell whether the value still equals what the database text loads as. A list or dict may have changed in place."""
    if not hasattr(value, "__setitem__") and original_of(value) == original:
        return True
    return (type(value) is dict and is_json_text_of(value, original.text)) or is_same(value, load(original))


def is_json_text_of(value: Any, text: str) -> bool:
    """Tell whether the text is just the value written as JSON in the usual way."""
    try:
        return json.dumps(value, ensure_ascii=False) == text
    except (TypeError, ValueError, RecursionError):
        return False


def is_same(first: Any, second: Any) -> bool:
    """Tell whether two values would be stored alike.

    Unlike `==`, this tells 1 from True, Decimal 1.10 from 1.1 and -0.0 from 0.0, and takes NaN to equal NaN.
    """
    if first is second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        return list(first) == list(second) and all(map(is_same, first.values(), second.values()))
    if type(first) is not type(second):
        return False
    if isinstance(first, list):
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, str | bytes | int | Original):
        return bool(first == second)
    if isinstance(first, datetime) and first.tzinfo and second.tzinfo:
        apart = first.replace(tzinfo=None) - second.replace(tzinfo=None)
        return bool(apart == first.utcoffset() - second.utcoffset())
    originals = original_of(first), original_of(second)
    return repr(first) == repr(second) and (None in originals or originals[0] == originals[1])


def _sweep() -> None:
    """Drop the entries whose objects nothing else refers to."""
    global _bytes_until_sweep
    with _sweeping:
        unused, kept = _references((object(), None)), 0
        # The newest go first, since a container is remembered after its contents and keeps them in use.
        for key in reversed(list(_entries)):
            if _references(_entries[key]) <= unused:
                del _entries[key]
            else:
                kept += len(_entries[key][1].text) + _ENTRY_BYTES
        _bytes_until_sweep = max(kept, _LEAST_BYTES_BETWEEN_SWEEPS)


def _references(entry: tuple[Any, Any]) -> int:
    return getrefcount(entry[0])
