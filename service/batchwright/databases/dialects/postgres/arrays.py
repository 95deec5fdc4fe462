"""Rows as PostgreSQL arrays, one for each column, so that one statement takes them all."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from batchwright.databases.dialects.postgres.dumping import quote_element, to_text
from batchwright.databases.types import Column

_SCALARS = {str, int, float, bool, bytes, Decimal, UUID, date, datetime}
_WHOLE_NUMBERS = ("smallint", "integer", "bigint", "numeric")

# For these column types, keys of the given Python type are equal in Python exactly when they are equal in the database.
# Otherwise they may not be: an integer column takes "1" and "01" for one key.
_EXACT_KEY_TYPES = dict.fromkeys(_WHOLE_NUMBERS, int) | {
    "text": str,
    "character varying": str,
    "uuid": UUID,
    "date": date,
}


class Array(NamedTuple):
    """One column's values as an argument, with the SQL casts for the whole array and for each of its items."""

    argument: str | list[Any]
    cast: str = ""
    item_cast: str = ""


def array_of(values: Sequence[Any], column: Column) -> Array | None:
    """Pack a column's values into an array, or return None if that could store any of them differently."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or not kinds <= _SCALARS:
        return None
    if datetime in kinds and len({value.tzinfo is None for value in values if value}) > 1:
        return None
    if kinds <= {str}:  # Strings are cast to the column's type, as SQL literals would be.
        return Array(array_literal(values), "::text[]", f"::{column.type}")
    if kinds == {int} and column.type in _WHOLE_NUMBERS:
        return Array(array_literal(values), f"::{column.type}[]")
    return Array(list(values))


def are_distinct(keys: Sequence[Sequence[Any]], columns: list[Column]) -> bool:
    """Tell whether the database is sure to tell every row's key from the others. `keys` has a list for each column."""
    are_alike = all(
        type(values[0]) is _EXACT_KEY_TYPES.get(column.type) and not column.has_loose_collation
        for values, column in zip(keys, columns, strict=True)
    )
    return are_alike and len(set(zip(*keys, strict=True))) == len(keys[0])


def array_literal(values: Sequence[Any]) -> str:
    """Return PostgreSQL's text for an array of the values.

    Integers and plain text are joined directly, which is much faster than having psycopg write them one at a time.
    """
    kinds = set(map(type, values))
    if kinds == {int}:
        return "{" + msgspec.json.encode(values).decode()[1:-1] + "}"
    if kinds == {str} and '"' not in (text := "".join(values)) and "\\" not in text:
        return '{"' + '","'.join(values) + '"}'
    return "{" + ",".join(str(each) if type(each) is int else quote_element(to_text(each)) for each in values) + "}"
