"""Checking what users send against a type, with a refusal that they can act on."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from msgspec import inspect

from batchwright.refusal import Invalid, Refusal, suggest
from batchwright_events.values import MAX_NESTING

T = TypeVar("T")


def parse_json(data: bytes, what: str = "The body", *, exact: bool = False) -> Any:
    """Parse JSON, and refuse it if it is malformed or nested too deeply. `what` names the data in the refusal.

    With `exact`, a number with more digits than a float holds becomes a Decimal.
    """
    try:
        value = _decode_exactly(data) if exact else msgspec.json.decode(data)
    except RecursionError:
        raise Invalid(f"{what} is nested more than {MAX_NESTING} levels deep.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(f"{what} is not valid JSON: {error}.", "malformed_json") from None
    # Counting brackets is quick, and spares most documents the walk.
    if data.count(b"[") + data.count(b"{") > MAX_NESTING and _is_nested_too_deeply(value):
        raise Invalid(f"{what} is nested more than {MAX_NESTING} levels deep.")
    return value


def convert(value: Any, kind: type[T], what: str, *, strict: bool = True) -> T:
    """Convert a value to the type, or refuse it and say which field is wrong. `what` names the value in the refusal."""
    try:
        return msgspec.convert(value, kind, strict=strict, str_keys=True)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.strip("`.")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            known = _field_names(inspect.type_info(kind), re.findall(r"[A-Za-z_]\w*", path))
            problem = f"There is no field {unknown[1][:100]!r}. {suggest(unknown[1], known)}"
        elif path.endswith("time_limit"):
            problem += ', as in {"type": "Fixed", "seconds": 60}'
        place = f"{what}, at {path}" if path else what
        raise Invalid(f"{place}: {problem}" if unknown else f"{place}: {problem}.") from None


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .@-]{0,99}", name):
        raise Invalid(f"A name has up to 100 letters, digits, spaces and . @ - _, and {name[:100]!r} does not fit.")


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        by_lower_case = {each.lower(): each for each in available_timezones()}
        if known := by_lower_case.get(name.strip().replace(" ", "_").lower()):
            return ZoneInfo(known)
        raise Invalid(f"There is no time zone {name[:100]!r}. Use a name such as Europe/Oslo or UTC.") from None


def in_utc(moment: datetime, timezone: str) -> datetime:
    """Convert a time to UTC. A time without an offset is taken to be in `timezone`."""
    if not 1970 <= moment.year < 9000:
        raise Invalid(f"The time {moment.isoformat()} is not between the years 1970 and 9000.")
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone(timezone))).astimezone(UTC)


def _is_nested_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [child for item in level for child in _children(item) if isinstance(child, list | dict)]
    return bool(level)


def _children(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _field_names(info: inspect.Type, path: list[str]) -> list[str]:
    """Return the field names of the struct that is reached by following `path` into a type."""
    match info:
        case inspect.StructType(fields=fields) if not path:
            return [field.encode_name for field in fields]
        case inspect.StructType(fields=fields):
            return [name for f in fields if f.encode_name == path[0] for name in _field_names(f.type, path[1:])]
        case inspect.UnionType(types=types):
            return [name for member in types for name in _field_names(member, path)]
        case inspect.ListType(item_type=inner) | inspect.DictType(value_type=inner) | inspect.Metadata(type=inner):
            return _field_names(inner, path)
    return []


def _float_or_decimal(text: str) -> float | Decimal:
    is_long = len(text) > 17 and len(Decimal(text).as_tuple().digits) > 17
    return Decimal(text) if is_long or math.isinf(float(text)) else float(text)


_decode_exactly = msgspec.json.Decoder(float_hook=_float_or_decimal).decode
