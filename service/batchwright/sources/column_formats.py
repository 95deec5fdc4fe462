"""Reading numbers and dates as people write them.

A cell such as 01/02/2026 or 1.234 can be read in two ways. It is read in the format that the other cells of its column
show, or else refused.
"""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from operator import itemgetter
from typing import Any, Literal

from batchwright_events.records import ColumnFormat

Mark = Literal[".", ","]

_LONG_CELL_CHARS = 40
_SPACES = "[ '’_\u00a0\u202f]"
_CURRENCY = re.compile(r"^([-+]?)\s*[$€£¥]\s*|\s*[$€£¥]$")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9][0-9]?)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])\s?(\d{1,2})\2\s?(\d{4}|\d{2})(?!\d)")
_ISO_DATE = re.compile(r"(\d{4})([./-]?)(\d{1,2})\2(\d{1,2})(?!\d)")
_TIME = re.compile(r"[T, ]+(\d{1,2}:\d\d.*)$")
_NAMED_MONTH_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%A %B %d %Y", "%A %d %B %Y", "%a %d %b %Y")
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_TWO_DIGIT_YEAR = "has a year of two digits, which could be in either century; write it like 2024-01-31"


def _decimal_pattern(point: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:,\d\d)*(?:(?:\{group}|{_SPACES})\d{{3}})+"
    return rf"[-+]?(?:\d*|{grouped})(?:\{point}\d*)?(?:[eE][-+]?\d{{1,3}})?"


_NUMBER = {".": re.compile(_decimal_pattern(".", ",")), ",": re.compile(_decimal_pattern(",", "."))}

# Each pattern matches a cell that can be read in only one way, and so shows its column's date order or decimal mark.
# The patterns are searched for in the column's cells joined by line breaks.
_TELLTALE_PATTERNS = {
    "dmy": r"(?:1[3-9]|2\d|3[01])[./-] ?\d\d?[./-] ?\d\d|\d\d?\. ?\d\d?\. ?\d{4}",
    "mdy": r"\d\d?[./-] ?(?:1[3-9]|2\d|3[01])[./-] ?\d\d",
    ".": r"[-+$€£¥ (]*(?:[\d, ']*\.(?:\d\d?|\d{4,})|(?:0|[\d, ']{4,})\.\d{3}|\d+(?:,\d{3}){2,})[ $€£¥)]*$",
    ",": r"[-+$€£¥ (]*(?:[\d. ']*,(?:\d\d?|\d{4,})|(?:0|[\d. ']{4,}),\d{3}|\d+(?:\.\d{3}){2,})[ $€£¥)]*$",
}
_TELLTALES = {
    convention: re.compile(rf"\n *(?=[-+$€£¥(.,'\d])(?:{pattern})", re.MULTILINE)
    for convention, pattern in _TELLTALE_PATTERNS.items()
}


class FormatDetector:
    """A detector of each column's date order and decimal mark, from the cells that can be read in only one way."""

    def __init__(self, *, keeps_spaces: bool) -> None:
        self._conventions: dict[str, set[str]] = defaultdict(set)
        self._keeps_spaces = keeps_spaces  # Spaces around a JSON string are part of it.
        self._with_spaces: set[str] = set()

    def observe(self, records: list[Any]) -> None:
        rows = [record for record in records if isinstance(record, dict)]
        if self._keeps_spaces:
            self._with_spaces.update(
                name for row in rows for name, cell in row.items() if isinstance(cell, str) and cell != cell.strip()
            )
        for name in rows[0] if rows else ():
            cells = _short_texts(rows, name)
            conventions = self._conventions[name]
            # Every pattern needs one of these marks, and testing for them is far quicker than a search.
            if any(mark in cells for mark in ".,/-"):
                conventions.update(
                    convention
                    for convention, pattern in _TELLTALES.items()
                    if convention not in conventions and pattern.search(cells)
                )

    def column_formats(self, separator: str | None) -> dict[str, ColumnFormat]:
        """Return the format of each column for which anything is known. `separator` is the file's cell separator."""
        # Programs that write a decimal comma separate cells with something else.
        default_mark: Mark | None = "." if separator in (",", None) else None
        column_formats = {}
        for name, conventions in self._conventions.items():
            orders, marks = conventions & {"dmy", "mdy"}, conventions & {".", ","}
            order: Any = orders.pop() if len(orders) == 1 else None
            mark: Any = marks.pop() if len(marks) == 1 else None
            if order or mark or (default_mark and not marks):
                column_formats[name] = ColumnFormat(order, mark, point_is_usual=default_mark is not None and not marks)
        for name in self._with_spaces:
            column_formats.setdefault(name, ColumnFormat()).keeps_spaces = True
        return column_formats


