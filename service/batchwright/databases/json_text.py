"""JSON text from Python values, in which a number that was read from a database keeps all its digits."""

import json
import math
from decimal import Decimal
from typing import Any

from batchwright.databases.originals import original_of
from batchwright_events.values import fields_of


def to_json_text(value: Any, before: Any = None, *, only_ascii: bool = False) -> str:
    """Return a value as JSON text, in which each number that was read from a database has its exact digits.

    `before` is the document as it was read. If job code copied the document, the copy's floats get their digits from
    there.
    """
    if not isinstance(value, str | int | float | list | None) and (fields := fields_of(value)) is not None:
        earlier = before if isinstance(before, dict) else {}
        members = (
            f"{_name(name, only_ascii)}: {to_json_text(member, earlier.get(name), only_ascii=only_ascii)}"
            for name, member in fields.items()
        )
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list | tuple):
        aligned = [*(before if isinstance(before, list) else ()), *[None] * len(value)]
        items = (to_json_text(item, old, only_ascii=only_ascii) for item, old in zip(value, aligned, strict=False))
        return "[" + ", ".join(items) + "]"
    is_as_before = type(before) is float and before == value
    if isinstance(value, float) and (original := original_of(value) or (is_as_before and original_of(before))):
        return original.text
    if isinstance(value, float | Decimal):
        if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
            raise ValueError(f"JSON has no form for the number {value}.")
        return float.__repr__(value) if isinstance(value, float) else str(value)
    return json.dumps(value, ensure_ascii=only_ascii)


def _name(name: Any, only_ascii: bool) -> str:
    return json.dumps(name if isinstance(name, str) else json.dumps(name), ensure_ascii=only_ascii)
