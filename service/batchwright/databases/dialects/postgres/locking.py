"""Finding the rows on which a statement collided, so that the next try can lock them before it reads anything."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import psycopg
from psycopg.sql import quote

from batchwright.databases.dialect import Connection
from batchwright.databases.dialects.postgres.catalogue import WRITING_FUNCTIONS
from batchwright.databases.errors import Collision, SerializationConflict
from batchwright.databases.recording.targets import Target, alias_of, clause_starts, target_of
from batchwright.databases.tokens import Tokenizer

_WRITTEN_TABLE = re.compile(r'\b(?:(?<!for )update|insert into|merge into|delete from)\s+(?:only\s+)?([\w."]+)', re.I)


def locking_statements(conflicts: Sequence[SerializationConflict], connection: Connection, driver: Any) -> str:
    """Return queries that lock the statements' rows. One that calls a function which may write is left out.

    If collisions go on where the rows cannot be found, as within a trigger, their table is locked instead.
    """
    last, collisions = conflicts[-1], [each.collision for each in conflicts if each.collision]
    is_hidden = last.context or not any(_queries_and_locks(collisions[-1], driver, connection.dialect.tokenize))
    is_due = is_hidden and last.is_brief and len(collisions) > 1
    named = _WRITTEN_TABLE.search(last.context or collisions[-1].sql) if is_due else None
    if named and (table := connection.table(named[1].replace('"', ""))):
        return f"LOCK {table.quoted} IN SHARE ROW EXCLUSIVE MODE"
    tokenize, writing = connection.dialect.tokenize, {name for (name,) in connection.fetch(WRITING_FUNCTIONS).rows}
    found = (pair for each in collisions for pair in _queries_and_locks(each, driver, tokenize))
    harmless = [
        (query, lock)
        for query, lock in found
        if writing.isdisjoint(token.text.strip('"').lower() for token in tokenize(query))
    ]
    # A view may hide such a function, which raises here, since the transaction is read-only.
    connection.fetch("\n;".join(query for query, _ in harmless))
    return "\n;".join(f"{query}\n{lock}" for query, lock in harmless)


def _queries_and_locks(collision: Collision, driver: Any, tokenize: Tokenizer) -> Iterator[tuple[str, str]]:
    """Yield a query for the statement's rows and the clause that locks them, for each set of its arguments."""
    for args in collision.arguments:
        sql = _with_literals(collision, args, driver, tokenize)
        if (target := target_of(sql, tokenize)) is None:
            starts = [token.start for token in tokenize(sql) if token.word == "FOR" and not token.depth]
            yield from ((sql[:start], sql[start:]) for start in starts[:1])
        elif target.action in ("updated", "deleted"):
            strength = "NO KEY UPDATE" if target.action == "updated" else "UPDATE"
            yield _rows_of_update(sql, target), f"FOR {strength} OF {alias_of(target)}"
        elif target.action == "upserted" and (query := _rows_of_upsert(sql, target)):
            yield query, "FOR NO KEY UPDATE"


def _rows_of_update(sql: str, target: Target) -> str:
    starts = clause_starts(target)
    end = starts.get("RETURNING", len(sql))
    where = starts.get("WHERE", end)
    using = (token.end for token in target.rest if token.word == "USING" and target.action == "deleted")
    others = starts["FROM"] + len("FROM") if "FROM" in starts else next(using, where)
    tables = f"{_table(sql, target)} AS {alias_of(target)}" + (f", {sql[others:where]}" if others < where else "")
    return f"{sql[: target.start]} SELECT FROM {tables}\n{sql[where:end]}"


def _rows_of_upsert(sql: str, target: Target) -> str | None:
    """Return None unless the statement lists its columns, and names those of the conflict."""
    words = [token.word or token.text for token in target.rest]
    source = next((at for at, word in enumerate(words) if word in ("VALUES", "SELECT")), 0)
    conflict = words.index("CONFLICT") if "CONFLICT" in words else 0
    if "(" not in words[:source] or words[conflict + 1 : conflict + 3] != ["(", ")"]:
        return None
    columns, key = (sql[target.rest[at].end : target.rest[at + 1].start] for at in (words.index("("), conflict + 1))
    rows = f"({sql[target.rest[source].start : target.rest[conflict - 1].start]}) AS given ({columns})"
    return f"{sql[: target.start]} SELECT FROM {_table(sql, target)} WHERE ({key}) IN (SELECT {key} FROM {rows})"


def _table(sql: str, target: Target) -> str:
    return sql[target.name[0].start : target.name[-1].end]


def _with_literals(collision: Collision, args: Any, driver: Any, tokenize: Tokenizer) -> str:
    sql = collision.sql
    if not collision.has_numbered_placeholders:
        return psycopg.ClientCursor(driver).mogrify(sql, args)
    for mark, number in reversed(list(pairwise(tokenize(sql)))):
        if mark.text == "$" and number.text.isdigit():
            sql = f"{sql[: mark.start]}({quote(args[int(number.text) - 1], driver)}){sql[number.end :]}"
    return sql
