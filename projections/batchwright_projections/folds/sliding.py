"""How a sliding attempt's row changes. It takes chunk after chunk, and reports requests as they end."""

from datetime import datetime

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_projections.folds.job_row import Attempt, Job, OpenChunk
from batchwright_projections.folds.threads import Thread


def take_chunk(attempt: Attempt, thread: Thread, numbers: spans.Spans, position: int) -> None:
    attempt.open_chunks = [*attempt.chunks, OpenChunk(position, numbers)]
    attempt.numbers = spans.union([attempt.numbers, numbers])
    thread.in_chunk += spans.size(numbers)
    thread.cursor = max(thread.cursor, numbers[-1][1] + 1)


def close_chunks(job: Job, thread: Thread, attempt: Attempt, ended: e.RequestsEnded, at: datetime) -> None:
    """Take the requests that have ended out of the attempt, and count the chunks that they finish."""
    failed = spans.union(failure.numbers for failure in ended.final_failures())
    still_open = []
    for chunk in attempt.chunks:
        has_failures = chunk.has_failures or bool(spans.intersection(chunk.numbers, failed))
        left = spans.without(chunk.numbers, ended.outcomes.numbers)
        if running := spans.without(left, ended.returned):
            still_open.append(OpenChunk(chunk.position, running, has_failures))
        elif left:  # The chunk goes on in the piece that its returned requests make.
            thread.chunk_failed |= has_failures
        else:
            job.progress.chunks_done += 1
            job.progress.chunks_failed += has_failures or thread.chunk_failed
            thread.chunk_failed = False
    attempt.open_chunks, attempt.at = still_open, at
    attempt.numbers = spans.union(chunk.numbers for chunk in still_open)
    thread.in_chunk += spans.size(attempt.numbers)
