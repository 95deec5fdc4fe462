"""Attempts as users see them, both running and ended."""

import math
from datetime import datetime, timedelta

from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.spans import Spans
from batchwright_events.statuses import FAILED, SKIPPED, SUCCEEDED, Loss, Phase
from batchwright_events.store import Store, walk
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.folds.statistics import OVERALL
from batchwright_projections.rows import Rows
from batchwright_projections.views.base import View
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.types import JobView, Listing


class RunningAttempt(Struct):
    job: str
    phase: Phase
    thread: int | None
    requests: Spans
    started_at: datetime


class SlotsView(View):
    slots: int
    running: list[RunningAttempt]
    active: list[JobView]


class EndedAttempt(View):
    position: int
    thread: int | None
    started_at: datetime
    ended_at: datetime
    succeeded: int
    failed: int
    skipped: int
    loss: Loss | None
    chunk_size: int  # Its chunks had this many requests on average or, with `concurrency`, its report had.


def slots_view(rows: Rows) -> SlotsView:
    """Return the attempts that hold a slot now, and the jobs that are active or stopping."""
    queue = rows.get(QUEUE)
    jobs = [rows.get(JOBS, id) for id in sorted({*queue.active, *queue.stopping})]
    running = [
        RunningAttempt(job.id, attempt.phase, attempt.thread, attempt.numbers, attempt.at)
        for job in jobs
        for attempt in sorted(job.attempts.values(), key=lambda attempt: attempt.thread or 0)
        if not attempt.lost
    ]
    return SlotsView(rows.get(OVERALL).slots, running, [job_view(job) for job in jobs])


async def ended_attempts(store: Store, job: str, after: int, limit: int) -> Listing[EndedAttempt]:
    """Return a page of a job's ended attempts at chunks, beginning after position `after`."""
    items: list[EndedAttempt] = []
    async for entries in walk(store, after, job):
        for event in (entry.event() for entry in entries if entry.type == e.RequestsEnded.TYPE):
            if len(items) == limit:
                return Listing(items, str(items[-1].position))
            if isinstance(body := event.body, e.RequestsEnded):
                succeeded, failed, skipped = map(body.outcomes.statuses.count, (SUCCEEDED, FAILED, SKIPPED))
                began = event.at - timedelta(milliseconds=body.duration_ms)
                reached = spans.without(body.returned, [(body.unreached, 2**63)] if body.unreached else [])
                size = math.ceil((len(body.outcomes.statuses) + spans.size(reached)) / max(body.chunks, 1))
                counts = succeeded, failed, skipped
                items.append(EndedAttempt(event.position, body.thread, began, event.at, *counts, body.loss, size))
    return Listing(items)
