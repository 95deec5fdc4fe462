"""Splitting SQL into tokens, which is enough to find its binds and to tell what kind of statement it is."""

import re
from typing import NamedTuple

_CLAUSES = {"SELECT", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "SET", "VALUES", "ON", "RETURNING"}
_COMMENT_MARKS = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    depth: int = 0  # The depth is the number of parentheses and brackets around the token.
    clause: str = ""  # A clause is named by its keyword, such as WHERE.
    inside: str = ""  # The token is inside the parentheses that follow this word, or inside brackets if it is "[".

    @property
    def word(self) -> str:
        """The token's text in upper case if it is an unquoted word, and otherwise ""."""
        return self.text.upper() if self.kind == "word" else ""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


NO_TOKEN = Token("", "", 0)


class Tokenizer:
    """A callable that splits SQL into tokens, leaving out comments and trailing semicolons.

    `quoting` is a pattern for the quoted forms that the database has besides the standard 'text' and "name".
    """

    def __init__(self, quoting: str, *, has_nested_comments: bool = False) -> None:
        self._has_nested_comments = has_nested_comments
        self._pattern = re.compile(
            rf"""
                (?P<comment> --[^\n]* | /\*.*?\*/ )
              | (?P<quoted> {quoting} | '[^']*' | "[^"]*" )
              | (?P<bind> :[^\W\d]\w* )
              | (?P<word> [^\W\d][\w$]* )
              | (?P<mark> :: | \|\| | [<>!=]= | <> | \d[\w.]* | \S )
            """,
            re.VERBOSE | re.DOTALL,
        )

    def __call__(self, sql: str) -> list[Token]:
        tokens: list[Token] = []
        outer: list[tuple[str, str]] = []
        clause, inside, position = "", "", 0
        while match := self._pattern.search(sql, position):
            kind, text, position = match.lastgroup or "", match[0], match.end()
            if kind == "comment":
                if self._has_nested_comments and text.startswith("/*"):
                    position = _end_of_nested_comment(sql, match.start())
                continue
            if text in (")", "]") and outer:
                clause, inside = outer.pop()
            elif kind == "word" and text.upper() in _CLAUSES:
                clause = text.upper()
            tokens.append(Token(kind, text, match.start(), len(outer), clause, inside))
            if text in ("(", "["):
                outer.append((clause, inside))
                inside = "[" if text == "[" else tokens[-2].word if len(tokens) > 1 else ""
        while tokens and tokens[-1].text == ";":
            tokens.pop()
        return tokens


def _end_of_nested_comment(sql: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARKS.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)
