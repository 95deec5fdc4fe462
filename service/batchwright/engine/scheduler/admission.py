"""The scheduler's rules for jobs that are not at work: when they leave Scheduled, Holding and Queued."""

from collections.abc import Iterator
from datetime import datetime

from batchwright.engine.lifecycle import change_status
from batchwright.engine.scheduler.lost_attempts import adopt_attempts
from batchwright.engine.state import State
from batchwright.engine.waiting import closed_window, reason_to_wait
from batchwright.engine.windows import opening
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.options import Window
from batchwright_events.statuses import Kind, Status


def enforce_time_limits(state: State, now: datetime) -> list[Draft]:
    for id, deadline in state.queue.deadlines.items():
        if deadline <= now and state.may_run(id):
            return [Draft(id, e.StopRequested(Status.ABORTED, "TimeLimit", "Its time limit was reached."))]
    for job in state.jobs(state.queue.active):
        if not job.stop.requested and not job.stop.hold and (closed := closed_window(job.options, now)):
            return [Draft(job.id, e.JobHeld(closed))]
    return []


def release_scheduled(state: State, now: datetime) -> list[Draft]:
    is_full = len(state.queue.flex) >= state.policy.flex_queue
    for id, wait in state.queue.scheduled.items():
        is_early = wait.until is not None and wait.until > now
        if not state.may_run(id) or (is_early and wait.reason in ("date", "requests")):
            continue
        if wait.reason == "flex_queue" and is_full:
            continue
        job = state.job(id)
        if adopted := adopt_attempts(state, job):
            return adopted
        # A restart is the usual remedy for what was unavailable, so it is probed again at once.
        if (
            job.stop.requested
            or job.attempts
            or (is_early and wait.reason == "unavailable" and job.position > state.booted_at)
        ):
            continue
        if (following := reason_to_wait(state, job, now)) != wait:
            return [change_status(job, Status.SCHEDULED if following else Status.HOLDING, following)]
    return []


def admit(state: State, now: datetime) -> list[Draft]:
    queue = state.queue
    active = state.jobs(queue.active)
    locks = {state.job(id).options.lock for id in queue.active} - {None}
    queueables = sum(job.spec.kind is Kind.QUEUEABLE for job in active)
    # Queueables have places of their own, so five long batch jobs do not keep them waiting.
    for line, taken in ((queue.queueables, queueables), (queue.flex, len(active) - queueables)):
        if taken >= state.policy.slots:
            continue
        for job in map(state.job, filter(state.may_run, line)):
            if job.stop.requested or job.options.lock in locks:
                continue
            closed = closed_window(job.options, now)
            return [change_status(job, Status.SCHEDULED if closed else Status.QUEUED, closed)]
    return []


def begin(state: State, now: datetime) -> list[Draft]:
    active = state.jobs(state.queue.active)
    is_taken = any(job.status is Status.PREPARING and job.spec.kind is not Kind.QUEUEABLE for job in active)
    for job in active:
        if job.status is Status.QUEUED and not job.stop.requested and not job.stop.hold:
            if job.records.is_prepared:
                return [change_status(job, Status.PROCESSING)]
            if not is_taken or job.spec.kind is Kind.QUEUEABLE:
                return [change_status(job, Status.PREPARING)]
    return []


def admission_times(state: State, now: datetime) -> Iterator[datetime]:
    queue = state.queue
    yield from (at for id, at in queue.deadlines.items() if state.may_run(id))
    yield from (wait.until for id, wait in queue.scheduled.items() if wait.until and state.may_run(id))
    limits = (job.options.time_limit for job in state.jobs(queue.active))
    yield from (opening(limit, now)[1] for limit in limits if isinstance(limit, Window))
