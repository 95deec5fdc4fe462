"""The scheduler's rules for an active or stopping job that need no slot: threads, thresholds, and stopping.

To hold a job is to send it back to Scheduled, once its work in flight has been recorded.
"""

from datetime import datetime, timedelta

from batchwright.engine.creation import discard_staged
from batchwright.engine.lifecycle import change_status, fail
from batchwright.engine.preparing import over_daily_limit, prepared_event
from batchwright.engine.scheduler.dispatch import (
    closing_step,
    final_step,
    hook_pending,
    is_ready,
    next_due,
    prepares_in_worker,
)
from batchwright.engine.scheduler.lost_attempts import mark_lost_attempts
from batchwright.engine.scheduler.undo_rounds import next_round
from batchwright.engine.state import State
from batchwright.engine.waiting import current_backoff
from batchwright.protocol.report import Prepared
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.statuses import ACTIVE, Phase, Status
from batchwright_events.types import Selection, Wait
from batchwright_projections.folds.blocks import BLOCKS, JOB_ERRORS
from batchwright_projections.folds.job_row import Job
from batchwright_projections.folds.threads import THREADS, next_thread_size

MAX_POISONED_IN_A_ROW = 10
RATIO_SAMPLE = 100  # The option max_failure_ratio applies once this many requests have run, or all of them.
_LONGEST_ACTIVE_WAIT = timedelta(seconds=5)  # A job that must wait longer gives up its place among the active.


def advance(state: State, job: Job, now: datetime) -> list[Draft]:
    """Return the events of the first rule that applies to an active or stopping job, or nothing."""
    if lost := mark_lost_attempts(state, job):
        return lost
    if job.stop.requested or job.stop.hold:
        return _finish_stopping(job)
    if held := _hold_for_backoff(state, job, now):
        return held
    if job.status is Status.PREPARING:
        return _prepare(state, job, now)
    if job.status is not Status.PROCESSING:
        return []
    if job.failures.retrying:
        return [_reopen_next_block(state, job, job.failures.retrying)]
    if stopping := _check_thresholds(job) or _pause_for_approval(job):
        return stopping
    return [] if hook_pending(job, Phase.BEFORE_JOB) else _start_and_end_threads(state, job, now)


def _finish_stopping(job: Job) -> list[Draft]:
    """Give a job that is stopping or being held its new status, once its work in flight has been recorded."""
    stop = job.stop.requested
    if stop and not job.attempts:
        # If the work in flight at the time limit was the job's last, the job completes after all.
        if stop.reason == "TimeLimit" and _has_no_work_left(job):
            return [
                *(Draft(job.id, e.ThreadEnded(id)) for id in job.threads.open),
                Draft(job.id, e.StopRequested(Status.COMPLETED)),
            ]
        if discarded := discard_staged(job):
            return discarded
        return [] if closing_step(job) else [change_status(job, stop.status)]
    is_completing = stop and stop.status is Status.COMPLETED
    if job.stop.hold and not job.running and job.status in ACTIVE and not is_completing:
        return [change_status(job, Status.SCHEDULED, job.stop.hold)]
    return []


def _hold_for_backoff(state: State, job: Job, now: datetime) -> list[Draft]:
    """Hold a job that is throttled, whose back-off is too long to sit out, or whose named rate limit is gone."""
    if state.policy.rate_of(job) == 0:
        detail = f"The settings have no rate limit named {job.options.rate_limit!r}."
        return [Draft(job.id, e.JobHeld(Wait("unavailable", detail, now + timedelta(minutes=1))))]
    if job.backoff.throttle:
        return [Draft(job.id, e.JobHeld(job.backoff.throttle.wait))]
    wait = current_backoff(job, now)
    # A Preparing job is held however short the wait, since only one job can prepare at a time.
    is_long = wait and wait.until and (wait.until > now + _LONGEST_ACTIVE_WAIT or job.status is Status.PREPARING)
    return [Draft(job.id, e.JobHeld(wait))] if wait and is_long else []


def _pause_for_approval(job: Job) -> list[Draft]:
    """Pause a job, once only, when it has run `pause_after` requests and has more to run."""
    pause_after = job.options.pause_after
    if not pause_after or job.stop.has_paused_for_approval or job.counts.done < pause_after or not job.pending:
        return []
    detail = f"It has run {pause_after:,} requests, and waits for approval."
    return [Draft(job.id, e.StopRequested(Status.PAUSED, "PauseAfter", detail))]


