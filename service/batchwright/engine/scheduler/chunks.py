"""The scheduler's choice of which requests a thread's next attempt takes."""

from datetime import datetime

from batchwright.bounds import CHUNK_GROUP_MS
from batchwright.engine.scheduler.lost_attempts import attempt_id
from batchwright.engine.state import State
from batchwright.engine.try_later import chunk_size_for
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.statuses import Kind, Phase
from batchwright_projections.folds.blocks import BLOCK_SIZE, BLOCKS, RequestState, block_of, blocks_of
from batchwright_projections.folds.job_row import Job
from batchwright_projections.folds.threads import THREADS, Thread

_GROUP_CHUNKS, _GROUP_REQUESTS = 50, 10_000
_RAMP = 16  # chunks that a job must have behind it for each one in a stride


def next_chunk(state: State, job: Job, thread: Thread, now: datetime) -> e.Body:
    if thread.pieces:
        return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, thread.pieces[0].numbers)
    size, first = _chunk_size(state, job), thread.cursor
    # Probes take turns between rebuffed and untried requests: either kind might be rebuffed for what it is.
    wants_untried = job.backoff.breaker and job.is_probing and job.backoff.breaker.count % 2 and first <= thread.last
    if numbers := [] if wants_untried else _from_backlog(state, job, thread, size, now):
        return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, numbers)
    numbers = [(first, min(first + size - 1, thread.last))]
    if job.records.have_dates and _holds_later_date(state, job, numbers, now):
        return e.RequestsDeferred(thread.id, [(first, min((block_of(first) + 1) * BLOCK_SIZE, thread.last))])
    if (last := min(first + size * _chunks_in_group(job, thread) - 1, thread.last)) >= first + size:
        return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, [(first, last)], size)
    return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, numbers)


def left_before_approval(state: State, job: Job) -> int:
    """How many more requests may be begun before pause_after stops the job."""
    if not job.options.pause_after or job.stop.has_paused_for_approval:
        return job.records.requests
    begun = sum(thread.in_chunk for thread in state.rows.many(THREADS, job.id, job.threads.open).values())
    return job.options.pause_after - job.counts.done - begun


def _chunk_size(state: State, job: Job) -> int:
    size = min(job.options.batch_size, left_before_approval(state, job))
    if job.spec.kind is Kind.REQUEST_JOB:
        return 1 if job.is_probing else size
    rate = state.policy.rate_of(job)  # a Batchable's records start together, so a chunk is at most a second's worth
    return min(size, max(1, int(rate))) if rate else size


def _chunks_in_group(job: Job, thread: Thread) -> int:
    """How many chunks one attempt takes. Each still commits alone, but quick ones share their trip to the ledger.

    Where an attempt was lost it is one at a time, so that the chunk that kills its worker can be told from the others.
    """
    options = job.options
    if thread.chunk_ms is None or thread.cursor <= thread.suspect_to or job.records.have_dates or job.backoff.breaker:
        return 1
    calls_out = job.code.callouts or "salesforce_calls" in job.output.usage
    if (
        calls_out
        or options.concurrency > 1
        or options.rate_limit
        or (options.pause_after and not job.stop.has_paused_for_approval)
    ):
        return 1
    by_time = int(CHUNK_GROUP_MS / max(thread.chunk_ms, 0.1))
    return max(1, min(by_time, _GROUP_CHUNKS, _GROUP_REQUESTS // options.batch_size, job.progress.chunks_done // _RAMP))


def _from_backlog(state: State, job: Job, thread: Thread, size: int, now: datetime) -> spans.Spans:
    due: list[tuple[int, RequestState]] = []
    for index, first_due in thread.backlog.items():
        if len(due) < size and (first_due is None or first_due <= now):
            notes = state.rows.get(BLOCKS, job.id, index).states.items()
            waiting = ((number, note) for number, note in notes if note.waiting and note.thread == thread.id)
            due += [(number, note) for number, note in waiting if note.due is None or note.due <= now]
    numbers: list[int] = []
    for number, note in sorted(due, key=lambda item: (item[1].try_laters, item[0])):
        if len(numbers) >= min(size, chunk_size_for(job, note)):
            break
        numbers.append(number)
    return spans.pack(sorted(numbers))


def _holds_later_date(state: State, job: Job, numbers: spans.Spans, now: datetime) -> bool:
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(numbers))
    notes = (blocks[block_of(number)].states.get(number) for number in spans.unpack(numbers))
    return any(note and note.due and note.due > now for note in notes)
