"""The scheduler's rule that gives an undo's blocked rows another turn, since their way may be clear by now."""

from msgspec import structs

from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events.changes import BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT, COMES_LAST
from batchwright_events.event import Draft
from batchwright_events.types import Selection
from batchwright_projections.folds.blocks import JOB_ERRORS
from batchwright_projections.folds.job_row import Job


def next_round(state: State, job: Job) -> list[Draft]:
    """Once nothing is Pending, retry the blocked rows while that gets anywhere, and then those that come last."""
    if not job.spec.undoes or not job.counts.failed or job.options.dry_run:
        return []
    failed = {group.cause for group in state.rows.get(JOB_ERRORS, job.id).groups if group.count}
    run, blocked = job.run, sorted(failed & {BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT})
    if blocked and run.failed_at_last_round != job.counts.failed:
        causes = blocked
    # A child that a later retry brings back would be added to a total that already includes it.
    elif COMES_LAST in failed and BLOCKED_BY_CONSTRAINT not in failed and run.last_round != [COMES_LAST]:
        causes = [COMES_LAST]
    else:
        return []
    # A retry of some requests, which may overwrite, must not spread to the others.
    selection = structs.replace(run.selection or Selection(), causes=causes)
    return [Draft(job.id, e.RetryRequested(selection, is_round=True))]
