"""When a time window is open."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from batchwright_events.options import Window


def opening(window: Window, now: datetime) -> tuple[datetime, datetime]:
    """The start and end of the opening that `now` is in, or else of the next one."""
    zone = ZoneInfo(window.timezone or "UTC")
    opens, closes = time.fromisoformat(window.opens), time.fromisoformat(window.closes)
    day = now.astimezone(zone).date() - timedelta(days=1)
    while True:
        start = datetime.combine(day, opens, zone).astimezone(UTC)
        end = datetime.combine(day + timedelta(days=closes < opens), closes, zone).astimezone(UTC)
        if end > now and end > start:  # an opening can vanish in the hour that the clocks skip
            return start, end
        day += timedelta(days=1)
