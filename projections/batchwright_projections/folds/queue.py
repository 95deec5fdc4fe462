"""The queue: one row that says which unfinished jobs are waiting, active or stopping."""

from datetime import datetime

from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.statuses import ACTIVE, ENDED, Kind, Status
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.job_ids import job_number
from batchwright_projections.rows import Rows, Table


class Queue(Struct):
    last_job: int = 0  # The most recently submitted job has this number.
    unfinished: int = 0
    flex: list[str] = []  # The flex queue lists the Holding jobs in order.
    queueables: list[str] = []  # Queueable jobs are Holding too, but take no place in the flex queue.
    active: list[str] = []
    scheduled: dict[str, Wait] = {}
    stopping: list[str] = []
    deadlines: dict[str, datetime] = {}
    predecessors: dict[str, str] = {}  # Maps each job that has not started to the job that its `after` names.
    restored_at: int = 0  # The ledger was last restored from a backup at this position.


QUEUE = Table("queue", Queue, blank=Queue)


def fold_queue(rows: Rows, event: Event) -> None:
    body = event.body
    if isinstance(body, e.LedgerRestored):
        rows.edit(QUEUE).restored_at = event.position
    if event.job is None or not isinstance(body, _QUEUE_EVENTS):
        return
    job, queue = rows.get(JOBS, event.job), rows.edit(QUEUE)
    match body:
        case e.JobSubmitted():
            queue.last_job = job_number(job.id)
            queue.unfinished += 1
        case e.StatusChanged():
            _apply_status_change(queue, job, body)
        case e.JobMoved(place=place):
            queue.flex.remove(job.id)
            queue.flex.insert(place, job.id)
    if job.options.after and not job.started_at and job.status not in ENDED:
        queue.predecessors[job.id] = job.options.after
    else:
        queue.predecessors.pop(job.id, None)
    _set_membership(queue.stopping, job.id, job.stop.requested is not None)
    if job.deadline and job.status not in (*ENDED, Status.NEW, Status.PAUSED) and not job.stop.requested:
        queue.deadlines[job.id] = job.deadline
    else:
        queue.deadlines.pop(job.id, None)


_QUEUE_EVENTS = (e.JobSubmitted, e.StatusChanged, e.JobMoved, e.StopRequested, e.OptionsChanged)


def _apply_status_change(queue: Queue, job: Job, change: e.StatusChanged) -> None:
    holding = queue.queueables if job.spec.kind is Kind.QUEUEABLE else queue.flex
    _set_membership(holding, job.id, change.status is Status.HOLDING)
    _set_membership(queue.active, job.id, change.status in ACTIVE)
    if change.wait:
        queue.scheduled[job.id] = change.wait
    else:
        queue.scheduled.pop(job.id, None)
    queue.unfinished += (change.previous in ENDED) - (change.status in ENDED)


def _set_membership(ids: list[str], id: str, member: bool) -> None:
    if member and id not in ids:
        ids.append(id)
    elif not member and id in ids:
        ids.remove(id)
