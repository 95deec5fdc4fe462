"""The scheduler's choice of which requests a thread's next attempt takes."""

from datetime import datetime

from batchwright.bounds import CHUNK_GROUP_MS
from batchwright.engine.contention import largest_chunk_with
from batchwright.engine.scheduler.lost_attempts import attempt_id
from batchwright.engine.state import State
from batchwright.engine.try_later import chunk_size_for
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.statuses import Kind, Phase
from batchwright_projections.folds.blocks import BLOCK_SIZE, BLOCKS, RequestState, block_of, blocks_of
from batchwright_projections.folds.job_row import Job
from batchwright_projections.folds.threads import THREADS, Thread

_MAX_GROUP_CHUNKS, _MAX_GROUP_REQUESTS = 50, 10_000
# Chunk groups start small: a group may have one chunk for every 4 that the job has done.
_CHUNKS_DONE_PER_GROUP_CHUNK = 4


def next_chunk(state: State, job: Job, thread: Thread, now: datetime) -> e.Body:
    """Decide what a thread runs next: the rest of its current chunk, then postponed requests, then untried ones.

    If the next untried chunk has a request that is not due yet, the rest of that block is deferred instead, so that
    each of its requests is taken when it is due.
    """
    if thread.pieces:
        return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, thread.pieces[0].numbers)
    size, first = _chunk_size(state, job), thread.cursor
    # Probes alternate between postponed and untried requests, since either kind might be what is held up.
    wants_untried = job.backoff.breaker and job.is_probing and job.backoff.breaker.count % 2
    wants_untried = (wants_untried or job.contention.in_a_row % 2) and first <= thread.last
    if not wants_untried and (numbers := _due_from_backlog(state, job, thread, size, now)):
        return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, numbers)
    numbers = [(first, min(first + size - 1, thread.last))]
    if job.records.have_dates and _any_due_later(state, job, numbers, now):
        return e.RequestsDeferred(thread.id, [(first, min((block_of(first) + 1) * BLOCK_SIZE, thread.last))])
    last = min(first + size * _chunks_in_group(job, thread) - 1, thread.last)
    if last >= first + size:
        return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, [(first, last)], size)
    return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, numbers)


def left_before_approval(state: State, job: Job) -> int:
    """Return how many more requests may begin before the option pause_after pauses the job."""
    if not job.options.pause_after or job.stop.has_paused_for_approval:
        return job.records.requests
    begun = sum(thread.in_chunk for thread in state.rows.many(THREADS, job.id, job.threads.open).values())
    return job.options.pause_after - job.counts.done - begun


def _chunk_size(state: State, job: Job) -> int:
    """Return the job's batch_size, reduced as pause_after, probing or a rate limit requires."""
    size = min(job.chunk_size, left_before_approval(state, job))
    if job.spec.kind is Kind.REQUEST_JOB:
        return 1 if job.is_probing else size
    # A Batchable's records all start together, so a chunk holds at most one second's worth of its rate limit.
    rate = state.policy.rate_of(job)
    return min(size, max(1, int(rate))) if rate else size


def _chunks_in_group(job: Job, thread: Thread) -> int:
    """Decide how many chunks one attempt takes. Each still commits alone, but quick ones share one report.

    The requests of a lost attempt go one chunk at a time, so that a chunk that kills its worker can be told from the
    others.
    """
    options = job.options
    if thread.chunk_ms is None or thread.cursor <= thread.suspect_to or job.records.have_dates or job.backoff.breaker:
        return 1
    will_pause = options.pause_after and not job.stop.has_paused_for_approval
    if job.calls_out or options.concurrency > 1 or options.rate_limit or options.rest_ratio or will_pause:
        return 1
    by_time = int(CHUNK_GROUP_MS / max(thread.chunk_ms, 0.1))
    by_requests = _MAX_GROUP_REQUESTS // job.chunk_size
    by_progress = job.progress.chunks_done // _CHUNKS_DONE_PER_GROUP_CHUNK
    return max(1, min(by_time, by_requests, by_progress, _MAX_GROUP_CHUNKS))


def _due_from_backlog(state: State, job: Job, thread: Thread, size: int, now: datetime) -> spans.Spans:
    """Choose a chunk of the thread's postponed requests that are due, those with the fewest "try later" first."""
    due: list[tuple[int, RequestState]] = []
    for index, first_due in thread.backlog.items():
        if len(due) < size and (first_due is None or first_due <= now):
            requests = state.rows.get(BLOCKS, job.id, index).states.items()
            waiting = (
                (number, request) for number, request in requests if request.waiting and request.thread == thread.id
            )
            due += [(number, request) for number, request in waiting if request.due is None or request.due <= now]
    numbers: list[int] = []
    for number, request in sorted(due, key=lambda item: (item[1].try_laters, item[1].times_blocked, item[0])):
        if len(numbers) >= min(size, chunk_size_for(job, request), largest_chunk_with(job, request)):
            break
        numbers.append(number)
    return spans.pack(sorted(numbers))


def _any_due_later(state: State, job: Job, numbers: spans.Spans, now: datetime) -> bool:
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(numbers))
    requests = (blocks[block_of(number)].states.get(number) for number in spans.unpack(numbers))
    return any(request and request.due and request.due > now for request in requests)
