"""The scheduler's rules for a job at work that need no slot: threads that start and end, thresholds, and stopping."""

from datetime import datetime, timedelta

from batchwright.engine.dispatch import closing_step, final_step, is_ready, next_due, owes, prepares_in_worker
from batchwright.engine.lifecycle import change_status, fail
from batchwright.engine.preparing import over_daily_limit, prepared_event
from batchwright.engine.recovery import adopt_attempts
from batchwright.engine.state import State
from batchwright.engine.submitting import discard_staged
from batchwright.engine.waiting import slowdown
from batchwright.protocol.report import Prepared
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.facts import Selection, Wait
from batchwright_events.statuses import ACTIVE, Phase, Status
from batchwright_projections.blocks import BLOCKS, EXCEPTIONS
from batchwright_projections.jobs import Job
from batchwright_projections.threads import THREADS, next_thread_size

MAX_POISONED_IN_A_ROW = 10
RATIO_SAMPLE = 100  # max_failure_ratio is judged once this many requests have run, or all of them
_KEEPS_PLACE_FOR = timedelta(seconds=5)


def advance(state: State, job: Job, now: datetime) -> list[Draft]:
    if adopted := adopt_attempts(state, job):
        return adopted
    if job.stop or job.hold:
        return _wind_down(job)
    if held := _hold_if_slowed(state, job, now):
        return held
    if job.status is Status.PREPARING:
        return _prepare(state, job, now)
    if job.status is not Status.PROCESSING:
        return []
    if job.retrying:
        return [_reopen(state, job, job.retrying)]
    if stopping := _check_thresholds(job) or _pause_for_approval(job):
        return stopping
    return [] if owes(job, Phase.BEFORE_JOB) else _turn_threads(state, job, now)


def _wind_down(job: Job) -> list[Draft]:
    if job.stop and not job.attempts:
        if job.stop.reason == "TimeLimit" and _has_only_to_end(job):  # the work in flight was its last
            return [
                *(Draft(job.id, e.ThreadEnded(id)) for id in job.open_threads),
                Draft(job.id, e.StopRequested(Status.COMPLETED)),
            ]
        # First, since it erases every payload from the first page on, and the closing steps may store some.
        return discard_staged(job) or ([] if closing_step(job) else [change_status(job, job.stop.status)])
    if job.hold and not job.running and job.status in ACTIVE and not (job.stop and job.stop.status is Status.COMPLETED):
        return [change_status(job, Status.SCHEDULED, job.hold)]
    return []


def _hold_if_slowed(state: State, job: Job, now: datetime) -> list[Draft]:
    if state.policy.rate_of(job) == 0:
        detail = f"The settings have no rate limit named {job.options.rate_limit!r}."
        return [Draft(job.id, e.JobHeld(Wait("unavailable", detail, now + timedelta(minutes=1))))]
    wait = slowdown(job, now)
    # A job that prepares gives way however short the wait, since only one can prepare at a time.
    is_long = wait and wait.until and (wait.until > now + _KEEPS_PLACE_FOR or job.status is Status.PREPARING)
    return [Draft(job.id, e.JobHeld(wait))] if wait and is_long else []


def _pause_for_approval(job: Job) -> list[Draft]:
    trial = job.options.pause_after
    if not trial or job.trial_over or job.counts.done < trial or not job.pending:
        return []
    detail = f"It has run {trial:,} requests, and waits for approval."
    return [Draft(job.id, e.StopRequested(Status.PAUSED, "PauseAfter", detail))]


def _has_only_to_end(job: Job) -> bool:
    is_through = job.status is Status.PROCESSING and not job.pending and not job.retrying and not final_step(job)
    return is_through and Phase.AFTER_THREAD not in job.code.methods


def _prepare(state: State, job: Job, now: datetime) -> list[Draft]:
    if job.prepared:
        return [change_status(job, Status.PROCESSING)]
    if job.attempts:
        return []
    if job.staged_from or prepares_in_worker(job):
        return discard_staged(job)
    prepared = prepared_event(job, job.requests, Prepared())
    problem = over_daily_limit(state, job, prepared.requests, now)
    return fail(job, "DailyLimit", problem) if problem else [Draft(job.id, prepared)]


def _reopen(state: State, job: Job, selection: Selection) -> Draft:
    """One block at a time, so that retrying millions of requests takes no more memory than retrying one."""
    exceptions = state.rows.get(EXCEPTIONS, job.id)
    index = spans.first_from(exceptions.failed, job.retry_from_block)
    if index is None:
        return Draft(job.id, e.RetryBegan())
    by_thread: dict[int, list[int]] = {}
    for number, note in sorted(state.rows.get(BLOCKS, job.id, index).notes.items()):
        if note.group is None or selection.error_type not in (None, exceptions.groups[note.group].type):
            continue
        if selection.numbers is None or spans.contains(selection.numbers, number):
            by_thread.setdefault(note.thread, []).append(number)
    return Draft(job.id, e.RequestsReopened(index, {id: spans.pack(numbers) for id, numbers in by_thread.items()}))


def _check_thresholds(job: Job) -> list[Draft]:
    run, most, ratio = job.run, job.options.max_failures, job.options.max_failure_ratio
    if not run.failed:
        return []
    judged = run.succeeded + run.failed
    if most is not None and run.failed > most:
        reason, problem = "MaxFailures", f"{run.failed:,} requests failed, and max_failures is {most:,}."
    elif ratio is not None and (judged >= RATIO_SAMPLE or not job.pending) and run.failed > ratio * judged:
        reason = "MaxFailureRatio"
        problem = f"{run.failed:,} of {judged:,} requests failed, and max_failure_ratio is {ratio}."
    elif run.poisoned_in_a_row >= MAX_POISONED_IN_A_ROW:
        reason, problem = "Poisoned", f"{run.poisoned_in_a_row} requests in a row timed out or killed their worker."
    else:
        return []
    return fail(job, reason, f"{problem} The first error: {job.first_error}")


def _turn_threads(state: State, job: Job, now: datetime) -> list[Draft]:
    threads = state.rows.many(THREADS, job.id, job.open_threads).values()
    busy = 0
    for thread in threads:
        if not thread.attempt and not thread.pending and not owes(job, Phase.AFTER_THREAD, thread):
            return [Draft(job.id, e.ThreadEnded(thread.id))]
        busy += bool(thread.attempt) or is_ready(thread, now)
    if (unassigned := job.requests - job.assigned) and busy < job.options.threads:
        size = next_thread_size(unassigned, job.threads, job.options)
        return [Draft(job.id, e.ThreadStarted(job.threads + 1, job.assigned + 1, job.assigned + size))]
    if busy or job.attempts or job.unreported:
        return []
    if due := min(filter(None, map(next_due, threads)), default=None):
        wait = Wait("requests", f"Waiting until its next request is due, at {due:%Y-%m-%d %H:%M:%S} UTC.", due)
        return [Draft(job.id, e.JobHeld(wait))] if due > now + _KEEPS_PLACE_FOR else []
    if final_step(job):
        return []
    if owes(job, Phase.ON_END):
        return [Draft(job.id, e.StopRequested(Status.COMPLETED))]
    return [change_status(job, Status.COMPLETED)]
