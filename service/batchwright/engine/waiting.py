"""Why a job is waiting.

A Scheduled job has a `Wait`, with a `reason`. `reason_to_wait` in this module decides these:

- "date": its `scheduled_at` has not come.
- "after": the job that its `after` option names has not ended in Success.
- "window": its time window is closed.
- "flex_queue": the flex queue is full.

Others are back-offs. They are decided elsewhere and stored on the job, where `reason_to_wait` finds them. An active
job sits out a short back-off without becoming Scheduled (`_hold_for_backoff` in scheduler/progress.py).

- "dependency": something that it calls said to try later (`slow_down` in try_later.py).
- "rate_limit": its rate limit allows no request just now (`_job_waits` in attempt_end.py).
- "locked": other transactions are in its way (contention.py).
- "rest": it has the option `rest_ratio`, and a chunk has just ended (`end_requests` in outcomes.py).
- "replica_lag" and "throttle": a worker has found a reason to wait, and is asked again until it finds none
  (worker/throttle.py, and `_watch_throttle` in runtime/dispatcher.py).

The last three arise only while a job is active, and send it back to Scheduled:

- "unavailable": its database, its code or a worker cannot be had (`_job_waits` in attempt_end.py), or its named
  rate limit is not in the settings (`_hold_for_backoff` in scheduler/progress.py).
- "unsettled": an attempt was lost, and the database cannot yet say whether it committed (`AwaitDatabase` in
  commands/reports.py).
- "requests": none of its Pending requests is due yet (`_start_and_end_threads` in scheduler/progress.py).

`release_scheduled` in scheduler/admission.py ends each of these waits. A job in another status can be waiting too:

- Holding: there is no room among the active jobs, or an active job has its lock (`admit_holding` in
  scheduler/admission.py).
- Queued: another job is Preparing (`start_queued` in scheduler/admission.py).
- Preparing or Processing, with nothing running: every slot is taken, or too many Queueables are Holding for it to
  enqueue more (scheduler/dispatch.py).
- New or Paused: a user has to start or resume it.
"""

from datetime import datetime

from batchwright.engine.lifecycle import change_status
from batchwright.engine.state import State
from batchwright.engine.windows import current_or_next_opening
from batchwright_events.event import Draft
from batchwright_events.options import Options, Window
from batchwright_events.statuses import ENDED, Kind, Outcome, Status
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import JOBS, Job

FLEX_QUEUE_FULL = Wait("flex_queue", "Waiting for a place in the flex queue.")


def enqueue(state: State, job: Job, now: datetime, *, places_taken: int = 0) -> Draft:
    """Return the event that sends a job to Holding or, if it has to wait, to Scheduled."""
    wait = reason_to_wait(state, job, now, places_taken=places_taken)
    return change_status(job, Status.SCHEDULED if wait else Status.HOLDING, wait)


def reason_to_wait(state: State, job: Job, now: datetime, *, places_taken: int = 0) -> Wait | None:
    """Return the first thing that keeps the job from Holding, or None if nothing does.

    `places_taken` counts places in the flex queue that the same decision has already given to other jobs.
    """
    options = job.options
    if options.scheduled_at and options.scheduled_at > now:
        return Wait("date", f"Waiting until {options.scheduled_at:%Y-%m-%d %H:%M:%S} UTC.", options.scheduled_at)
    if options.after and not job.started_at and (wait := _wait_for_predecessor(state, options.after)):
        return wait
    if wait := closed_window(options, now) or current_backoff(job, now):
        return wait
    if job.backoff.throttle:
        return job.backoff.throttle.wait
    is_full = len(state.queue.flex) + places_taken >= state.policy.flex_queue
    return FLEX_QUEUE_FULL if is_full and job.spec.kind is not Kind.QUEUEABLE else None


def current_backoff(job: Job, now: datetime) -> Wait | None:
    """Return the job's back-off, if that is not over yet."""
    wait = job.backoff.wait
    return wait if wait and wait.until and wait.until > now else None


def closed_window(options: Options, now: datetime) -> Wait | None:
    """Return the wait until the job's time window opens, or None if it is open or the job has none."""
    window = options.time_limit
    if isinstance(window, Window) and (opens_at := current_or_next_opening(window, now).start) > now:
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