def _has_no_work_left(job: Job) -> bool:
    """Return whether the job has no request, final step or after_thread hook left to run."""
    has_run_everything = (
        job.status is Status.PROCESSING and not job.pending and not job.failures.retrying and not final_step(job)
    )
    return has_run_everything and Phase.AFTER_THREAD not in job.code.methods


def _prepare(state: State, job: Job, now: datetime) -> list[Draft]:
    """Move a Preparing job on: to Processing if its records are fixed, or by fixing them if that needs no worker.

    Records that an interrupted attempt left staged are discarded first.
    """
    if job.records.is_prepared:
        return [change_status(job, Status.PROCESSING)]
    if job.attempts:
        return []
    if job.records.staged_from or prepares_in_worker(job):
        return discard_staged(job)
    prepared = prepared_event(job, job.records.requests, Prepared())
    problem = over_daily_limit(state, job, prepared.requests, now)
    return fail(job, "DailyLimit", problem) if problem else [Draft(job.id, prepared)]


def _reopen_next_block(state: State, job: Job, selection: Selection) -> Draft:
    """Make the selected failed requests of one block Pending again, or record that no block is left.

    Going a block at a time keeps a retry of millions of requests in bounded memory.
    """
    errors = state.rows.get(JOB_ERRORS, job.id)
    index = spans.first_from(errors.failed, job.failures.retry_from_block)
    if index is None:
        return Draft(job.id, e.RetryBegan())
    by_thread: dict[int, list[int]] = {}
    for number, request in sorted(state.rows.get(BLOCKS, job.id, index).states.items()):
        if request.group is None or selection.error_type not in (None, errors.groups[request.group].type):
            continue
        if selection.causes is not None and errors.groups[request.group].cause not in selection.causes:
            continue
        if selection.numbers is None or spans.contains(selection.numbers, number):
            by_thread.setdefault(request.thread, []).append(number)
    packed = {id: spans.pack(numbers) for id, numbers in by_thread.items()}
    return Draft(job.id, e.RequestsReopened(index, packed, selection.forget))


def _check_thresholds(job: Job) -> list[Draft]:
    """Fail a job that has passed max_failures or max_failure_ratio, or whose requests keep killing workers."""
    run, max_failures, ratio = job.run, job.options.max_failures, job.options.max_failure_ratio
    if not run.failed:
        return []
    judged = run.succeeded + run.failed
    if max_failures is not None and run.failed > max_failures:
        reason, problem = "MaxFailures", f"{run.failed:,} requests failed, and max_failures is {max_failures:,}."
    elif ratio is not None and (judged >= RATIO_SAMPLE or not job.pending) and run.failed > ratio * judged:
        reason = "MaxFailureRatio"
        problem = f"{run.failed:,} of {judged:,} requests failed, and max_failure_ratio is {ratio}."
    elif run.poisoned_in_a_row >= MAX_POISONED_IN_A_ROW:
        reason, problem = "Poisoned", f"{run.poisoned_in_a_row} requests in a row timed out or killed their worker."
    else:
        return []
    return fail(job, reason, f"{problem} The first error: {job.failures.first_error}")


def _start_and_end_threads(state: State, job: Job, now: datetime) -> list[Draft]:
    """End a thread that is done, or start one if there is room; with no thread busy, hold or complete the job."""
    threads = state.rows.many(THREADS, job.id, job.threads.open).values()
    busy = 0
    for thread in threads:
        if not thread.attempt and not thread.pending and not hook_pending(job, Phase.AFTER_THREAD, thread):
            return [Draft(job.id, e.ThreadEnded(thread.id))]
        busy += bool(thread.attempt) or is_ready(thread, now)
    if (unassigned := job.records.requests - job.threads.assigned) and busy < job.options.threads:
        size = next_thread_size(unassigned, job.threads.started, job.options)
        first, last = job.threads.assigned + 1, job.threads.assigned + size
        return [Draft(job.id, e.ThreadStarted(job.threads.started + 1, first, last))]
    if busy or job.attempts or job.failures.unreported:
        return []
    if due := min(filter(None, map(next_due, threads)), default=None):
        wait = Wait("requests", f"Waiting until its next request is due, at {due:%Y-%m-%d %H:%M:%S} UTC.", due)
        wait = Wait.for_locks(job.contention.by, due) if job.contention.postponed else wait
        return [Draft(job.id, e.JobHeld(wait))] if due > now + _LONGEST_ACTIVE_WAIT else []
    if again := next_round(state, job):
        return again
    if final_step(job):
        return []
    if hook_pending(job, Phase.ON_END):
        return [Draft(job.id, e.StopRequested(Status.COMPLETED))]
    return [change_status(job, Status.COMPLETED)]
