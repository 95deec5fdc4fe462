"""The size of a job's chunks under `batch_size = "auto"`. It shrinks at once, and grows step by step."""

import math

from batchwright.bounds import TOO_SLOW
from batchwright.protocol.report import Failed, Report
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
    size, chunk = job.chunk_size, report.last_chunk
    if isinstance(report.end, Failed) and report.end.blame == "size":
        if (failed := attempt.chunk_size or spans.size(attempt.numbers)) > 1:
            size = min(size, failed // 2)
    elif chunk:
        share = max(chunk.ms, 0.001) / 1000 / (job.options.chunk_time_s or DEFAULT_CHUNK_TIME_S)
        fitting = int(chunk.requests / share)
        if share > TOO_SLOW:
            size = min(size, fitting)
        elif share < _TOO_QUICK and chunk.requests >= size:
            size = max(size, min(fitting, math.ceil(size * _GROWTH)))
        size = min(size, chunk.most_within_limits or size, MAX_BATCH_SIZE)
    return [Draft(job.id, e.JobResized(max(size, 1)))] if max(size, 1) != job.chunk_size else []
