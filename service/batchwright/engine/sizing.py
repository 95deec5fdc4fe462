"""The size of a job's chunks under `batch_size = "auto"`. It shrinks at once, and grows step by step."""

import math
from itertools import takewhile

from batchwright.bounds import TOO_SLOW
from batchwright.protocol.report import ChunkCost, Failed, Report
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.options import DEFAULT_CHUNK_TIME_S, MAX_BATCH_SIZE
from batchwright_projections.folds.job_row import Attempt, Job

_TOO_QUICK = 0.7  # Between this share of the target and TOO_SLOW the size stays, so that noise does not change it.
_GROWTH = 1.5


def resize(job: Job, attempt: Attempt, report: Report) -> list[Draft]:
    """Return the event that changes the size, if the attempt's last chunk calls for one."""
    if job.options.batch_size != "auto":
        return []
    size, chunk, fixed_ms = job.chunk_size, report.last_chunk, job.progress.fixed_ms
    if isinstance(report.end, Failed) and report.end.blame == "size":
        if (failed := attempt.chunk_size or spans.size(attempt.numbers)) > 1:
            size = min(size, failed // 2)
    elif chunk:
        fixed_ms = _fixed_ms(job, chunk)
        share = max(chunk.ms, 0.001) / max((job.options.chunk_time_s or DEFAULT_CHUNK_TIME_S) * 1000, 2 * fixed_ms)
        fitting = int(chunk.requests / share)
        if share > TOO_SLOW:
            size = min(size, fitting)
        elif share < _TOO_QUICK and chunk.requests >= size:
            size = max(size, min(fitting, math.ceil(size * _GROWTH)))
        size = min(size, chunk.most_within_limits or size, MAX_BATCH_SIZE)
    resized = e.JobResized(max(size, 1), round(chunk.ms, 1) if chunk else 0, fixed_ms)
    return [Draft(job.id, resized)] if resized.size != job.chunk_size else []


def _fixed_ms(job: Job, chunk: ChunkCost) -> float:
    """Return what a chunk costs whatever its size, once shrinking has been seen not to make it quicker."""
    # A chunk that is an eighth of the size, and takes about as long, shows that the size is not the cause.
    alike = takewhile(lambda shrink: 0.75 * chunk.ms < shrink[1] < 1.33 * chunk.ms, reversed(job.progress.shrinks))
    if any(size >= 8 * chunk.requests for size, _ in alike):
        return round(chunk.ms, 1)
    return job.progress.fixed_ms if chunk.ms > job.progress.fixed_ms / 2 else 0
