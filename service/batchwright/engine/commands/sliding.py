"""The command with which a sliding attempt asks to go on, and for its next chunk."""

from datetime import datetime

from batchwright.engine.commands.reports import AboutAttempt, StaleAttempt
from batchwright.engine.scheduler.admission import enforce_time_limits
from batchwright.engine.scheduler.chunks import left_before_approval, next_chunk
from batchwright.engine.scheduler.dispatch import is_held_up, is_ready, may_keep_slot
from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_projections.folds.job_row import Attempt, Job
from batchwright_projections.folds.threads import THREADS, Thread


class ExtendAttempt(AboutAttempt):
    """Give the attempt its thread's next chunk, if there is one. Refuse if it should begin no more requests."""

    wants_chunk: bool

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, attempt = self.find(state)
        is_out_of_time = any(draft.job == job.id for draft in enforce_time_limits(state, now))
        if is_out_of_time or not may_keep_slot(state, job, attempt, now):
            raise StaleAttempt(f"The attempt {self.attempt} must end.")
        thread = state.rows.get(THREADS, job.id, attempt.thread or 0)
        has_chunk = thread.pending > thread.in_chunk and is_ready(thread, now) and left_before_approval(state, job) > 0
        if not (self.wants_chunk and has_chunk and _has_room(job, thread, attempt)) or is_held_up(state, job):
            return []
        body = next_chunk(state, job, thread, now)
        if isinstance(body, e.AttemptStarted):
            body = e.AttemptExtended(self.attempt, body.phase, body.thread, body.numbers)
        return [Draft(job.id, body)]


def _has_room(job: Job, thread: Thread, attempt: Attempt) -> bool:
    """Return whether the attempt may take one more chunk."""
    # Requests that may have killed a worker run by themselves, so that the one to blame can be found.
    if attempt.crashes or thread.pieces:
        return False
    # Very large records shorten a chunk, and those that were left out come back only when the attempt ends.
    return spans.size(attempt.numbers) <= job.chunk_size + 2 * job.options.concurrency
