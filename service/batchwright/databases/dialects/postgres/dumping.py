"""Turning Python values into arguments for PostgreSQL, by the type of the column or parameter that takes them."""

import re
from decimal import Decimal
from typing import Any

from psycopg.adapt import Dumper, PyFormat, Transformer

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialects.postgres import loading
from batchwright.databases.dialects.postgres.loading import DELIMITERS, JSON_ARRAYS, JSON_TYPES, JSONB, REAL, TEXT_TYPES
from batchwright.databases.json_text import to_json_text
from batchwright.databases.originals import is_unchanged, original_of
from batchwright.databases.types import Carried, Original
from batchwright_events.values import fields_of

_LOWER_BOUND = re.compile(r"\[(-?\d+):")


class DictDumper(Dumper):
    """A dumper that sends a dict as jsonb, where no column or parameter type says otherwise."""

    oid = JSONB

    def dump(self, value: Any) -> bytes:
        return to_json_text(value).encode()


def to_argument(given: Any, type_id: int, name: str, *, is_required: bool = False) -> Any:
    """Convert a value to the argument for a column or parameter of the type `type_id`.

    The result is either text, which PostgreSQL parses as that type, or a value that psycopg sends correctly. A value
    that was read and not edited goes back as the text that it was read from. `name` is used in errors.
    """
    carried = given if type(given) is Carried else Carried(given, original_of(given), is_edited=True)
    value, original = carried.value, carried.original
    fits = original is not None and _is_same_type(original.type, type_id)
    if original and fits and not carried.is_edited:
        return original.text
    if type_id in JSON_TYPES:
        if given is carried and original is None and value is None:
            return _json_null_or_refusal(name, is_required)
        if value is None or isinstance(value, str):
            return value
        is_plain = isinstance(value, list | tuple | int | float | Decimal) or fields_of(value) is not None
        return to_json_text(value, loading.load(original) if original and fits else None) if is_plain else value
    if isinstance(value, list):
        if type_id in JSON_ARRAYS or (type_id in DELIMITERS and (fits or any(map(original_of, value)))):
            return _array_text(value, type_id, original if fits else None)
        if original and original.type in JSON_TYPES and type_id in TEXT_TYPES:
            return to_json_text(value)
    # Sent as a double, a number would be rounded twice, and would never equal the `real` that it was read from.
    return to_text(value) if type_id == REAL and isinstance(value, float | Decimal) else value


def to_text(value: Any) -> str | None:
    """Return PostgreSQL's text for a value of any type but JSON."""
    if value is None or type(value) is str:
        return value
    if type(value) is Original:
        return value.text
    if (original := original_of(value)) and original.type not in JSON_TYPES and is_unchanged(value, original):
        return original.text
    if isinstance(value, bytes | bytearray | memoryview):
        return f"\\x{value.hex()}"
    return str(Transformer().get_dumper(value, PyFormat.TEXT).dump(value) or b"", "utf-8")


def quote_element(text: str | None) -> str:
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _is_same_type(first: int, second: int) -> bool:
    return first == second or {first, second} <= JSON_TYPES or {first, second} <= JSON_ARRAYS


def _json_null_or_refusal(name: str, is_required: bool) -> str:
    """Resolve a None that may be SQL NULL or a JSON null. Only a NOT NULL column settles it; otherwise raise."""
    if is_required:
        return "null"
    raise UsageError(
        f"None for {name} could be SQL NULL or a JSON null that the job has read, and nothing shows which. To copy "
        "the value, select it under this name and pass the record itself, or `record | {...}`. For SQL NULL, leave "
        "the column out or write NULL in SQL. For a JSON null, give the text 'null'."
    )


def _array_text(items: list[Any], type_id: int, original: Original | None) -> str:
    """Return PostgreSQL's text for an array. `original` is the array as it was read, if it was."""
    if type_id in JSON_ARRAYS:
        text, lengths = _json_array_text(items, loading.element_texts(original) if original else [])
    else:
        text, lengths = _plain_array_text(items, DELIMITERS[type_id])
    # An array that was changed in place keeps its lower bounds.
    is_same_list = original is not None and original_of(items) is original
    lower_bounds = _LOWER_BOUND.findall(original.text.partition("{")[0]) if original and is_same_list else []
    if len(lower_bounds) != len(lengths) or not all(lengths):
        return text
    bounds = (f"[{low}:{int(low) + length - 1}]" for low, length in zip(lower_bounds, lengths, strict=True))
    return f"{''.join(bounds)}={text}"


def _plain_array_text(items: list[Any], delimiter: str) -> tuple[str, list[int]]:
    """Return the text of an array of any type but JSON, and the length of each of its dimensions."""
    parts = [
        _plain_array_text(item, delimiter) if isinstance(item, list) else (quote_element(to_text(item)), [])
        for item in items
    ]
    return _joined(parts, delimiter)


def _json_array_text(items: list[Any], before: list[Any]) -> tuple[str, list[int]]:
    """Return the text of an array of JSON values, and the length of each of its dimensions.

    `before` has the elements' texts as they were read. A list among the items is taken for a JSON array, unless the
    array that was read had another dimension there.
    """
    if before and isinstance(before[0], list):
        rows = zip(items, [*before, *[before[0]] * len(items)], strict=False)
        return _joined([_json_array_text(row, old) for row, old in rows], ",")
    nulls = iter(text for text in before if text is None or text.strip() == "null")
    parts: list[tuple[str, list[int]]] = []
    for item, old in zip(items, [*before, *[None] * len(items)], strict=False):
        earlier = None if old is None else Original("postgres", JSONB, old)
        original = original_of(item) or earlier
        if item is None:
            text = next(nulls, None)
        else:
            is_edited = original is None or not is_unchanged(item, original)
            text = to_argument(Carried(item, original, is_edited) if original else item, JSONB, "")
        parts.append((quote_element(text if isinstance(text, str | None) else to_text(text)), []))
    return _joined(parts, ",")


def _joined(parts: list[tuple[str, list[int]]], delimiter: str) -> tuple[str, list[int]]:
    return "{" + delimiter.join(text for text, _ in parts) + "}", [len(parts), *(parts[0][1] if parts else ())]
