"""Finding the table that a statement writes to. Tokens are enough for that, whatever the driver's placeholders."""

from functools import lru_cache
from typing import NamedTuple

from batchwright.databases.tokens import NO_TOKEN, Token, Tokenizer

_ACTIONS = {"INSERT": "inserted", "REPLACE": "inserted", "UPDATE": "updated", "DELETE": "deleted", "MERGE": "changed"}


class Target(NamedTuple):
    table: str
    action: str
    start: int  # The statement's verb begins here, after any WITH clause.
    name: list[Token]
    rest: list[Token]  # These tokens follow the table's name, outside any parentheses.


@lru_cache(maxsize=512)
def target_of(sql: str, tokenize: Tokenizer) -> Target | None:
    """Return what an INSERT, UPDATE, DELETE or MERGE writes to, or None for any other statement."""
    tokens = [token for token in tokenize(sql) if not token.depth]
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
    return Target(_unquoted(name), _ACTIONS[verb.word], verb.start, name, rest[:-1]) if name else None


def truncated_tables(sql: str, tokenize: Tokenizer) -> list[str]:
    """Return the tables that a TRUNCATE names."""
    rest, tables = tokenize(sql), []
    while rest:
        if rest.pop(0).text.upper() in ("TRUNCATE", ","):
            while rest and rest[0].word in ("TABLE", "ONLY"):
                rest.pop(0)
            name, rest = _split_name(rest)
            tables.append(_unquoted(name))
    return tables


def _split_name(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    length = 1
    while length < len(tokens) and tokens[length].text == ".":
        length += 2
    return tokens[:length], tokens[length:]


def _unquoted(name: list[Token]) -> str:
    return "".join(token.text[1:-1] if token.kind == "quoted" else token.text for token in name)
