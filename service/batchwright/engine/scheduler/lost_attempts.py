"""The scheduler's rule that finds attempts which an earlier process left unfinished, and the ids of attempts."""

from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import Loss
from batchwright_projections.folds.job_row import Job


def attempt_id(state: State) -> str:
    """Return the id for an attempt that the next event starts.

    `state.boot` is random, so not even a ledger restored from a backup makes the same id again.
    """
    return f"{state.boot}-{state.position + 1}"


def mark_lost_attempts(state: State, job: Job) -> list[Draft]:
    """Mark an attempt as lost if an earlier process left it running or unsettled, so that this one settles it."""
    for id, attempt in job.attempts.items():
        if lost := attempt.lost:
            if lost.boot != state.boot:
                return [Draft(job.id, e.AttemptLost(id, lost.loss, state.boot, lost.detail))]
        elif attempt.position <= state.booted_at:
            return [Draft(job.id, e.AttemptLost(id, Loss.RESTART, state.boot, "The service stopped while it ran."))]
    return []
