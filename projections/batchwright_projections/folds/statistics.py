"""Running totals for each job class. Their size does not grow with the number of jobs."""

import math
from datetime import datetime

from msgspec import Struct, field

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event
from batchwright_events.statuses import FAILED, SKIPPED, SUCCEEDED, Status
from batchwright_projections.folds.job_row import JOBS, Counts, Job
from batchwright_projections.folds.threads import chunks_in_new_threads
from batchwright_projections.rows import Rows, Table

MINUTES_A_DAY = 24 * 60
_BUCKET_RATIO = 1.1

Histogram = dict[int, int]  # bucket b counts the values up to 1.1 ** b milliseconds


class Totals(Struct):
    statuses: dict[str, int] = {}
    outcomes: dict[str, int] = {}
    requests: Counts = field(default_factory=Counts)
    queue_wait: Histogram = {}
    chunk_duration: Histogram = {}
    failures: int = 0  # unlike `requests.failed`, a retry does not take these back
    lost_attempts: int = 0


class Minute(Struct):
    """A day of minutes is kept, in a ring: a row is reused when its minute of the day comes round again."""

    minute: int = 0
    requests: Counts = field(default_factory=Counts)
    busy_ms: float = 0


class Overall(Struct):
    classes: list[str] = []
    slots: int = 0
    executions: dict[int, int] = {}  # by minute, for the last day


TOTALS = Table("totals", Totals, blank=Totals)
MINUTES = Table("minutes", Minute, blank=Minute)
OVERALL = Table("overall", Overall, blank=Overall)


def minute_of(at: datetime) -> int:
    return int(at.timestamp() // 60)


def executions_in_last_day(overall: Overall, now: datetime) -> int:
    return sum(count for minute, count in overall.executions.items() if minute > minute_of(now) - MINUTES_A_DAY)


def cost_in_executions(job: Job, requests: int) -> int:
    """One for each chunk, one for `start` and one for `finish`."""
    return chunks_in_new_threads(requests, 0, job.options) + 2


def bucket_ms(bucket: int) -> float:
    return _BUCKET_RATIO**bucket


def percentile(histogram: Histogram, fraction: float) -> float | None:
    rank = fraction * sum(histogram.values())
    for bucket in sorted(histogram):
        rank -= histogram[bucket]
        if rank <= 0:
            return round(bucket_ms(bucket), 1)
    return None


def fold_statistics(rows: Rows, event: Event) -> None:
    if isinstance(event.body, e.ServiceStarted):
        rows.edit(OVERALL).slots = event.body.slots
    if event.job is None:
        return
    job = rows.get(JOBS, event.job)
    name = job.spec.job
    match event.body:
        case e.JobSubmitted():
            totals, overall = rows.edit(TOTALS, name), rows.edit(OVERALL)
            _shift(totals.statuses, None, Status.NEW)
            overall.classes = sorted({*overall.classes, name})
        case e.StatusChanged() as change:
            totals = rows.edit(TOTALS, name)
            _shift(totals.statuses, change.previous, change.status)
            _shift(totals.outcomes, change.previous_outcome, change.outcome)
            if change.status is Status.QUEUED:
                _observe(totals.queue_wait, (event.at - job.timeline[-2][1]).total_seconds() * 1000)
        case e.JobPrepared(requests=requests):
            _charge(rows.edit(OVERALL), event.at, cost_in_executions(job, requests))
        case e.RequestsReopened(numbers=by_thread) if by_thread:
            totals, overall = rows.edit(TOTALS, name), rows.edit(OVERALL)
            reopened = sum(map(spans.size, by_thread.values()))
            totals.requests.failed -= reopened
            _charge(overall, event.at, -(-reopened // job.options.batch_size))
        case e.AttemptEnded() as ended:
            _count_attempt(rows, name, ended, minute_of(event.at))


def _count_attempt(rows: Rows, name: str, ended: e.AttemptEnded, now: int) -> None:
    totals, minute = rows.edit(TOTALS, name), rows.edit(MINUTES, name, now % MINUTES_A_DAY)
    if minute.minute != now:
        minute.minute, minute.requests, minute.busy_ms = now, Counts(), 0
    minute.busy_ms += ended.duration_ms
    totals.lost_attempts += ended.loss is not None
    if isinstance(ended, e.RequestsEnded) and (statuses := ended.outcomes.statuses):
        _observe(totals.chunk_duration, ended.duration_ms / max(ended.chunks, 1), max(ended.chunks, 1))
        succeeded, failed, skipped = (statuses.count(letter) for letter in (SUCCEEDED, FAILED, SKIPPED))
        totals.failures += failed
        for counts in (totals.requests, minute.requests):
            counts.succeeded += succeeded
            counts.failed += failed - len(ended.retry_at)
            counts.skipped += skipped


def _charge(overall: Overall, at: datetime, executions: int) -> None:
    now = minute_of(at)
    overall.executions = {minute: n for minute, n in overall.executions.items() if minute > now - MINUTES_A_DAY}
    overall.executions[now] = overall.executions.get(now, 0) + executions


def _shift(counts: dict[str, int], old: str | None, new: str | None) -> None:
    if old:
        counts[old] -= 1
    if new:
        counts[new] = counts.get(new, 0) + 1


def _observe(histogram: Histogram, milliseconds: float, count: int = 1) -> None:
    bucket = math.ceil(math.log(max(milliseconds, 0.1), _BUCKET_RATIO))
    histogram[bucket] = histogram.get(bucket, 0) + count
