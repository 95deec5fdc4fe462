"""The scheduler's choice of what a free slot runs next."""

from datetime import datetime

from batchwright.engine.recovery import attempt_id
from batchwright.engine.state import State
from batchwright.worker.protocol import STRIDE_MS
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.statuses import ENDED, Kind, Phase, Status
from batchwright_projections.blocks import BLOCK_SIZE, BLOCKS, block_of, blocks_of
from batchwright_projections.jobs import Job
from batchwright_projections.threads import THREADS, Thread

_STRIDE_CHUNKS, _STRIDE_REQUESTS = 50, 10_000
_QUEUEABLES_HOLDING = 500  # past this, the jobs that enqueue them wait
_RAMP = 16  # chunks that a job must have behind it for each one in a stride


def dispatch(state: State, jobs: list[Job], now: datetime) -> list[Draft]:
    """The slot goes to the job with the fewest attempts running, and among equals to the longest waiting."""
    ranks = {job.id: (job.running, job.served_at) for job in jobs}
    if state.draining or sum(running for running, _ in ranks.values()) >= state.policy.slots:
        return []
    for job in sorted(jobs, key=lambda job: ranks[job.id]):
        if work := _next_work(state, job, now):
            return [Draft(job.id, work)]
    return []


def owes(job: Job, hook: Phase, thread: Thread | None = None) -> bool:
    return hook in job.code.methods and hook not in (thread or job.run).steps_done


def prepares_in_worker(job: Job) -> bool:
    return job.spec.origin != "requests" or not {"before_prepare", "after_prepare"}.isdisjoint(job.code.methods)


def final_step(job: Job) -> Phase | None:
    """Once finish has committed, a later run repeats it only if asked to, since it may write or chain."""
    if owes(job, Phase.FINISH) and (job.result_run is None or job.run.finish_again):
        return Phase.FINISH
    return Phase.AFTER_JOB if owes(job, Phase.AFTER_JOB) else None


def closing_step(job: Job) -> Phase | None:
    if not job.stop or job.stop.status not in ENDED:
        return None
    return Phase.ON_ERROR if job.unreported else Phase.ON_END if owes(job, Phase.ON_END) else None


def is_ready(thread: Thread, now: datetime) -> bool:
    """Whether the thread has something to run now: a chunk or, with nothing Pending, its last hook."""
    if thread.pieces or thread.cursor <= thread.last or not thread.pending:
        return True
    return any(due is None or due <= now for due in thread.backlog.values())


def next_due(thread: Thread) -> datetime | None:
    return min(filter(None, thread.backlog.values()), default=None)


def _next_work(state: State, job: Job, now: datetime) -> e.Body | None:
    if len(job.attempts) >= job.options.threads:
        return None
    phase, thread = _next_step(job), None
    if (
        not phase
        and job.status is Status.PROCESSING
        and not job.stop
        and not job.hold
        and not owes(job, Phase.BEFORE_JOB)
    ):
        thread = _next_thread(state, job, now)
    if thread and not owes(job, Phase.BEFORE_THREAD, thread) and thread.pending:
        return _next_chunk(state, job, thread, now)
    if thread:
        phase = Phase.BEFORE_THREAD if thread.pending else Phase.AFTER_THREAD
    about = job.unreported[0] if phase is Phase.ON_ERROR else None
    return e.AttemptStarted(attempt_id(state), phase, thread.id if thread else None, about=about) if phase else None


def _next_step(job: Job) -> Phase | None:
    if job.stop:
        return None if job.attempts else closing_step(job)
    if job.hold or job.status is Status.QUEUED:
        return None
    if job.status is Status.PREPARING:
        return None if job.attempts else Phase.START
    if job.unreported:
        return None if any(attempt.phase is Phase.ON_ERROR for attempt in job.attempts.values()) else Phase.ON_ERROR
    if job.attempts:
        return None
    if owes(job, Phase.BEFORE_JOB):
        return Phase.BEFORE_JOB
    return None if job.pending or job.open_threads else final_step(job)


def _next_thread(state: State, job: Job, now: datetime) -> Thread | None:
    """Of the first `threads` threads that have work, the one that has waited longest."""
    if job.unreported:  # failures must not pile up faster than on_error can see them
        return None
    if job.usage.get("queueables") and job.spec.kind is not Kind.QUEUEABLE and _queueables_pile_up(state):
        return None
    threads = state.rows.many(THREADS, job.id, job.open_threads).values()
    working = [thread for thread in threads if thread.attempt or is_ready(thread, now)][: job.options.threads]
    return min((thread for thread in working if not thread.attempt), key=lambda thread: thread.served_at, default=None)


def _queueables_pile_up(state: State) -> bool:
    queue = state.queue
    return len(queue.queueables) >= _QUEUEABLES_HOLDING and any(
        job.spec.kind is Kind.QUEUEABLE for job in state.jobs(queue.active)
    )


def _next_chunk(state: State, job: Job, thread: Thread, now: datetime) -> e.Body:
    size = job.options.batch_size
    numbers = thread.pieces[0].numbers if thread.pieces else _from_backlog(state, job, thread, size, now)
    if not numbers:
        first = thread.cursor
        numbers = [(first, min(first + size - 1, thread.last))]
        if job.dated and _holds_later_date(state, job, numbers, now):
            return e.RequestsDeferred(thread.id, [(first, min((block_of(first) + 1) * BLOCK_SIZE, thread.last))])
        if (last := min(first + size * _stride(job, thread) - 1, thread.last)) >= first + size:
            return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, [(first, last)], size)
    return e.AttemptStarted(attempt_id(state), Phase.CHUNK, thread.id, numbers)


def _stride(job: Job, thread: Thread) -> int:
    """How many chunks one attempt takes. Each still commits alone, but quick ones share their trip to the ledger.

    Where an attempt was lost it is one at a time, so that the chunk that kills its worker can be told from the others.
    """
    if thread.chunk_ms is None or thread.cursor <= thread.suspect_to:
        return 1
    if job.dated or job.code.callouts or job.options.concurrency > 1:
        return 1
    by_time = int(STRIDE_MS / max(thread.chunk_ms, 0.1))
    return max(1, min(by_time, _STRIDE_CHUNKS, _STRIDE_REQUESTS // job.options.batch_size, job.chunks_done // _RAMP))


def _from_backlog(state: State, job: Job, thread: Thread, size: int, now: datetime) -> spans.Spans:
    numbers: list[int] = []
    for index, first_due in thread.backlog.items():
        if first_due is None or first_due <= now:
            notes = state.rows.get(BLOCKS, job.id, index).notes.items()
            waiting = (item for item in notes if item[1].waiting and item[1].thread == thread.id)
            numbers += sorted(number for number, note in waiting if note.due is None or note.due <= now)
            if len(numbers) >= size:
                break
    return spans.pack(sorted(numbers[:size]))


def _holds_later_date(state: State, job: Job, numbers: spans.Spans, now: datetime) -> bool:
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(numbers))
    notes = (blocks[block_of(number)].notes.get(number) for number in spans.unpack(numbers))
    return any(note and note.due and note.due > now for note in notes)
