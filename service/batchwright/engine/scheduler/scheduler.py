"""The scheduler: given the state and the time, the next thing to happen. It is asked again until it has nothing."""

from datetime import datetime

from batchwright.engine.scheduler import admission
from batchwright.engine.scheduler.dispatch import dispatch, next_due
from batchwright.engine.scheduler.progress import advance
from batchwright.engine.scheduler.schedules import fire_schedules, schedule_times
from batchwright.engine.state import NEVER, State
from batchwright.engine.waiting import current_backoff
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Event
from batchwright_events.statuses import Status
from batchwright_projections.folds.threads import THREADS

_PLACEMENT_RULES = (
    admission.enforce_time_limits,
    admission.release_scheduled,
    admission.admit_holding,
    admission.start_queued,
    fire_schedules,
)
_ROUTINE_EVENTS = (
    e.AttemptStarted,
    e.JobResized,
    e.RecordsStored,
    e.RequestsReopened,
    e.RequestsDeferred,
    e.ThreadStarted,
    e.ThreadEnded,
)


class Scheduler:
    """Applies the rules in order: placement (admission and schedules), each active job's progress, then dispatch.

    The placement rules look at every waiting job, so they are skipped until an event or the time could change what they
    decide.
    """

    def __init__(self) -> None:
        # The placement rules found nothing to do at `_placed_at`, and will find nothing before `_placed_until`.
        self._placed_until: datetime | None = None
        self._placed_at = NEVER

    def observe(self, event: Event) -> None:
        """Have the placement rules run again, unless the event is routine work that cannot affect them."""
        body = event.body
        if not isinstance(body, _ROUTINE_EVENTS) and not (isinstance(body, e.AttemptEnded) and body.loss is None):
            self.invalidate_placement()

    def invalidate_placement(self) -> None:
        self._placed_until = None

    def step(self, state: State, now: datetime) -> list[Draft]:
        """Return the events of the first rule that applies, or nothing if there is nothing to do now."""
        if not state.draining and not (self._placed_until and self._placed_at <= now < self._placed_until):
            for rule in _PLACEMENT_RULES:
                if drafts := rule(state, now):
                    return drafts
            times = (*admission.admission_times(state, now), *schedule_times(state))
            self._placed_at = now  # A clock that is set back to before this time can close a window.
            self._placed_until = min((at for at in times if at > now), default=NEVER)
        queue = state.queue
        jobs = state.jobs(list(dict.fromkeys(queue.active + queue.stopping)) if queue.stopping else queue.active)
        for job in jobs:
            if drafts := advance(state, job, now):
                return drafts
        return dispatch(state, jobs, now)

    def next_time(self, state: State, now: datetime) -> datetime:
        """Return when to call `step` again if no command comes. Call this after `step` has returned nothing."""
        if state.draining:
            return NEVER
        times = [self._placed_until or now]
        for job in state.jobs(state.queue.active + state.queue.stopping):
            if (wait := current_backoff(job, now)) and wait.until:
                times.append(wait.until)
            if job.status is Status.PROCESSING:
                threads = state.rows.many(THREADS, job.id, job.threads.open).values()
                times += [due for thread in threads if not thread.attempt and (due := next_due(thread)) and due > now]
        return min(times)
