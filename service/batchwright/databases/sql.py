"""What a statement's tokens show: its binds, whether it writes, and how it spells its result columns."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.databases.tokens import NO_TOKEN, Token, Tokenizer

_READING = {"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "EXPLAIN", "PRAGMA"}
_WRITING = {"INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "PG_NOTIFY"}
_ENDING = {"BEGIN", "START", "COMMIT", "END", "ABORT", "ROLLBACK", "PREPARE"}
_ON_DATA = {*_READING, "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "SAVEPOINT", "RELEASE"}
_HARMLESS_BEFORE_PARENTHESIS = {
    *("IN", "VALUES", "AS", "AND", "OR", "NOT", "ON", "WHERE", "FROM", "JOIN", "SELECT", "EXISTS", "ANY", "ALL"),
    *("USING", "CONFLICT", "CAST", "COALESCE", "NULLIF", "COUNT", "SUM", "MIN", "MAX", "LOWER", "UPPER", "NOW"),
}


class Effect(Enum):
    READS = auto()
    WRITES = auto()
    ADJUSTS = auto()  # Savepoints, settings and advisory locks need the transaction, and change no data.


class Bind(NamedTuple):
    """One place where a statement has `:name`."""

    name: str
    token: Token
    before: str  # `before` and `after` are the tokens beside the bind, with words in upper case.
    after: str
    start: int  # From `start` to `end` is the text to replace, which includes a list's `IN` or `NOT IN`.
    end: int
    membership: str = ""  # A bind that stands for a list has "IN" or "NOT IN" here.


class Parsed(NamedTuple):
    """What is known of a statement from its text alone."""

    text: str
    binds: list[Bind]
    effect: Effect
    column_names: Mapping[str, str]  # A result column's lower-case name maps to the name as the statement writes it.
    names: frozenset[str]  # The statement's words and quoted names are kept in lower case.
    verb: str
    may_change_settings: bool


class Statement(NamedTuple):
    """SQL with numbered placeholders, ready for a driver."""

    sql: str
    args: list[Any]
    parsed: Parsed


@lru_cache(maxsize=512)
def parse(sql: str, tokenize: Tokenizer) -> Parsed:
    """Analyse a statement, raising UsageError if it is empty, is several statements, or would end the transaction."""
    tokens = tokenize(sql)
    if not tokens:
        raise UsageError("The statement is empty.")
    words = [token.word for token in tokens if token.word] or [""]
    names = frozenset(token.text.strip('"`[]').lower() for token in tokens if token.kind in ("word", "quoted"))
    return Parsed(
        text=sql[: tokens[-1].end],
        binds=list(_binds(tokens)),
        effect=_effect(words, {token.text for token in tokens}),
        column_names=_spellings(tokens),
        names=names,
        verb=words[0],
        may_change_settings=words[0] not in _ON_DATA or _calls_a_function(tokens),
    )


def may_change_schema(parsed: Parsed) -> bool:
    return parsed.verb not in _ON_DATA and parsed.verb not in ("SET", "RESET")


def redirects_session(parsed: Parsed) -> bool:
    """Tell whether the statement sets the search_path or the role for the whole session, and not just locally."""
    names = parsed.names
    if parsed.verb == "SET":
        return "local" not in names and not names.isdisjoint(("search_path", "schema", "role", "authorization"))
    return {"set_config", "'search_path'", "false"} <= names


def without_binds(parsed: Parsed) -> str:
    """Return the statement with NULL in place of each bind, for a parser that does not know them."""
    pieces, start = [], 0
    for bind in parsed.binds:
        pieces += [parsed.text[start : bind.start], f" {bind.membership} (NULL)" if bind.membership else " NULL"]
        start = bind.end
    return "".join(pieces) + parsed.text[start:]


def _binds(tokens: list[Token]) -> Iterator[Bind]:
    padded = [*[NO_TOKEN] * 3, *tokens, NO_TOKEN]
    for place, token in enumerate(padded):
        if token.kind != "bind":
            continue
        before, after = padded[place - 1], padded[place + 1]
        if token.inside == "[" and before.end == token.start and _is_operand(before):
            continue  # This is the upper bound of a slice, as in v[1:hi].
        bind = Bind(token.text[1:], token, before.word or before.text, after.word or after.text, token.start, token.end)
        is_enclosed = (before.text, after.text) == ("(", ")")
        negation, keyword = padded[place - 2 - is_enclosed : place - is_enclosed]
        if keyword.word == "IN":
            first, membership = (negation, "NOT IN") if negation.word == "NOT" else (keyword, "IN")
            bind = bind._replace(start=first.start, end=after.end if is_enclosed else token.end, membership=membership)
        yield bind


def _is_operand(token: Token) -> bool:
    return token.kind != "mark" or token.text in (")", "]") or token.text[0].isdigit()


def _effect(words: list[str], texts: set[str]) -> Effect:
    """Classify a statement by its keywords, and refuse one that job code may not run."""
    first = words[0]
    if ";" in texts and not (first == "CREATE" and "BEGIN" in words):
        raise UsageError("The SQL has several statements, separated by semicolons. Run one statement at a time.")
    if first in ("SAVEPOINT", "RELEASE", "SET", "RESET") or (first == "ROLLBACK" and "TO" in words):
        return Effect.ADJUSTS
    if first in _ENDING:
        raise UsageError(f"Job code cannot run {first}: Batchwright commits each chunk, with its receipt.")
    sets_pragma = first == "PRAGMA" and bool({"=", "("} & texts) and not any(map(is_describing_pragma, words[1:3]))
    if first not in _READING or _WRITING.intersection(words) or sets_pragma:
        return Effect.WRITES
    adjusts = any(word == "SET_CONFIG" or word.startswith(("PG_ADVISORY_", "PG_TRY_ADVISORY_")) for word in words)
    return Effect.ADJUSTS if adjusts else Effect.READS


def is_describing_pragma(name: str) -> bool:
    """Tell whether the pragma's argument names what to describe, and is not a new value."""
    return name.upper().endswith(("_INFO", "_XINFO", "_LIST", "_CHECK"))


def _calls_a_function(tokens: list[Token]) -> bool:
    return any(
        following.text == "(" and token.kind != "mark" and token.word not in _HARMLESS_BEFORE_PARENTHESIS
        for (before, token), following in zip(pairwise(tokens), tokens[2:], strict=False)
        if before.word != "INTO"
    )


def _spellings(tokens: list[Token]) -> dict[str, str]:
    """Map each result column's lower-case name to the letter case in which the statement writes it.

    A column's name is taken to be the last word of its item after SELECT or RETURNING.
    """
    column_names: dict[str, str] = {}
    for token, following in pairwise([*tokens, NO_TOKEN]):
        ends_item = following.text in ("", ",") or following.word == "FROM"
        if token.word and ends_item and not token.depth and token.clause in ("SELECT", "RETURNING"):
            column_names.setdefault(token.text.lower(), token.text)
    return column_names
