"""The scheduler's choice of what a free slot runs next."""

from datetime import datetime

from batchwright.engine.scheduler.chunks import left_before_approval, next_chunk
from batchwright.engine.scheduler.lost_attempts import attempt_id
from batchwright.engine.state import State
from batchwright.engine.waiting import current_backoff
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import ENDED, Kind, Phase, Status
from batchwright_projections.folds.job_row import Attempt, Job
from batchwright_projections.folds.threads import THREADS, Thread

_MAX_QUEUEABLES_HOLDING = 500  # With this many Queueables Holding, the jobs that enqueue more of them wait.


def dispatch(state: State, jobs: list[Job], now: datetime) -> list[Draft]:
    """Give a free slot to the job with the fewest attempts running, and among equals to the longest waiting."""
    ranks = {job.id: (job.running, job.served_at) for job in jobs}
    if state.draining or sum(running for running, _ in ranks.values()) >= state.policy.slots:
        return []
    for job in sorted(jobs, key=lambda job: ranks[job.id]):
        if work := _next_work(state, job, now):
            return [Draft(job.id, work)]
    return []


def may_keep_slot(state: State, job: Job, attempt: Attempt, now: datetime) -> bool:
    """Return whether a sliding attempt may begin more requests: its job could, and no other job needs its slot."""
    if state.draining or job.is_probing or current_backoff(job, now) or not _may_run_threads(job):
        return False
    jobs = state.jobs(list(dict.fromkeys(state.queue.active + state.queue.stopping)))
    if sum(each.running for each in jobs) < state.policy.slots:
        return True
    # One attempt gives way at a time: the oldest, of the job that has the most.
    claims = [
        (each.running, -other.position)
        for each in jobs
        for other in each.attempts.values()
        if other.open_chunks is not None and not other.lost
    ]
    if any(claim > (job.running, -attempt.position) for claim in claims):
        return True
    return not any(each.running < job.running and _next_work(state, each, now) for each in jobs)


def hook_pending(job: Job, hook: Phase, thread: Thread | None = None) -> bool:
    """Return whether the job's class has this hook and it has yet to run, in this thread or else in this run."""
    return hook in job.code.methods and hook not in (thread or job.run).steps_done


def prepares_in_worker(job: Job) -> bool:
    """Return whether Preparing needs a worker. It needs none for submitted records with no hook around them."""
    return job.spec.origin != "requests" or not {"before_prepare", "after_prepare"}.isdisjoint(job.code.methods)


def final_step(job: Job) -> Phase | None:
    """Return the step that is due once every request has an outcome: finish, then after_job, then none.

    Once finish has committed, a later run repeats it only if asked to, since it may write or chain a job.
    """
    if hook_pending(job, Phase.FINISH) and (job.output.result_run is None or job.run.finish_again):
        return Phase.FINISH
    return Phase.AFTER_JOB if hook_pending(job, Phase.AFTER_JOB) else None


def closing_step(job: Job) -> Phase | None:
    """Return the hook that must still run before a job that is ending may end: on_error, then on_end."""
    if not job.stop.requested or job.stop.requested.status not in ENDED:
        return None
    if job.failures.unreported:
        return Phase.ON_ERROR
    return Phase.ON_END if hook_pending(job, Phase.ON_END) else None


def is_ready(thread: Thread, now: datetime) -> bool:
    """Return whether the thread has something to run now: a chunk or, with nothing Pending, its last hook."""
    if thread.pieces or thread.cursor <= thread.last or not thread.pending:
        return True
    return any(due is None or due <= now for due in thread.backlog.values())


def next_due(thread: Thread) -> datetime | None:
    """Return when the first of the thread's postponed requests is due, or None if none has a time."""
    return min(filter(None, thread.backlog.values()), default=None)


def _next_work(state: State, job: Job, now: datetime) -> e.Body | None:
    """Decide what the job would run in a free slot: a step of its own, or else a thread's hook or chunk."""
    max_attempts_at_once = 1 if job.is_probing else job.options.threads
    # A sliding attempt may have a slow request, so on_error does not wait for it to end.
    if len(job.attempts) >= max_attempts_at_once + bool(job.failures.unreported and job.options.concurrency > 1):
        return None
    if (wait := current_backoff(job, now)) and (wait.reason == "locked" or not job.stop.requested):
        return None
    phase = _next_step(job)
    thread = _next_thread(state, job, now) if not phase and _may_run_threads(job) else None
    if thread and not hook_pending(job, Phase.BEFORE_THREAD, thread) and thread.pending:
        return next_chunk(state, job, thread, now)
    if thread:
        phase = Phase.BEFORE_THREAD if thread.pending else Phase.AFTER_THREAD
    if not phase:
        return None
    errors_at = job.failures.unreported[0] if phase is Phase.ON_ERROR else None
    return e.AttemptStarted(attempt_id(state), phase, thread.id if thread else None, about=errors_at)


def _may_run_threads(job: Job) -> bool:
    return job.status is Status.PROCESSING and not (
        job.stop.requested or job.stop.hold or hook_pending(job, Phase.BEFORE_JOB)
    )


def _next_step(job: Job) -> Phase | None:
    """Decide which step of the job as a whole, such as start, finish or a hook, may run now."""
    if job.stop.requested:
        return None if job.attempts else closing_step(job)
    if job.stop.hold or job.status is Status.QUEUED:
        return None
    if job.status is Status.PREPARING:
        return None if job.attempts else Phase.START
    if job.failures.unreported:
        return None if any(attempt.phase is Phase.ON_ERROR for attempt in job.attempts.values()) else Phase.ON_ERROR
    if job.attempts:
        return None
    if hook_pending(job, Phase.BEFORE_JOB):
        return Phase.BEFORE_JOB
    return None if job.pending or job.threads.open else final_step(job)


def _next_thread(state: State, job: Job, now: datetime) -> Thread | None:
    """Choose the idle thread that has waited longest, among the first `options.threads` threads that have work."""
    if is_held_up(state, job):
        return None
    threads = state.rows.many(THREADS, job.id, job.threads.open).values()
    working = [thread for thread in threads if thread.attempt or is_ready(thread, now)][: job.options.threads]
    if left_before_approval(state, job) <= 0:  # Only chunks that have begun may go on.
        working = [thread for thread in threads if thread.pieces or not thread.pending]
    return min((thread for thread in working if not thread.attempt), key=lambda thread: thread.served_at, default=None)


def is_held_up(state: State, job: Job) -> bool:
    """Return whether the job's threads must wait, because its failures or Queueables are piling up unhandled."""
    enqueues = job.output.usage.get("queueables") and job.spec.kind is not Kind.QUEUEABLE
    return bool(job.failures.unreported or (enqueues and _queueables_pile_up(state)))


def _queueables_pile_up(state: State) -> bool:
    """Return whether too many Queueables are Holding, while at least one is active to work them off."""
    queue = state.queue
    return len(queue.queueables) >= _MAX_QUEUEABLES_HOLDING and any(
        job.spec.kind is Kind.QUEUEABLE for job in state.jobs(queue.active)
    )
