"""Finding the rows on which a statement collided, so that the next try can lock them before it reads anything."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import psycopg
from psycopg.sql import quote

from batchwright.databases.errors import Collision
from batchwright.databases.recording.targets import alias_of, clause_starts, target_of
from batchwright.databases.tokens import Tokenizer


def locking_queries(collision: Collision, driver: Any, tokenize: Tokenizer) -> Iterator[tuple[str, str]]:
    """Yield a query for the statement's rows and the clause that locks them, for each set of its arguments."""
    for args in collision.arguments:
        sql = _with_literals(collision, args, driver, tokenize)
        if (target := target_of(sql, tokenize)) is None:
            starts = [token.start for token in tokenize(sql) if token.word == "FOR" and not token.depth]
            yield from ((sql[:start], sql[start:]) for start in starts[:1])
        elif target.action in ("updated", "deleted"):
            starts_by_word = clause_starts(target)
            end = starts_by_word.get("RETURNING", len(sql))
            where = starts_by_word.get("WHERE", end)
            using = (token.end for token in target.rest if token.word == "USING" and target.action == "deleted")
            others = starts_by_word["FROM"] + len("FROM") if "FROM" in starts_by_word else next(using, where)
            table, alias = sql[target.name[0].start : target.name[-1].end], alias_of(target)
            tables = f"{table} AS {alias}" + (f", {sql[others:where]}" if others < where else "")
            strength = "NO KEY UPDATE" if target.action == "updated" else "UPDATE"
            yield f"{sql[: target.start]} SELECT FROM {tables}\n{sql[where:end]}", f"FOR {strength} OF {alias}"


def _with_literals(collision: Collision, args: Any, driver: Any, tokenize: Tokenizer) -> str:
    sql = collision.sql
    if not collision.has_numbered_placeholders:
        return psycopg.ClientCursor(driver).mogrify(sql, args)
    for mark, number in reversed(list(pairwise(tokenize(sql)))):
        if mark.text == "$" and number.text.isdigit():
            sql = f"{sql[: mark.start]}({quote(args[int(number.text) - 1], driver)}){sql[number.end :]}"
    return sql
