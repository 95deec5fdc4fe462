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
_VALUE = r"'(?:[^'\\]|\\.)*'|[\w.:+-]+"
_LIST = re.compile(rf"\s*\(\s*((?:{_VALUE})(?:\s*,\s*(?:{_VALUE}))*)\s*\)")
_ID = re.compile(r"'[A-Za-z0-9]{15}(?:[A-Za-z0-5]{3})?'")
_ESCAPES = str.maketrans(
    {"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\b": r"\b", "\f": r"\f"}
)
_CLAUSES = ("FROM", "WHERE", "WITH", "GROUP", "ORDER", "LIMIT", "OFFSET", "FOR", "UPDATE")
_AGGREGATES = {"COUNT", "COUNT_DISTINCT", "SUM", "AVG", "MIN", "MAX"}
_URI_BYTES = 15_000  # The org refuses a URI of more than 16,384 bytes.
_LONGEST_QUERY = 16_340  # The path takes the rest of those bytes.
_FEWEST_IDS = 200  # This is also the most records that FIELDS(ALL) and FIELDS(CUSTOM) may read.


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
        names = self._clauses["FROM"].upper().partition(",")[0].split()[1:]  # These are the object and its alias.
        own_ids = {"ID", *(f"{name}.ID" for name in names)}
        # An Id between TYPEOF and END is a parent's.
        own_fields = re.sub(r"(?<!\S)TYPEOF .*? END(?!\S)", "", " ".join(fields)).split()
        groups = {
            found[1].upper()
            for token in tokens[: len(fields)]
            if (found := re.match(r"(?i)FIELDS\s*\(\s*(\w+)", self.text[token.start() :]))
        }
        has_id = own_ids.intersection(own_fields) or groups & {"ALL", "STANDARD"}
        self._select = self.text[: edges[0]].strip() + ("" if has_id else ", Id")

    def ids(self) -> str:
        """Return the query that selects only the ids of the matching records."""
        return " ".join(["SELECT Id", *self._clauses.values()])

    def records(self, ids: list[str]) -> Iterator[str]:
        """Yield queries for the records with these ids, each short enough for a URL.

        ORDER BY and LIMIT are left out, since they were applied when the ids were chosen.
        """
        condition = self._clauses.get("WHERE", "")[len("WHERE") :].strip()
        if any(token[0].upper() in ("OR", "NOT") for token in _outermost(re.sub(r"(?i)\bNOT\s+IN\b", "IN", condition))):
            condition = f"({condition})"  # Other conditions stay bare, since the org refuses a nested semi-join.
        head = f"{self._select} {self._clauses['FROM']} WHERE {f'{condition} AND ' if condition else ''}Id IN "
        tail = f" {self._clauses['WITH']}" if "WITH" in self._clauses else ""
        size = max(_FEWEST_IDS, (_URI_BYTES - len(quote_plus(head + tail))) // len(quote_plus(f"'{'0' * 18}',")))
        if re.search(r"(?i)\bFIELDS\s*\(\s*(ALL|CUSTOM)\b", self._select):
            size = _FEWEST_IDS
        for start in range(0, len(ids), size):
            yield f"{head}{literal(ids[start : start + size])}{tail}"


def short_queries(text: str) -> list[str]:
    """Return queries that each fit in a URL and together give this query's rows, by dividing its longest IN list."""
    if len(quote_plus(text)) <= _LONGEST_QUERY:
        return [text]
    tokens = list(_outermost(text))
    words = [token[0].upper() for token in tokens]
    is_divisible = not any(
        (word in {"OR", "GROUP", "ORDER", "LIMIT", "OFFSET", *_AGGREGATES} and _is_keyword(words, place))
        or (word == "NOT" and words[place + 1 : place + 2] != ["IN"])
        for place, word in enumerate(words)
    )
    lists = [
        found
        for place, token in enumerate(tokens)
        if words[place] == "IN" and words[place - 1] != "NOT" and (found := _LIST.match(text, token.end()))
    ]
    if is_divisible and lists:
        longest = max(lists, key=lambda found: len(found[1]))
        # Values that may match the same row stay together: text in any case, and both forms of an id.
        alike: dict[str, list[str]] = {}
        for value in dict.fromkeys(re.findall(_VALUE, longest[1])):
            alike.setdefault((value[:16] if _ID.fullmatch(value) else value.rstrip("'")).casefold(), []).append(value)
        groups = [",".join(values) for values in alike.values()]
        if middle := len(groups) // 2:
            before, after = text[: longest.start(1)], text[longest.end(1) :]
            halves = groups[:middle], groups[middle:]
            return [query for half in halves for query in short_queries(before + ",".join(half) + after)]
    raise UsageError(
        "This query is too long for Salesforce, which takes 16,384 bytes in a URL. A long IN list is sent in parts, "
        "but not with NOT, OR, ORDER BY, LIMIT, OFFSET or an aggregate. Leave those out, or bind fewer values."
    )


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
