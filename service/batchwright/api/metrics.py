"""Metrics for Prometheus. The only labels are job class, status, outcome and kind, so the series are bounded."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from batchwright_events.statuses import Outcome, Status
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.folds.statistics import (
    OVERALL,
    TOTALS,
    Histogram,
    Totals,
    bucket_ms,
    executions_in_last_day,
)
from batchwright_projections.rows import Rows
from batchwright_projections.views.attempts import slots_view

_BUCKET_BOUNDS_S = (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, math.inf)


class ProcessMetrics(NamedTuple):
    """The figures that come from this process, and not from the stored views."""

    now: datetime
    position: int
    open_streams: int
    is_writable: bool


class _FixedCollector(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def exposition(rows: Rows, process: ProcessMetrics) -> bytes:
    """Return all metrics in Prometheus's text format."""
    overall, slots = rows.get(OVERALL), slots_view(rows)
    gauges = [
        ("slots", "Slots.", slots.slots),
        ("slots_busy", "Slots that run an attempt.", len(slots.running)),
        ("flex_queue_jobs", "Jobs in the flex queue.", len(rows.get(QUEUE).flex)),
        ("daily_executions", "Executions in the last 24 hours.", executions_in_last_day(overall, process.now)),
        ("ledger_position", "The position of the last event.", process.position),
        ("ledger_writable", "0 while the ledger cannot be written.", process.is_writable),
        ("open_streams", "SSE streams of this instance.", process.open_streams),
    ]
    by_class = _by_class({name: rows.get(TOTALS, name) for name in overall.classes})
    overall_metrics = (GaugeMetricFamily(f"batchwright_{name}", text, value) for name, text, value in gauges)
    registry = CollectorRegistry()
    registry.register(_FixedCollector([*overall_metrics, *by_class]))
    return generate_latest(registry)


def _by_class(classes: dict[str, Totals]) -> Iterator[Metric]:
    # The label is called `job_class` because Prometheus sets `job` itself.
    jobs = GaugeMetricFamily("batchwright_jobs", "Jobs by status.", labels=["job_class", "status"])
    ended = GaugeMetricFamily("batchwright_ended_jobs", "Ended jobs by outcome.", labels=["job_class", "outcome"])
    requests = CounterMetricFamily(
        "batchwright_requests", "Outcomes of requests, retries included.", labels=["job_class", "status"]
    )
    lost = CounterMetricFamily(
        "batchwright_lost_attempts", "Attempts that were settled by their receipts.", labels=["job_class"]
    )
    delayed = CounterMetricFamily(
        "batchwright_delayed_webhooks", "Webhooks whose first try failed.", labels=["job_class"]
    )
    undelivered = CounterMetricFamily(
        "batchwright_undelivered_messages", "Emails and webhooks that were given up.", labels=["job_class", "kind"]
    )
    waits = HistogramMetricFamily("batchwright_queue_wait_seconds", "Time in the flex queue.", labels=["job_class"])
    chunks = HistogramMetricFamily("batchwright_chunk_duration_seconds", "Time for a chunk.", labels=["job_class"])
    for name, totals in classes.items():
        for status in Status:
            jobs.add_metric([name, status], totals.statuses.get(status, 0))
        for outcome in Outcome:
            ended.add_metric([name, outcome], totals.outcomes.get(outcome, 0))
        counts = {"Succeeded": totals.requests.succeeded, "Failed": totals.failures, "Skipped": totals.requests.skipped}
        for label, count in counts.items():
            requests.add_metric([name, label], count)
        lost.add_metric([name], totals.lost_attempts)
        delayed.add_metric([name], totals.delayed_webhooks)
        for kind in ("email", "webhook"):
            undelivered.add_metric([name, kind], totals.undelivered.get(kind, 0))
        waits.add_metric([name], *_buckets_and_sum(totals.queue_wait))
        chunks.add_metric([name], *_buckets_and_sum(totals.chunk_duration))
    yield from (jobs, ended, requests, lost, delayed, undelivered, waits, chunks)


def _buckets_and_sum(histogram: Histogram) -> tuple[list[tuple[str, float]], float]:
    """Return a histogram's cumulative Prometheus buckets, and the sum of its values in seconds.

    Both are accurate to 10%, which is the width of the ledger's own buckets.
    """
    counts = [(bucket_ms(bucket) / 1000, count) for bucket, count in histogram.items()]
    cumulative = {bound: sum(count for seconds, count in counts if seconds <= bound) for bound in _BUCKET_BOUNDS_S}
    buckets = [
        ("+Inf" if bound == math.inf else str(float(bound)), float(count)) for bound, count in cumulative.items()
    ]
    return buckets, sum(seconds * count for seconds, count in counts)
