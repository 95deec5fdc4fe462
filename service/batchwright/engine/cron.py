"""Cron expressions: the five-field form, and Salesforce's with seconds first, an optional year, and 1 for Sunday."""

import calendar
import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from batchwright.refusal import Invalid

_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_YEARS = range(1970, 2200)
_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}


class Cron:
    """A cron expression in a time zone.

    cronsim handles daylight saving only with five fields, so Salesforce's form is translated to five. What five fields
    cannot say (seconds, years, W and L-n) is applied to the times that cronsim gives.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        self._zone = ZoneInfo(timezone)
        self._seconds, self._years = [0], set(_YEARS)
        # For W and L-n, this function gives the one matching day of a date's month.
        self._wanted_day: Callable[[date], int | None] | None = None
        fields = _NICKNAMES.get(expression.strip().upper(), expression).upper().split()
        try:
            if fields and fields[0].startswith("@"):
                raise ValueError(f"the names that stand for times are {', '.join(_NICKNAMES).lower()}")
            if len(fields) == 5:
                fields[4] = ",".join(map(_unwrap_weekdays, fields[4].split(",")))
            if len(fields) not in (5, 6, 7):
                raise ValueError(f"it has {len(fields)} fields, where cron has 5 and Salesforce's form 6 or 7")
            self._five_fields = " ".join(fields if len(fields) == 5 else self._translate(*fields))
            CronSim(self._five_fields, datetime(2000, 1, 1))
        except (CronSimError, ValueError) as error:
            raise Invalid(f"The cron expression {expression[:100]!r} cannot be read: {error}.") from None

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        """Yield the matching times after `moment`, in UTC and in order."""
        this_year = moment.astimezone(self._zone).year
        for year in sorted(year for year in self._years if year >= this_year):
            new_year = datetime(year, 1, 1, tzinfo=self._zone).astimezone(UTC)
            # Start a minute early, because the current minute may still have matching seconds.
            start = max(moment, new_year) - timedelta(minutes=1)
            for local in CronSim(self._five_fields, start.astimezone(self._zone)):
                if local.year > year:
                    break
                if local.year == year and (self._wanted_day is None or self._wanted_day(local.date()) == local.day):
                    # Compare in UTC, because cronsim can go backwards in the hour that daylight saving repeats.
                    times = (local.astimezone(UTC) + timedelta(seconds=second) for second in self._seconds)
                    yield from (at for at in times if at > moment)

    def next_after(self, moment: datetime) -> datetime | None:
        return next(self.times_after(moment), None)

    def _translate(
        self, second: str, minute: str, hour: str, day: str, month: str, weekday: str, year: str = "*"
    ) -> list[str]:
        """Return the five cron fields for Salesforce's form, and remember what they cannot express."""
        if day not in ("*", "?") and weekday not in ("*", "?"):
            raise ValueError("in Salesforce's form, either the day of the month or the day of the week must be ?")
        self._seconds, self._years = _expand(second, range(60), "second"), set(_expand(year, _YEARS, "year"))
        if special := re.fullmatch(r"L-(\d\d?)|(\d\d?)W", day):
            self._wanted_day = _days_before_last(int(special[1])) if special[1] else _nearest_weekday(special[2])
            day = "*"
        elif day not in ("L", "LW"):
            day = _as_cron_list(day.replace("?", "*"), range(1, 32), "day of the month")
        months = _as_cron_list(_names_to_numbers(month, _MONTHS), range(1, 13), "month")
        return [
            _as_cron_list(minute, range(60), "minute"),
            _as_cron_list(hour, range(24), "hour"),
            day,
            months,
            _translate_weekdays(weekday),
        ]


def _unwrap_weekdays(term: str) -> str:
    """Spell out a range of cron's days that passes the end of the week, such as SAT-SUN or 5-1."""
    numbered = re.sub("|".join(_WEEKDAYS), lambda name: str(_WEEKDAYS.index(name[0])), term)
    if (ends := re.fullmatch(r"([0-7])-([0-6])", numbered)) and int(ends[1]) > int(ends[2]):
        return ",".join(str(day % 7) for day in range(int(ends[1]), int(ends[2]) + 8))
    return term


def _translate_weekdays(field: str) -> str:
    """Translate a day-of-the-week field from Salesforce's numbers (Sunday is 1) to cron's (Sunday is 0)."""
    field = _names_to_numbers("7" if field == "L" else field.replace("?", "*"), _WEEKDAYS)
    if nth := re.fullmatch(r"([1-7])(L|#[1-5])", field):
        return f"{int(nth[1]) - 1}{nth[2]}"
    return "*" if field == "*" else ",".join(str(day - 1) for day in _expand(field, range(1, 8), "day of the week"))


def _names_to_numbers(field: str, names: list[str]) -> str:
    return re.sub("|".join(names), lambda name: str(names.index(name[0]) + 1), field)


def _as_cron_list(field: str, allowed: range, name: str) -> str:
    """Rewrite a field as `*`, `*/n` or a plain list of numbers, which cronsim reads as Salesforce would."""
    values = _expand(field, allowed, name)
    if len(values) == len(allowed):
        return "*"
    # Keep */n as it is. The * makes cronsim treat it as an interval, which goes on through a repeated hour.
    return field if re.fullmatch(r"\*/\d+", field) else ",".join(map(str, values))


def _expand(field: str, allowed: range, name: str) -> list[int]:
    """Return every value that a field of lists, ranges and steps stands for. `name` is for the error message."""
    values: set[int] = set()
    for term in field.split(","):
        match = re.fullmatch(r"(?:\*|(\d{1,4})(?:-(\d{1,4}))?)(?:/([1-9]\d{0,3}))?", term)
        if not match or any(end and int(end) not in allowed for end in match.group(1, 2)):
            raise ValueError(f"{term!r} is not a {name} ({allowed[0]} to {allowed[-1]})")
        first = int(match[1] or allowed[0])
        last = int(match[2] or (first if match[1] and not match[3] else allowed[-1]))
        if first <= last:
            in_range = list(range(first, last + 1))
        else:  # A range such as FRI-MON wraps around.
            in_range = [*range(first, allowed.stop), *range(allowed.start, last + 1)]
        values.update(in_range[:: int(match[3] or 1)])
    return sorted(values)


def _days_before_last(days: int) -> Callable[[date], int | None]:
    """Return the rule for L-n, which picks the day that lies `days` before the last of the month."""
    if days > 27:
        raise ValueError("L- takes at most 27 days")
    return lambda day: calendar.monthrange(day.year, day.month)[1] - days


def _nearest_weekday(field: str) -> Callable[[date], int | None]:
    """Return the rule for nW, which picks the Monday to Friday nearest to day n within the same month."""
    [target] = _expand(field, range(1, 32), "day of the month")

    def wanted_day(day: date) -> int | None:
        last = calendar.monthrange(day.year, day.month)[1]
        near = [n for n in range(max(1, target - 2), min(last, target + 2) + 1) if day.replace(day=n).weekday() < 5]
        return min(near, key=lambda n: abs(n - target)) if target <= last else None

    return wanted_day
