"""The statistics view: the totals of each job class, and of all classes together."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from batchwright_events.statuses import Outcome, Status
from batchwright_projections.folds.job_row import JOBS, Counts
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.folds.statistics import (
    MINUTES,
    MINUTES_A_DAY,
    OVERALL,
    TOTALS,
    Histogram,
    Minute,
    Totals,
    minute_of,
    percentile,
)
from batchwright_projections.rows import Rows
from batchwright_projections.views.base import View
from batchwright_projections.views.jobs import success_ratio


class Percentiles(Struct):
    count: int
    p50: float | None
    p90: float | None
    p99: float | None


class Throughput(Struct):
    at: datetime
    succeeded: int
    failed: int
    skipped: int
    busy_s: float


class Summary(View, kw_only=True):
    jobs: int
    statuses: dict[str, int]
    outcomes: dict[str, int]
    succeeded: int
    failed: int
    skipped: int
    success_ratio: float | None
    queue_wait_ms: Percentiles
    chunk_duration_ms: Percentiles
    throughput: list[Throughput]  # Only the minutes in which work was done are listed.
    slot_use: float  # The slots were busy for this share of their time in the window.


class StatisticsView(Summary, kw_only=True):
    at: datetime
    minutes: int
    slots: int
    slots_busy: int
    classes: dict[str, Summary]


def statistics_view(rows: Rows, now: datetime, minutes: int) -> StatisticsView:
    """Return the statistics, with throughput and slot use measured over the last `minutes` minutes."""
    overall, queue = rows.get(OVERALL), rows.get(QUEUE)
    busy = sum(rows.get(JOBS, id).running for id in {*queue.active, *queue.stopping})
    window = range(minute_of(now) - minutes + 1, minute_of(now) + 1)
    capacity_ms = overall.slots * (now.timestamp() - window.start * 60) * 1000
    totals = {name: rows.get(TOTALS, name) for name in overall.classes}
    row_numbers = [minute % MINUTES_A_DAY for minute in window]
    recent = {
        name: [m for m in rows.many(MINUTES, name, row_numbers).values() if m.minute in window] for name in totals
    }
    everything = _summary(list(totals.values()), [m for series in recent.values() for m in series], capacity_ms)
    return StatisticsView(
        **{field: getattr(everything, field) for field in Summary.__struct_fields__},
        at=now,
        minutes=minutes,
        slots=overall.slots,
        slots_busy=busy,
        classes={name: _summary([totals[name]], recent[name], capacity_ms) for name in totals},
    )


def _summary(totals: list[Totals], minutes: list[Minute], capacity_ms: float) -> Summary:
    requests = _sum(part.requests for part in totals)
    by_minute: dict[int, list[Minute]] = {}
    for minute in minutes:
        by_minute.setdefault(minute.minute, []).append(minute)
    return Summary(
        jobs=sum(sum(part.statuses.values()) for part in totals),
        statuses={status.value: sum(part.statuses.get(status, 0) for part in totals) for status in Status},
        outcomes={outcome.value: sum(part.outcomes.get(outcome, 0) for part in totals) for outcome in Outcome},
        succeeded=requests.succeeded,
        failed=requests.failed,
        skipped=requests.skipped,
        success_ratio=success_ratio(requests),
        queue_wait_ms=_percentiles(part.queue_wait for part in totals),
        chunk_duration_ms=_percentiles(part.chunk_duration for part in totals),
        throughput=[_throughput(minute, by_minute[minute]) for minute in sorted(by_minute)],
        slot_use=round(min(1, sum(minute.busy_ms for minute in minutes) / capacity_ms), 4) if capacity_ms else 0,
    )


def _throughput(minute: int, parts: list[Minute]) -> Throughput:
    counts, busy_s = _sum(part.requests for part in parts), round(sum(part.busy_ms for part in parts) / 1000, 3)
    return Throughput(datetime.fromtimestamp(minute * 60, UTC), counts.succeeded, counts.failed, counts.skipped, busy_s)


def _sum(parts: Iterable[Counts]) -> Counts:
    total = Counts()
    for part in parts:
        total = Counts(total.succeeded + part.succeeded, total.failed + part.failed, total.skipped + part.skipped)
    return total


def _percentiles(histograms: Iterable[Histogram]) -> Percentiles:
    merged: Counter[int] = Counter()
    for histogram in histograms:
        merged.update(histogram)
    return Percentiles(merged.total(), *(percentile(merged, fraction) for fraction in (0.5, 0.9, 0.99)))
