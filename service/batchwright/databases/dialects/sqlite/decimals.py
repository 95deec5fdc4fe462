"""Binding a Decimal, for which SQLite has no type.

As text it keeps every digit, but SQLite takes any text for greater than any number unless a column's affinity converts
it. As a number it compares rightly, but may lose digits. So it is text where it is stored, and a number elsewhere.
"""

from decimal import Decimal

from batchwright.databases.sql import Bind, Effect, Parsed

_OPERATORS = {"<", ">", "<=", ">=", "=", "==", "<>", "!=", "+", "-", "*", "/", "%", "BETWEEN", "AND", "IS"}


def as_number_if_exact(value: Decimal) -> int | float | str:
    """Return the Decimal as an int or a float if that keeps its value, and otherwise as text."""
    if not value.is_finite():
        return str(value)
    if abs(value) < 2**63 and value == value.to_integral_value():
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else str(value)


def is_text_type(declared: str) -> bool:
    """Tell whether a column of this declared type has text affinity, and so would reformat a number as text."""
    return "INT" not in declared and ("CHAR" in declared or "TEXT" in declared or "CLOB" in declared)


def for_statement(where: Bind, value: Decimal, statement: Parsed) -> tuple[str, int | float | str]:
    """Return the SQL for a Decimal bind, with `{0}` for its placeholder, and the argument to send."""
    text, number, beside = str(value), as_number_if_exact(value), (where.before, where.after)
    # A number suits a column of any type, provided that it prints exactly as the Decimal does.
    if _is_stored(where, statement):
        return "{0}", number if str(number) == text and len(text) <= 15 else text
    if not value.is_finite() or "||" in beside or (isinstance(number, str) and "=" in beside):
        return "{0}", text
    # A cast makes the comparison numeric even against a text column. REAL avoids integer division.
    cast = f"CAST({{0}} AS {'REAL' if '/' in statement.text else 'NUMERIC'})"
    return (f"{{0}}, {cast}" if where.membership else cast), text


def _is_stored(where: Bind, statement: Parsed) -> bool:
    """Tell whether the bind's own value may end up in a column, as it also may through coalesce or CASE."""
    token = where.token
    if statement.effect is not Effect.WRITES or token.clause not in ("SET", "VALUES", "SELECT") or where.membership:
        return False
    is_assigned = (
        token.clause == "SET" and where.before == "=" and where.after in ("", ",", "FROM", "WHERE", "RETURNING")
    )
    return is_assigned or (_OPERATORS.isdisjoint((where.before, where.after)) and token.inside not in ("MIN", "MAX"))
