"""Rewriting a query so that it gives the same rows for as long as the data is the same.

A transaction that reads without locks checks its reads by repeating them. A query that selects `now()` or `random()`
would fail that check every time, so it is checked through a version in which those have fixed values. Only what is
selected is replaced: a filter or an order decides which rows are read, and must be repeated as it is.
"""

from datetime import UTC, datetime

from batchwright.databases.dialect import Dialect
from batchwright.databases.sql import Statement
from batchwright.databases.tokens import NO_TOKEN


def repeatable(statement: Statement, dialect: Dialect) -> Statement:
    """Return the statement with constants for selected calls such as `now()`, or the same object if it has none."""
    constants = dialect.constants(datetime.now(UTC))
    if statement.parsed.names.isdisjoint(name.rstrip("()") for name in constants):
        return statement
    sql, tokens = statement.sql, [*dialect.tokenize(statement.sql), NO_TOKEN, NO_TOKEN]
    pieces, start = [], 0
    for place, token in enumerate(tokens[:-2]):
        name, first, second = token.text.lower(), tokens[place + 1].text, tokens[place + 2].text
        constant = constants.get(name) or constants.get(name + first) or constants.get(name + first + second)
        if constant and token.clause == "SELECT" and token.start >= start:
            last = next(each for each in tokens[place + 2 :] if each.depth <= token.depth) if first == "(" else token
            begin = tokens[place - 2].start if tokens[place - 1].text == "." else token.start
            # The call stays in a branch that is never taken, so its type and its placeholders stay as they were.
            pieces += [sql[start:begin], f"(CASE WHEN 1 = 0 THEN {sql[begin : last.end]} ELSE {constant} END)"]
            start = last.end
    return statement._replace(sql="".join(pieces) + sql[start:]) if pieces else statement
