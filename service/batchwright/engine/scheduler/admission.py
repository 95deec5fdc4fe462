"""The scheduler's admission rules: when jobs leave Scheduled, Holding and Queued, and when their time is up.

Each rule returns the events for the first job that it applies to, or nothing.
"""

from collections.abc import Iterator
from datetime import datetime

from batchwright.engine.lifecycle import change_status
from batchwright.engine.scheduler.lost_attempts import mark_lost_attempts
from batchwright.engine.state import State
from batchwright.engine.waiting import closed_window, reason_to_wait
from batchwright.engine.windows import current_or_next_opening
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.options import Window
from batchwright_events.statuses import Kind, Status


def enforce_time_limits(state: State, now: datetime) -> list[Draft]:
    """Abort a job whose deadline has passed, or hold an active job whose time window has closed."""
    for id, deadline in state.queue.deadlines.items():
        if deadline <= now and state.may_run(id):
            return [Draft(id, e.StopRequested(Status.ABORTED, "TimeLimit", "Its time limit was reached."))]
    for job in state.jobs(state.queue.active):
        if not job.stop.requested and not job.stop.hold and (closed := closed_window(job.options, now)):
            return [Draft(job.id, e.JobHeld(closed))]
    return []


def release_scheduled(state: State, now: datetime) -> list[Draft]:
    """Move a Scheduled job to Holding once its wait is over, or record that it now waits for something else."""
    is_full = len(state.queue.flex) >= state.policy.flex_queue
    for id, wait in state.queue.scheduled.items():
        is_early = wait.until is not None and wait.until > now
        if not state.may_run(id) or (is_early and wait.reason in ("date", "requests", "locked")):
            continue
        if wait.reason == "flex_queue" and is_full:
            continue
        job = state.job(id)
        if lost := mark_lost_attempts(state, job):
            return lost
        if job.stop.requested or job.attempts:
            continue
        # Only the process that recorded a throttle asks when it ends. The next chunk will find out afresh.
        if job.backoff.throttle and job.backoff.throttle.position <= state.booted_at:
            return [Draft(id, e.JobThrottled())]
        # A restart is the usual remedy for something unavailable, so a wait from before the restart ends at once.
        if is_early and wait.reason == "unavailable" and job.position > state.booted_at:
            continue
        if (new_wait := reason_to_wait(state, job, now)) != wait:
            return [change_status(job, Status.SCHEDULED if new_wait else Status.HOLDING, new_wait)]
    return []


def admit_holding(state: State, now: datetime) -> list[Draft]:
    """Move the first Holding job whose lock is free to Queued, if there is room among the active jobs.

    A job whose time window has closed meanwhile goes back to Scheduled instead.
    """
    queue = state.queue
    active = state.jobs(queue.active)
    locks = {state.job(id).options.lock for id in queue.active} - {None}
    queueables = sum(job.spec.kind is Kind.QUEUEABLE for job in active)
    # Queueables are counted apart from the other jobs, so that long batch jobs do not keep them waiting.
    for holding, taken in ((queue.queueables, queueables), (queue.flex, len(active) - queueables)):
        if taken >= state.policy.slots:
            continue
        for job in map(state.job, filter(state.may_run, holding)):
            if job.stop.requested or job.options.lock in locks:
                continue
            closed = closed_window(job.options, now)
            return [change_status(job, Status.SCHEDULED if closed else Status.QUEUED, closed)]
    return []


def start_queued(state: State, now: datetime) -> list[Draft]:
    """Move a Queued job to Processing if its records are fixed, or else to Preparing when its turn comes.

    Only one job prepares at a time, not counting Queueables.
    """
    active = state.jobs(state.queue.active)
    another_is_preparing = any(job.status is Status.PREPARING and job.spec.kind is not Kind.QUEUEABLE for job in active)
    for job in active:
        if job.status is Status.QUEUED and not job.stop.requested and not job.stop.hold:
            if job.records.is_prepared:
                return [change_status(job, Status.PROCESSING)]
            if not another_is_preparing or job.spec.kind is Kind.QUEUEABLE:
                return [change_status(job, Status.PREPARING)]
    return []


def admission_times(state: State, now: datetime) -> Iterator[datetime]:
    """Yield the times at which an admission rule may newly apply: deadlines, ends of waits, and window closings."""
    queue = state.queue
    yield from (at for id, at in queue.deadlines.items() if state.may_run(id))
    yield from (wait.until for id, wait in queue.scheduled.items() if wait.until and state.may_run(id))
    limits = (job.options.time_limit for job in state.jobs(queue.active))
    yield from (current_or_next_opening(limit, now).end for limit in limits if isinstance(limit, Window))
