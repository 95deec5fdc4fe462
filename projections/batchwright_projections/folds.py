"""Every fold, in the order in which each event passes through them. Live operation and replay both come here."""

from collections.abc import Callable, Sequence

from batchwright_events.event import Event
from batchwright_projections.blocks import fold_requests
from batchwright_projections.jobs import fold_job
from batchwright_projections.outbox import fold_outbox
from batchwright_projections.queue import fold_queue
from batchwright_projections.rows import Rows
from batchwright_projections.schedules import fold_schedules
from batchwright_projections.statistics import fold_statistics
from batchwright_projections.threads import fold_work

Fold = Callable[[Rows, Event], None]

FOLDS: Sequence[Fold] = (fold_job, fold_work, fold_requests, fold_queue, fold_statistics, fold_schedules, fold_outbox)


async def fold(rows: Rows, event: Event, folds: Sequence[Fold] = FOLDS) -> None:
    for step in folds:
        await rows.resolve(step, rows, event)
