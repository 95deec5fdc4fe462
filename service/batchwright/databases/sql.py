"""Just enough reading of SQL text to bind `:name`, tell reads from writes, and keep a column's spelling."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.databases.address import Dialect
from batchwright.refusal import suggest

_COMMON = r"""
    (?P<comment> --[^\n]* | /\*.*?\*/ )
  | (?P<quoted> %s | '[^']*' | "[^"]*" )
  | (?P<bind> :[^\W\d]\w* )
  | (?P<word> [^\W\d][\w$]* )
  | (?P<mark> :: | \d[\w.]* | \S )
"""
_TOKENS = {
    "sqlite": re.compile(_COMMON % r"`[^`]*` | \[[^\]]*\]", re.VERBOSE | re.DOTALL),
    "postgres": re.compile(
        _COMMON % r"[eE]'(?:[^'\\]|\\.|'')*' | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)", re.X | re.S
    ),
}
_READING = {"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "EXPLAIN", "PRAGMA"}
_WRITING = {"INSERT", "UPDATE", "DELETE", "MERGE", "INTO"}
_ENDING = {"BEGIN", "START", "COMMIT", "END", "ABORT", "ROLLBACK", "PREPARE"}


class Effect(Enum):
    READS = auto()
    WRITES = auto()
    ADJUSTS = auto()  # savepoints and settings: they need the transaction and change no data


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    depth: int

    @property
    def word(self) -> str:
        return self.text.upper() if self.kind == "word" else ""


class Statement(NamedTuple):
    """SQL with numbered placeholders, ready for a driver."""

    sql: str
    args: list[Any]
    effect: Effect = Effect.READS
    spellings: Mapping[str, str] = {}


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def placeholder(dialect: Dialect, number: int) -> str:
    return f"{'?' if dialect == 'sqlite' else '$'}{number}"


def tokenize(sql: str, dialect: Dialect) -> list[Token]:
    tokens, depth = [], 0
    for match in _TOKENS[dialect].finditer(sql):
        depth -= match[0] == ")"
        if match.lastgroup != "comment":
            tokens.append(Token(match.lastgroup or "", match[0], match.start(), depth))
        depth += match[0] == "("
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    return tokens


def bind(sql: str, params: Mapping[str, Any] | None, dialect: Dialect) -> Statement:
    texts, binds, effect, spellings = _parse(sql, dialect)
    if not isinstance(params or {}, Mapping):
        raise UsageError('Write binds as :name and pass a dict, as in query("… WHERE id = :id", {"id": 7}).')
    args: list[Any] = []
    marks: dict[tuple[str, bool], str] = {}
    for name, is_list in dict.fromkeys(binds):
        if not params or name not in params:
            raise UsageError(f"The statement uses :{name}, which is not in its params. {suggest(name, params or ())}")
        if is_list and isinstance(params[name], str | bytes):
            raise UsageError(f"IN :{name} takes a list, not one {type(params[name]).__name__}.")
        first = len(args) + 1
        args += params[name] if is_list else [params[name]]
        listed = ", ".join(placeholder(dialect, number) for number in range(first, len(args) + 1))
        marks[name, is_list] = f"({listed})" if is_list else listed
    text = "".join(part + marks[each] for part, each in zip(texts, binds, strict=False)) + texts[-1]
    if dialect == "postgres" and "()" in marks.values():  # it has no empty list, and `NOT IN (NULL)` is never true
        text = re.sub(r"(?i)\b(NOT\s+)?IN\s*\(\)", lambda m: "<> ALL('{}')" if m[1] else "= ANY('{}')", text)
    return Statement(text, args, effect, spellings)


def effect_of(sql: str, dialect: Dialect) -> Effect:
    return _parse(sql, dialect)[2]


@lru_cache(maxsize=512)
def _parse(sql: str, dialect: Dialect) -> tuple[list[str], list[tuple[str, bool]], Effect, dict[str, str]]:
    tokens = tokenize(sql, dialect)
    if not tokens:
        raise UsageError("The statement is empty.")
    texts, binds, start = [], [], 0
    for before, token in zip([tokens[0], *tokens], tokens, strict=False):
        if token.kind == "bind":
            texts.append(sql[start : token.start])
            binds.append((token.text[1:], before.word == "IN"))
            start = token.start + len(token.text)
    texts.append(sql[start : tokens[-1].start + len(tokens[-1].text)])
    return texts, binds, _effect(tokens), _spellings(tokens)


def _effect(tokens: list[Token]) -> Effect:
    words = [token.word for token in tokens if token.word] or [""]
    first, texts = words[0], {token.text for token in tokens}
    if ";" in texts and not (first == "CREATE" and "BEGIN" in words):
        raise UsageError("Run one statement at a time.")
    if first in ("SAVEPOINT", "RELEASE", "SET") or (first == "ROLLBACK" and "TO" in words):
        return Effect.ADJUSTS
    if first in _ENDING:
        raise UsageError(f"Job code cannot run {first}: Batchwright commits each chunk, with its receipt.")
    sets_pragma = first == "PRAGMA" and not _is_asking(words, texts)
    return Effect.WRITES if first not in _READING or _WRITING.intersection(words) or sets_pragma else Effect.READS


def _is_asking(words: list[str], texts: set[str]) -> bool:
    """Of a PRAGMA. Its argument is a new value, except for those that describe something."""
    return not {"=", "("} & texts or any(word.endswith(("_INFO", "_XINFO", "_LIST", "_CHECK")) for word in words[1:3])


def _spellings(tokens: list[Token]) -> dict[str, str]:
    """How the statement spells its result columns: the last word of each item after SELECT or RETURNING."""
    spellings: dict[str, str] = {}
    listing = False
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.depth:
            continue
        if token.word in ("SELECT", "RETURNING", "FROM"):
            listing = token.word != "FROM"
        elif listing and token.word and (not following or following.text == "," or following.word == "FROM"):
            spellings.setdefault(token.text.lower(), token.text)
    return spellings
