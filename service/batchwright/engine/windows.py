"""When a time window is open."""

from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from batchwright_events.options import Window


class Opening(NamedTuple):
    """One period during which a daily time window is open, in UTC."""

    start: datetime
    end: datetime


def current_or_next_opening(window: Window, now: datetime) -> Opening:
    zone = ZoneInfo(window.timezone or "UTC")
    opens, closes = time.fromisoformat(window.opens), time.fromisoformat(window.closes)
    day = now.astimezone(zone).date() - timedelta(days=1)
    while True:
        start = datetime.combine(day, opens, zone).astimezone(UTC)
        end = datetime.combine(day + timedelta(days=closes < opens), closes, zone).astimezone(UTC)
        if end > now and end > start:  # An opening can vanish in the hour that daylight saving skips.
            return Opening(start, end)
        day += timedelta(days=1)
