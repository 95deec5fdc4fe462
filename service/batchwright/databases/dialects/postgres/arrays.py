"""Rows as PostgreSQL arrays, one for each column, so that one statement takes them all."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from batchwright.databases.dialects.postgres.dumping import quote_element, to_text
from batchwright.databases.types import Column

_SCALARS = {str, int, float, bool, bytes, Decimal, UUID, date, datetime}
_WHOLE_NUMBERS = ("smallint", "integer", "bigint", "numeric")

# Values of these types are equal in Python just when they are in such a column, where "1" and "01" might be one key.
_ALIKE = dict.fromkeys(_WHOLE_NUMBERS, int) | {"text": str, "character varying": str, "uuid": UUID, "date": date}


class Array(NamedTuple):
    argument: str | list[Any]
    cast: str = ""
    item_cast: str = ""


def array_of(values: Sequence[Any], column: Column) -> Array | None:
    """Return None unless each value would arrive just as it does alone."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or not kinds <= _SCALARS:
        return None
    if datetime in kinds and len({value.tzinfo is None for value in values if value}) > 1:
        return None
    if kinds <= {str}:  # Text has no type of its own: it is read as the column's, as a literal would be.
        return Array(array_literal(values), "::text[]", f"::{column.type}")
    if kinds == {int} and column.type in _WHOLE_NUMBERS:
        return Array(array_literal(values), f"::{column.type}[]")
    return Array(list(values))


def are_distinct(keys: Sequence[Sequence[Any]], columns: list[Column]) -> bool:
    """Tell whether the database is sure to tell every row's key from the others. `keys` has a list for each column."""
    are_alike = all(
        type(values[0]) is _ALIKE.get(column.type) and not column.has_loose_collation
        for values, column in zip(keys, columns, strict=True)
    )
    return are_alike and len(set(zip(*keys, strict=True))) == len(keys[0])


def array_literal(values: Sequence[Any]) -> str:
    """Integers and plain text are joined at C speed, where psycopg would write them one at a time."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return "{" + ",".join(map(str, values)) + "}"
    if kinds == {str} and not re.search(r'["\\]', "".join(values)):
        return '{"' + '","'.join(values) + '"}'
    return "{" + ",".join(str(each) if type(each) is int else quote_element(to_text(each)) for each in values) + "}"
