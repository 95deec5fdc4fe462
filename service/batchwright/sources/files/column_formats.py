"""Numbers and dates as people write them. One that can be read two ways is read as its column shows, or not at all."""

import re
from collections import defaultdict
from datetime import datetime, time
from decimal import Decimal
from typing import Any, Literal

from batchwright_events.records import ColumnFormat

Mark = Literal[".", ","]

_SPACES = "[ '’_\u00a0\u202f]"
_CURRENCY = re.compile(r"^([-+]?)\s*[$€£¥]\s*|\s*[$€£¥]$")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9][0-9]?)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])\s?(\d{1,2})\2\s?(\d{4}|\d{2})(?!\d)")
_ISO_DATE = re.compile(r"(\d{4})([./-]?)(\d{1,2})\2(\d{1,2})(?!\d)")
_TIME = re.compile(r"[T, ]+(\d{1,2}:\d\d.*)$")
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%A %B %d %Y", "%A %d %B %Y", "%a %d %b %Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")


def _decimal_pattern(point: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:,\d\d)*(?:(?:\{group}|{_SPACES})\d{{3}})+"
    return rf"[-+]?(?:\d*|{grouped})(?:\{point}\d*)?(?:[eE][-+]?\d{{1,3}})?"


_NUMBER = {".": re.compile(_decimal_pattern(".", ",")), ",": re.compile(_decimal_pattern(",", "."))}

# What a cell must look like to show its column's habit, searched in the column's cells joined by line breaks.
_SIGNS = {
    "dmy": r"(?:1[3-9]|2\d|3[01])[./-] ?\d\d?[./-] ?\d\d|\d\d?\. ?\d\d?\. ?\d{4}",
    "mdy": r"\d\d?[./-] ?(?:1[3-9]|2\d|3[01])[./-] ?\d\d",
    ".": r"[-+$€£¥ (]*(?:[\d, ']*\.(?:\d\d?|\d{4,})|(?:0|[\d, ']{4,})\.\d{3}|\d+(?:,\d{3}){2,})[ $€£¥)]*$",
    ",": r"[-+$€£¥ (]*(?:[\d. ']*,(?:\d\d?|\d{4,})|(?:0|[\d. ']{4,}),\d{3}|\d+(?:\.\d{3}){2,})[ $€£¥)]*$",
}
_EVIDENCE = {habit: re.compile(rf"^ *(?:{sign})", re.MULTILINE) for habit, sign in _SIGNS.items()}


class FormatDetector:
    """Collects, column by column, the cells that can be read in only one way."""

    def __init__(self) -> None:
        self._habits: dict[str, set[str]] = defaultdict(set)

    def weigh(self, records: list[Any]) -> None:
        rows = [record for record in records if isinstance(record, dict)]
        for name in rows[0] if rows else ():
            cells = "\n".join(cell for row in rows if isinstance(cell := row.get(name), str) and len(cell) < 40)
            habits = self._habits[name]
            if any(mark in cells for mark in ".,/-"):  # every sign has one, and this is far quicker than a search
                habits.update(habit for habit, sign in _EVIDENCE.items() if habit not in habits and sign.search(cells))

    def spellings(self, separator: str | None) -> dict[str, ColumnFormat]:
        # Programs that write a decimal comma separate cells with something else.
        default_mark: Mark | None = "." if separator in (",", None) else None
        spellings = {}
        for name, habits in self._habits.items():
            orders, marks = habits & {"dmy", "mdy"}, habits & {".", ","}
            order: Any = orders.pop() if len(orders) == 1 else None
            mark: Any = marks.pop() if len(marks) == 1 else None
            if order or mark or (default_mark and not marks):
                spellings[name] = ColumnFormat(order, mark, point_is_usual=default_mark is not None and not marks)
        return spellings


def read_number(text: str, spelling: ColumnFormat) -> Decimal:
    if _PLAIN_NUMBER.fullmatch(text):  # as most are
        return Decimal(text)
    plain = _CURRENCY.sub(r"\1", text.replace("−", "-"))
    if plain.startswith("(") and plain.endswith(")"):  # an accountant's minus
        plain = "-" + _CURRENCY.sub(r"\1", plain[1:-1])
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(plain)]
    if not marks or not re.match(r"[-+]?[.,]?\d", plain):
        raise ValueError("is not a number")
    mark = marks[0]
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(plain):
        if not spelling.decimal_mark and not (ambiguous[1] == "." and spelling.point_is_usual):
            whole, fraction = plain.replace(ambiguous[1], ""), plain.replace(",", ".")
            raise ValueError(f"could mean {whole} or {fraction}; write {whole} or {fraction}0")
        mark = spelling.decimal_mark or "."
    return Decimal(re.sub(rf"{_SPACES}|\{',' if mark == '.' else '.'}", "", plain).replace(",", "."))


def read_moment(text: str, spelling: ColumnFormat) -> datetime:
    clock = _TIME.search(text) if ":" in text else None
    day = _read_day(text[: clock.start()] if clock else text, spelling)
    return datetime.combine(day, read_time(clock[1])) if clock else day


def read_time(text: str) -> time:
    text = re.sub(r"\s", "", text).upper().replace("UTC", "Z")
    try:
        return time.fromisoformat(text)
    except ValueError:
        return _parse(text, _CLOCKS, "is not a time of day; write it like 14:05").time()


def _read_day(text: str, spelling: ColumnFormat) -> datetime:
    if (match := _ISO_DATE.fullmatch(text)) and (match[2] or len(text) == 8):
        year, month, day = int(match[1]), int(match[3]), int(match[4])
    elif match := _NUMERIC_DATE.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        if len(match[4]) == 2:
            raise ValueError("has a year of two digits, which could be in either century; write it like 2024-01-31")
        order = "dmy" if first > 12 or first == second else "mdy" if second > 12 else spelling.date_order
        if order is None:
            raise ValueError(f"could have its day or its month first; write it like {year}-01-31")
        day, month = (first, second) if order == "dmy" else (second, first)
    else:
        words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-,./ ]+", " ", text).replace("Sept ", "Sep ").split()
        if words and re.fullmatch(r"\d\d", words[-1]):
            raise ValueError("has a year of two digits, which could be in either century; write it like 2024-01-31")
        return _parse(" ".join(words), _NAMED_MONTH, "is not a date; write it like 2024-01-31")
    try:
        return datetime(year, month, day)
    except ValueError:
        raise ValueError("is not a day in the calendar") from None


def _parse(text: str, formats: tuple[str, ...], problem: str) -> datetime:
    for format in formats:
        try:
            return datetime.strptime(text, format)
        except ValueError:
            continue
    raise ValueError(problem)
