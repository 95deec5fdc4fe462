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

Histogram = dict[int, int]  # Maps a bucket b to the count of values between 1.1 ** (b - 1) and 1.1 ** b ms.


class Totals(Struct):
    """The all-time totals of one job class."""

    statuses: dict[str, int] = {}
    outcomes: dict[str, int] = {}
    requests: Counts = field(default_factory=Counts)
    queue_wait: Histogram = {}
    chunk_duration: Histogram = {}
    failures: int = 0  # Unlike `requests.failed`, this count does not go down when a request is retried.
    lost_attempts: int = 0
    delayed_webhooks: int = 0
    undelivered: dict[str, int] = {}  # Counts the messages that were given up, by kind.


class Minute(Struct):
    """One minute of a job class's work. Only a day is kept, since a row is reused at the same minute the next day."""

    minute: int = 0
    requests: Counts = field(default_factory=Counts)
    busy_ms: float = 0


class Overall(Struct):
    """The statistics that belong to no single job class."""

    classes: list[str] = []
    slots: int = 0
    executions: dict[int, int] = {}  # Counts the executions in each minute of the last day.


TOTALS = Table("totals", Totals, blank=Totals)
MINUTES = Table("minutes", Minute, blank=Minute)
OVERALL = Table("overall", Overall, blank=Overall)


def minute_of(at: datetime) -> int:
    """Return the number of whole minutes since the Unix epoch."""
    return int(at.timestamp() // 60)


def executions_in_last_day(overall: Overall, now: datetime) -> int:
    return sum(count for minute, count in overall.executions.items() if minute > minute_of(now) - MINUTES_A_DAY)


def cost_in_executions(job: Job, requests: int) -> int:
    """Return how many executions a job counts as: one for each chunk, one for `start` and one for `finish`."""
    return chunks_in_new_threads(job, requests, 0) + 2


def bucket_ms(bucket: int) -> float:
    """Return the upper bound of a histogram bucket."""
    return _BUCKET_RATIO**bucket


def percentile(histogram: Histogram, fraction: float) -> float | None:
    """Return the upper bound of the bucket that holds a percentile, or None if the histogram is empty."""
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
    job_class = job.spec.job
    match event.body:
        case e.JobSubmitted():
            totals, overall = rows.edit(TOTALS, job_class), rows.edit(OVERALL)
            _move_count(totals.statuses, None, Status.NEW)
            overall.classes = sorted({*overall.classes, job_class})
        case e.StatusChanged() as change:
            totals = rows.edit(TOTALS, job_class)
            _move_count(totals.statuses, change.previous, change.status)
            _move_count(totals.outcomes, change.previous_outcome, change.outcome)
            if change.status is Status.QUEUED:
                _add_to_histogram(totals.queue_wait, (event.at - job.timeline[-2][1]).total_seconds() * 1000)
        case e.JobPrepared(requests=requests):
            _add_executions(rows.edit(OVERALL), event.at, cost_in_executions(job, requests))
        case e.RequestsReopened(numbers=by_thread) if by_thread:
            totals, overall = rows.edit(TOTALS, job_class), rows.edit(OVERALL)
            reopened = sum(map(spans.size, by_thread.values()))
            totals.requests.failed -= reopened
            _add_executions(overall, event.at, math.ceil(reopened / job.chunk_size))
        case e.WebhookDelayed():
            rows.edit(TOTALS, job_class).delayed_webhooks += 1
        case e.MessageEnded(error=str()) as message:
            _move_count(rows.edit(TOTALS, job_class).undelivered, None, message.KIND)
        case e.AttemptEnded() as ended:
            _count_attempt(rows, job_class, ended, minute_of(event.at))


def _count_attempt(rows: Rows, job_class: str, ended: e.AttemptEnded, now: int) -> None:
    totals, minute = rows.edit(TOTALS, job_class), rows.edit(MINUTES, job_class, now % MINUTES_A_DAY)
    if minute.minute != now:
        minute.minute, minute.requests, minute.busy_ms = now, Counts(), 0
    minute.busy_ms += ended.duration_ms
    totals.lost_attempts += ended.loss is not None
    if isinstance(ended, e.RequestsEnded) and (statuses := ended.outcomes.statuses):
        _add_to_histogram(totals.chunk_duration, ended.duration_ms / max(ended.chunks, 1), max(ended.chunks, 1))
        succeeded, failed, skipped = (statuses.count(letter) for letter in (SUCCEEDED, FAILED, SKIPPED))
        totals.failures += failed
        for counts in (totals.requests, minute.requests):
            counts.succeeded += succeeded
            counts.failed += failed - len(ended.retry_at)
            counts.skipped += skipped


def _add_executions(overall: Overall, at: datetime, executions: int) -> None:
    now = minute_of(at)
    overall.executions = {minute: n for minute, n in overall.executions.items() if minute > now - MINUTES_A_DAY}
    overall.executions[now] = overall.executions.get(now, 0) + executions


def _move_count(counts: dict[str, int], old: str | None, new: str | None) -> None:
    if old:
        counts[old] -= 1
    if new:
        counts[new] = counts.get(new, 0) + 1


def _add_to_histogram(histogram: Histogram, milliseconds: float, count: int = 1) -> None:
    bucket = math.ceil(math.log(max(milliseconds, 0.1), _BUCKET_RATIO))
    histogram[bucket] = histogram.get(bucket, 0) + count