def _short_texts(rows: list[dict[str, Any]], name: str) -> str:
    """Return the column's cells that are short enough to be a number or a date, each after a line break."""
    # Most columns are all short text, and need no test of each cell.
    with suppress(KeyError, TypeError):
        cells = ["", *map(itemgetter(name), rows)]
        if max(map(len, cells)) < _LONG_CELL_CHARS:
            return "\n".join(cells)
    texts = (cell for row in rows if isinstance(cell := row.get(name), str) and len(cell) < _LONG_CELL_CHARS)
    return "\n".join(["", *texts])


def read_number(text: str, column_format: ColumnFormat) -> Decimal:
    """Read a number that may have a currency sign or grouped digits. Raise ValueError if it is ambiguous or invalid."""
    if _PLAIN_NUMBER.fullmatch(text):  # Most numbers take this quick path.
        return Decimal(text)
    plain = _CURRENCY.sub(r"\1", text.replace("−", "-"))
    if plain.startswith("(") and plain.endswith(")"):  # Accountants write a negative number in parentheses.
        plain = "-" + _CURRENCY.sub(r"\1", plain[1:-1])
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(plain)]
    if not marks or not re.match(r"[-+]?[.,]?\d", plain):
        raise ValueError("is not a number")
    mark = marks[0]
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(plain):
        if not column_format.decimal_mark and not (ambiguous[1] == "." and column_format.point_is_usual):
            whole, fraction = plain.replace(ambiguous[1], ""), plain.replace(",", ".")
            raise ValueError(f"could mean {whole} or {fraction}; write {whole} or {fraction}0")
        mark = column_format.decimal_mark or "."
    group_mark = "," if mark == "." else "."
    return Decimal(re.sub(rf"{_SPACES}|\{group_mark}", "", plain).replace(",", "."))


def read_moment(text: str, column_format: ColumnFormat) -> datetime:
    """Read a date with an optional time of day. Raise ValueError with a phrase that says what is wrong."""
    clock = _TIME.search(text) if ":" in text else None
    day = _read_day(text[: clock.start()] if clock else text, column_format)
    return datetime.combine(day, read_time(clock[1])) if clock else day


def read_time(text: str) -> time:
    text = re.sub(r"\s|(GMT|UTC)(?=[-+])", "", text.upper()).replace("UTC", "Z").replace("GMT", "Z")
    try:
        return time.fromisoformat(text)
    except ValueError:
        return _parse_with_any(text, _TIME_FORMATS, "is not a time of day; write it like 14:05").time()


def _read_day(text: str, column_format: ColumnFormat) -> datetime:
    if (match := _ISO_DATE.fullmatch(text)) and (match[2] or len(text) == 8):
        year, month, day = int(match[1]), int(match[3]), int(match[4])
    elif match := _NUMERIC_DATE.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        if len(match[4]) == 2:
            raise ValueError(_TWO_DIGIT_YEAR)
        order = "dmy" if first > 12 or first == second else "mdy" if second > 12 else column_format.date_order
        if order is None:
            raise ValueError(f"could have its day or its month first; write it like {year}-01-31")
        day, month = (first, second) if order == "dmy" else (second, first)
    else:
        words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-,./ ]+", " ", text).replace("Sept ", "Sep ").split()
        if words and re.fullmatch(r"\d\d", words[-1]):
            raise ValueError(_TWO_DIGIT_YEAR)
        return _parse_with_any(" ".join(words), _NAMED_MONTH_FORMATS, "is not a date; write it like 2024-01-31")
    try:
        return datetime(year, month, day)
    except ValueError:
        raise ValueError("is not a day in the calendar") from None


def _parse_with_any(text: str, formats: tuple[str, ...], problem: str) -> datetime:
    for format in formats:
        try:
            return datetime.strptime(text, format)
        except ValueError:
            continue
    raise ValueError(problem)
