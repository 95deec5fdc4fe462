"""Every fold, in the order in which an event passes through them. The live service and a replay both use it."""

from collections.abc import Callable, Sequence

from batchwright_events.event import Event
from batchwright_projections.folds.indexes import fold_indexes
from batchwright_projections.folds.jobs import fold_job
from batchwright_projections.folds.outbox import fold_outbox
from batchwright_projections.folds.pruning import fold_pruning
from batchwright_projections.folds.queue import fold_queue
from batchwright_projections.folds.requests import fold_requests
from batchwright_projections.folds.schedules import fold_schedules
from batchwright_projections.folds.statistics import fold_statistics
from batchwright_projections.folds.tokens import fold_tokens
from batchwright_projections.folds.work import fold_work
from batchwright_projections.rows import NotLoaded, Rows

Fold = Callable[[Rows, Event], None]

JOB_FOLDS: Sequence[Fold] = (fold_job, fold_work, fold_requests, fold_indexes, fold_outbox, fold_pruning)
SHARED_FOLDS: Sequence[Fold] = (fold_queue, fold_statistics, fold_schedules, fold_tokens)
FOLDS = (*JOB_FOLDS, *SHARED_FOLDS)

# Increase this when a fold makes different rows from the same events, so that stored rows are rebuilt. A change to a
# row's fields is detected without it.
REVISION = 7


async def fold(rows: Rows, event: Event, folds: Sequence[Fold] = FOLDS) -> None:
    """Apply an event to the rows, one fold after another, fetching any row that is not in memory."""
    for step in folds:
        try:
            step(rows, event)
        except NotLoaded:
            await rows.resolve(step, rows, event)
