"""Every fold, in the order in which each event passes through them. Live operation and replay both come here."""

from collections.abc import Callable, Sequence

from batchwright_events.event import Event
from batchwright_projections.blocks import fold_requests
from batchwright_projections.indexes import fold_indexes
from batchwright_projections.jobs import fold_job
from batchwright_projections.outbox import fold_outbox
from batchwright_projections.pruning import fold_pruning
from batchwright_projections.queue import fold_queue
from batchwright_projections.rows import NotLoaded, Rows
from batchwright_projections.schedules import fold_schedules
from batchwright_projections.statistics import fold_statistics
from batchwright_projections.tokens import fold_tokens
from batchwright_projections.work import fold_work

Fold = Callable[[Rows, Event], None]

JOB_FOLDS: Sequence[Fold] = (fold_job, fold_work, fold_requests, fold_indexes, fold_outbox, fold_pruning)
SHARED_FOLDS: Sequence[Fold] = (fold_queue, fold_statistics, fold_schedules, fold_tokens)
FOLDS = (*JOB_FOLDS, *SHARED_FOLDS)

# Raise it when a fold gives other rows for the same events. A change to a row's fields is noticed without it.
REVISION = 2


async def fold(rows: Rows, event: Event, folds: Sequence[Fold] = FOLDS) -> None:
    for step in folds:
        try:
            step(rows, event)
        except NotLoaded:
            await rows.resolve(step, rows, event)
