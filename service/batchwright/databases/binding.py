"""Turning a job's SQL, with its `:name` binds, into a statement for the driver."""

from collections.abc import Mapping
from typing import Any

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Dialect
from batchwright.databases.sql import Bind, Statement, parse
from batchwright.databases.types import Carried
from batchwright.refusal import suggest


def bind(sql: str, params: Mapping[str, Any] | None, dialect: Dialect) -> Statement:
    """Replace each `:name` in the SQL with the dialect's placeholder, and collect the arguments in order."""
    parsed, params = parse(sql, dialect.tokenize), params or {}
    if not isinstance(params, Mapping):
        raise UsageError('Write binds as :name and pass a dict, as in query("… WHERE id = :id", {"id": 7}).')
    args: list[Any] = []
    placeholders: dict[tuple[Any, ...], str] = {}

    def place(where: Bind, value: Any, item: int | None = None) -> str:
        # A name keeps one placeholder, or PostgreSQL could not match a selected expression with its repeat in GROUP BY.
        template, argument = dialect.bind_value(where, value, parsed)
        if (known := (where.name, item, template, type(argument))) not in placeholders:
            args.append(argument)
            placeholders[known] = template.format(dialect.placeholder(len(args)))
        return placeholders[known]

    pieces, start = [], 0
    for where in parsed.binds:
        if where.name not in params:
            if where.token.inside == "[":  # This is no bind but an array slice that ends at a column, as in v[:hi].
                continue
            raise UsageError(
                f"The statement uses :{where.name}, which is not in its params. {suggest(where.name, params)}"
            )
        value = params[where.name]
        if where.membership:
            items = [place(where, item, number) for number, item in enumerate(_items(where, value))]
            text = dialect.list_test(where.membership, items)
        else:
            text = place(where, value)
        pieces += [parsed.text[start : where.start], text]
        start = where.end
    return Statement("".join(pieces) + parsed.text[start:], args, parsed)


def _items(where: Bind, given: Any) -> list[Any]:
    """Return the values for a bind after IN. The form `IN (:name)` also takes a single value."""
    value = given.value if isinstance(given, Carried) else given
    if where.before == "(" and not isinstance(value, list | set | frozenset):
        return [given]
    if isinstance(value, str | bytes):
        raise UsageError(f"IN :{where.name} takes a list, not one {type(value).__name__}.")
    return list(value)
