"""What the text of a trigger shows: which columns it sets, and whether it may write to tables."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = r"""["`\[]?(\w+)["`\]]?"""
_TABLE = rf"""(?:["`\[]?\w+["`\]]?\.)?{_NAME}"""
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_SETS_NEW = re.compile(rf"(?:^|;|\b(?:begin|then|else|loop)\b)\s*new\.{_NAME}\s*:?=([^;]*)|\binto\s+new\.{_NAME}")
_SETS_TABLE = re.compile(
    rf"\b(?:update(?:\s+only|\s+or\s+\w+)?|insert\s+into)\s+(?!o[fn]\b){_TABLE}[^;]*?\bset\b([^;]*)"
)
_SET_ITEM = re.compile(rf"(?:^|,)\s*{_NAME}\s*=((?:(?!,\s*{_NAME}\s*=|\bwhere\b).)*)", re.DOTALL)
_WRITES_TABLE = re.compile(rf"\b(?:update(?:\s+only)?|into|delete\s+from(?:\s+only)?)\s+{_TABLE}")
_INSERTS = re.compile(rf"\binsert(?:\s+or\s+\w+)?\s+into\s+{_TABLE}")
_MAY_WRITE = re.compile(r"\b(?:insert|update|delete|merge|perform|execute|call|select)\b")
_EXECUTES = re.compile(r"(?:^|;|\b(?:begin|then|else|loop|in|for|query)\b)\s*execute\b")
_STRING = re.compile(r"'[^']*'|(\$(?:[a-z_]\w*)?\$).*?\1", re.DOTALL)
_SETS_NOTHING = re.compile(r"\b(?:insert\s+into|delete\s+from|select|notify|refresh|create)\b")
_CONDITION = re.compile(r"\b(?:if|when|case)\b")
_CLOCK_OR_COUNTER = re.compile(r"now|timestamp|current_|datetime|unixepoch|\+\s*1\b")


class Assignment(NamedTuple):
    """A column that a trigger sets. The names are in lower case."""

    table: str
    column: str
    # The trigger decides the value, whatever an UPDATE gave, as for `last_update`. One that only tidies the given value
    # or fills it in does not.
    overrides: bool


class Trigger(NamedTuple):
    table_id: str
    assignments: list[Assignment]
    tables_written: frozenset[str]
    may_write: bool
    tables_inserted: frozenset[str] = frozenset()
    hides_assignments: bool = False  # It builds a statement as it runs, and its text does not show what that sets.


def read_trigger(table_id: str, table: str, source: str, *, is_on_update: bool) -> Trigger:
    """Return what the source of a trigger on this table shows."""
    text = _COMMENT.sub(" ", source).lower()
    written = frozenset(_WRITES_TABLE.findall(text))
    assignments = [
        each._replace(overrides=each.overrides and is_on_update) for each in _assignments(table.lower(), text)
    ]
    may_write, inserted = bool(_MAY_WRITE.search(text)), frozenset(_INSERTS.findall(text))
    return Trigger(table_id, assignments, written, may_write, inserted, _hides_assignments(text))


def _hides_assignments(text: str) -> bool:
    """Tell whether dynamic SQL may set columns: it has a SET and is pieced together, or is not in the text at all."""
    if not _EXECUTES.search(text):
        return False
    quoted = " ".join(match[0] for match in _STRING.finditer(text))
    if re.search(r"\bset\b", quoted):
        return "||" in text or "%" in quoted or "concat" in text
    return not _SETS_NOTHING.search(quoted)


def _assignments(own_table: str, text: str) -> Iterator[Assignment]:
    found = [(own_table, column or into, value) for column, value, into in _SETS_NEW.findall(text)]
    for table, items in _SETS_TABLE.findall(text):
        found += [(table, column, value) for column, value, _ in _SET_ITEM.findall(items)]
    for table, column, value in found:
        uses_given_value = re.search(rf"(?<!old\.)\b{re.escape(column)}\b(?!\W?\s*\+\s*1\b)", value)
        is_always_set = _CLOCK_OR_COUNTER.search(value) or not _CONDITION.search(text)
        yield Assignment(table, column, bool(is_always_set) and not uses_given_value)
