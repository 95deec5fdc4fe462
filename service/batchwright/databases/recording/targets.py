"""Finding the table that a statement writes to or alters. Tokens show that, whatever the placeholders."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from batchwright.databases.sql import Effect, Parsed, may_change_schema
from batchwright.databases.tokens import NO_TOKEN, Token, Tokenizer

_ACTIONS = {"INSERT": "inserted", "REPLACE": "inserted", "UPDATE": "updated", "DELETE": "deleted", "MERGE": "changed"}
_NOT_DDL = ("CALL", "DO", "COPY", "EXECUTE", "LOCK", "ANALYZE", "NOTIFY", "LISTEN", "DECLARE", "FETCH", "MOVE", "CLOSE")


class Target(NamedTuple):
    table: str
    action: str
    start: int  # The statement's verb begins here, after any WITH clause.
    name: list[Token]
    rest: list[Token]  # These tokens follow the table's name, outside any parentheses.
    assigned: frozenset[str]  # An UPDATE sets these columns, which are in lower case.


@lru_cache(maxsize=512)
def target_of(sql: str, tokenize: Tokenizer) -> Target | None:
    """Return what an INSERT, UPDATE, DELETE or MERGE writes to, or None for any other statement."""
    every = tokenize(sql)
    tokens = [token for token in every if not token.depth]
    if not tokens or tokens[0].word not in (*_ACTIONS, "WITH"):
        return None
    while tokens and tokens[0].word not in (*_ACTIONS, "SELECT"):
        tokens.pop(0)
    if not tokens or tokens[0].word == "SELECT":
        return None
    verb, *rest = *tokens, NO_TOKEN
    if rest[0].word == "OR":
        rest = rest[2:]
    while rest and rest[0].word in ("INTO", "FROM", "ONLY"):
        rest.pop(0)
    name, rest = _split_name(rest)
    start = next((token.start for token in rest if token.word == "SET"), len(sql))
    end = next(
        (token.start for token in rest if token.word in ("WHERE", "RETURNING") and token.start > start), len(sql)
    )
    assigned = _assigned([token for token in every if start <= token.start < end])
    action = "upserted" if verb.word == "INSERT" and assigned else _ACTIONS[verb.word]
    return Target(_unquoted(name), action, verb.start, name, rest[:-1], assigned) if name else None


def clause_starts(target: Target) -> dict[str, int]:
    """Return where the statement's FROM, WHERE and RETURNING begin, for those that it has."""
    starts: dict[str, int] = {}
    for earlier, token in zip([*target.name[-1:], *target.rest], target.rest, strict=False):
        if token.word in ("FROM", "WHERE", "RETURNING") and earlier.word != "DISTINCT":
            starts.setdefault(token.word, token.start)
    return starts


def alias_of(target: Target) -> str:
    """Return the name by which the statement refers to the table that it writes to."""
    rest = [token for token in target.rest[:3] if token.text != "*"]
    if rest and rest[0].word == "AS":
        return rest[1].text
    is_bare = (
        target.action in ("updated", "deleted") and rest and rest[0].word not in ("SET", "USING", "WHERE", "RETURNING")
    )
    return rest[0].text if is_bare else target.name[-1].text


@lru_cache(maxsize=512)
def has_nested_write(sql: str, tokenize: Tokenizer) -> bool:
    """Tell whether a part of the statement's WITH clause writes."""
    tokens = tokenize(sql)
    return tokens[0].word == "WITH" and any(
        earlier.text == "(" and token.word in _ACTIONS and token.word != "REPLACE"
        for earlier, token in pairwise(tokens)
    )


def tables_of_ddl(statement: Parsed, tokenize: Tokenizer) -> list[str] | None:
    """Return None unless the statement may change a table itself. Otherwise return those that it is known to name."""
    if statement.effect is not Effect.WRITES or statement.verb in _NOT_DDL:
        return None
    if statement.verb == "PRAGMA":
        return [] if statement.names & {"user_version", "application_id", "writable_schema"} else None
    if not may_change_schema(statement):
        is_select_into = "into" in statement.names and not target_of(statement.text, tokenize)
        return [] if is_select_into and not has_nested_write(statement.text, tokenize) else None
    rest, tables = tokenize(statement.text), []
    marks: tuple[str, ...] = ("TRUNCATE", "DROP", ",") if statement.verb in ("TRUNCATE", "DROP") else ()
    marks += ("ON",) if statement.verb == "CREATE" and "INDEX" in (rest[1].word, rest[2].word) else ()
    while rest and marks:
        if rest.pop(0).text.upper() in marks:
            while rest and rest[0].word in ("TABLE", "ONLY", "IF", "EXISTS"):
                rest.pop(0)
            name, rest = _split_name(rest)
            tables.append(_unquoted(name))
    return tables


def _assigned(tokens: list[Token]) -> frozenset[str]:
    """Return the names that stand to the left of an equals sign in a SET clause."""
    names, is_left = set(), False
    for token in tokens:
        if not token.depth and token.text.upper() in ("SET", ",", "="):
            is_left = token.text != "="
        elif is_left and token.kind in ("word", "quoted"):
            names.add(_unquoted([token]).lower())
    return frozenset(names)


def _split_name(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    length = 1
    while length < len(tokens) and tokens[length].text == ".":
        length += 2
    return tokens[:length], tokens[length:]


def _unquoted(name: list[Token]) -> str:
    return "".join(token.text[1:-1] if token.kind == "quoted" else token.text for token in name)
