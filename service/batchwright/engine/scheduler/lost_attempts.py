"""Recovery is one scheduler rule: an attempt that another process left unfinished is lost, and gets settled."""

from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import Loss
from batchwright_projections.folds.job_row import Job


def attempt_id(state: State) -> str:
    """For the next event. A process's `boot` is random, so not even a restored ledger makes the same id again."""
    return f"{state.boot}-{state.position + 1}"


def adopt_attempts(state: State, job: Job) -> list[Draft]:
    for id, attempt in job.attempts.items():
        if lost := attempt.lost:
            if lost.boot != state.boot:
                return [Draft(job.id, e.AttemptLost(id, lost.loss, state.boot, lost.detail))]
        elif attempt.position <= state.booted_at:
            return [Draft(job.id, e.AttemptLost(id, Loss.RESTART, state.boot, "The service stopped while it ran."))]
    return []
