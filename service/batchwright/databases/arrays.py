"""Rows as PostgreSQL arrays, one for each column, so that one statement takes them all."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

_SCALARS = {str, int, float, bool, bytes, Decimal, UUID, date, datetime}
_WHOLE_NUMBERS = ("smallint", "integer", "bigint", "numeric")

# Values of these types are equal in Python just when they are in such a column, where "1" and "01" might be one key.
_ALIKE = dict.fromkeys(_WHOLE_NUMBERS, int) | {"text": str, "character varying": str, "uuid": UUID, "date": date}


class Array(NamedTuple):
    argument: str | list[Any]
    cast: str = ""  # of the array
    item_cast: str = ""


def array_of(values: list[Any], column_type: str) -> Array | None:
    """None unless each value arrives as it would alone."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or not kinds <= _SCALARS:
        return None
    if datetime in kinds and len({value.tzinfo is None for value in values if value}) > 1:
        return None
    if kinds <= {str}:  # text has no type of its own: it is read as the column's, as a literal would be
        return Array(array_literal(values) or values, "::text[]", f"::{column_type}")
    literal = array_literal(values) if column_type in _WHOLE_NUMBERS else None
    return Array(literal, "::bigint[]") if literal else Array(values)


def are_distinct(keys: Sequence[list[Any]], column_types: Sequence[str]) -> bool:
    """Whether the database is sure to tell every row's key from the others. `keys` are in columns."""
    are_alike = all(type(values[0]) is _ALIKE.get(kind) for values, kind in zip(keys, column_types, strict=True))
    return are_alike and len(set(zip(*keys, strict=True))) == len(keys[0])


def array_literal(values: list[Any]) -> str | None:
    """If they are all integers or all plain text. psycopg would write them one at a time."""
    kinds = set(map(type, values))
    if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return "{" + ",".join(map(str, values)) + "}"
    if kinds == {str} and not re.search(r'["\\]', "".join(values)):
        return '{"' + '","'.join(values) + '"}'
    return None
