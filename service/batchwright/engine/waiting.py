"""What keeps a job out of the flex queue."""

from datetime import datetime

from batchwright.engine.lifecycle import change_status
from batchwright.engine.state import State
from batchwright.engine.windows import opening
from batchwright_events.event import Draft
from batchwright_events.options import Options, Window
from batchwright_events.statuses import ENDED, Kind, Outcome, Status
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import JOBS, Job

FLEX_QUEUE_FULL = Wait("flex_queue", "Waiting for a place in the flex queue.")


def enqueue(state: State, job: Job, now: datetime, *, places_taken: int = 0) -> Draft:
    """Send a job to Holding or, if it has to wait, to Scheduled."""
    wait = reason_to_wait(state, job, now, places_taken=places_taken)
    return change_status(job, Status.SCHEDULED if wait else Status.HOLDING, wait)


def reason_to_wait(state: State, job: Job, now: datetime, *, places_taken: int = 0) -> Wait | None:
    options = job.options
    if options.scheduled_at and options.scheduled_at > now:
        return Wait("date", f"Waiting until {options.scheduled_at:%Y-%m-%d %H:%M:%S} UTC.", options.scheduled_at)
    if options.after and not job.started_at and (following := _wait_for_predecessor(state, options.after)):
        return following
    if held := closed_window(options, now) or slowdown(job, now):
        return held
    is_full = len(state.queue.flex) + places_taken >= state.policy.flex_queue
    return FLEX_QUEUE_FULL if is_full and job.spec.kind is not Kind.QUEUEABLE else None


def slowdown(job: Job, now: datetime) -> Wait | None:
    return job.backoff.wait if job.backoff.wait and job.backoff.wait.until and job.backoff.wait.until > now else None


def closed_window(options: Options, now: datetime) -> Wait | None:
    window = options.time_limit
    if isinstance(window, Window) and (opens_at := opening(window, now)[0]) > now:
        return Wait("window", f"Waiting for its window, {window.opens} to {window.closes} {window.timezone}.", opens_at)
    return None


def _wait_for_predecessor(state: State, id: str) -> Wait | None:
    predecessor = state.rows.find(JOBS, id)
    if predecessor is None:
        return Wait("after", f"Waiting for {id} to end in Success, but there is no such job.")
    if predecessor.status not in ENDED:
        return Wait("after", f"Waiting for {id} to end in Success.")
    if predecessor.outcome is not Outcome.SUCCESS:
        return Wait("after", f"{id} ended with the outcome {predecessor.outcome}. Waiting for a retry to succeed.")
    return None
