"""SOQL text: binding values into it, and cutting a query into one for its ids and one for a chunk's records."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote_plus

from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import Soql
from batchwright.refusal import suggest

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|:[A-Za-z_]\w*|[\w.]+|\S", re.DOTALL)
_ESCAPES = str.maketrans(
    {"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\b": r"\b", "\f": r"\f"}
)
_CLAUSES = ("FROM", "WHERE", "WITH", "GROUP", "ORDER", "LIMIT", "OFFSET", "FOR", "UPDATE")
_AGGREGATES = {"COUNT", "COUNT_DISTINCT", "SUM", "AVG", "MIN", "MAX"}
_URI_BYTES = 15_000  # The org refuses a URI of more than 16,384 bytes.


def bind(text: str, params: Mapping[str, Any] | None) -> str:
    """Replace each `:name` in a SOQL query with the literal for that parameter."""

    def replace(token: re.Match[str]) -> str:
        if not token[0].startswith(":") or token[0] == ":":
            return token[0]
        if not params or token[0][1:] not in params:
            raise UsageError(
                f"The query uses {token[0]}, which is not in its params. {suggest(token[0][1:], params or ())}"
            )
        return literal(params[token[0][1:]])

    return _TOKEN.sub(replace, text)


def literal(value: Any) -> str:
    """Return a Python value as a SOQL literal."""
    match value:
        case None | bool():
            return {None: "null", True: "true", False: "false"}[value]
        case str():
            return f"'{value.translate(_ESCAPES)}'"
        case int() | float() | Decimal() if math.isfinite(value):
            return format(Decimal(str(value)), "f")
        case datetime() if value.tzinfo:
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        case date() if not isinstance(value, datetime):
            return value.isoformat()
        case list() | tuple() | set() | frozenset() if value:
            return f"({','.join(map(literal, value))})"
    raise UsageError(
        f"{value!r:.50} cannot be bound in SOQL. A list cannot be empty, and a datetime needs its time zone."
    )


def subqueries_in(text: str) -> set[str]:
    """Return the lower-case names of the relationships that the query's subqueries select from."""
    return {name.rpartition(".")[2].lower() for name in re.findall(r"(?is)\(\s*SELECT\b.*?\bFROM\s+([\w.]+)", text)}


class Select:
    """A checked SOQL query, split into its clauses so that ids and records can be read separately."""

    def __init__(self, soql: Soql) -> None:
        self.text = bind(soql.text, soql.params).strip()
        tokens = list(_outermost(self.text))
        words = [token[0].upper() for token in tokens]
        starts: dict[str, int] = {}
        for place, word in enumerate(words):
            if word in _CLAUSES and (starts or word == "FROM") and _is_keyword(words, place):
                starts.setdefault(word, tokens[place].start())
        if words[:1] != ["SELECT"] or "FROM" not in starts:
            raise UsageError("A Soql is one query, as in SELECT Id, Name FROM Account.")
        fields = words[: words.index("FROM")]
        if "GROUP" in starts or _AGGREGATES.intersection(fields):
            raise UsageError(
                "A Soql cannot have aggregates, which have no ids. In start, return ctx.salesforce.query(...)."
            )
        if {"FOR", "UPDATE"} & starts.keys():
            raise UsageError("A Soql can only read, so it cannot have FOR or UPDATE.")
        edges = [*starts.values(), len(self.text)]
        self._clauses = {
            word: self.text[start:end].strip() for word, start, end in zip(starts, edges, edges[1:], strict=False)
        }
        has_id = any(word in ("ID", "FIELDS") for word in fields)
        self._select = self.text[: edges[0]].strip() + ("" if has_id else ", Id")

    def ids(self) -> str:
        """Return the query that selects only the ids of the matching records."""
        return " ".join(["SELECT Id", *self._clauses.values()])

    def records(self, ids: list[str]) -> Iterator[str]:
        """Yield queries for the records with these ids, each short enough for a URL.

        ORDER BY and LIMIT are left out, since they were applied when the ids were chosen.
        """
        condition = self._clauses.get("WHERE", "")[len("WHERE") :].strip()
        head = f"{self._select} {self._clauses['FROM']} WHERE {f'({condition}) AND ' if condition else ''}Id IN "
        tail = f" {self._clauses['WITH']}" if "WITH" in self._clauses else ""
        size = max(1, (_URI_BYTES - len(quote_plus(head + tail))) // len(quote_plus(f"'{'0' * 18}',")))
        for start in range(0, len(ids), size):
            yield f"{head}{literal(ids[start : start + size])}{tail}"


def _outermost(text: str) -> Iterator[re.Match[str]]:
    """Yield the tokens that are outside all parentheses."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0 and token[0] != ")":
            yield token


def _is_keyword(words: list[str], place: int) -> bool:
    """Tell whether the word begins a clause. ORDER and GROUP need a BY, since they are also names of objects."""
    return words[place] not in ("ORDER", "GROUP") or words[place + 1 : place + 2] == ["BY"]
