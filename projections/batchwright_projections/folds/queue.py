"""Where every unfinished job stands, in one row."""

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
    last_job: int = 0
    unfinished: int = 0
    flex: list[str] = []
    queueables: list[str] = []  # Holding too, without a place in the flex queue
    active: list[str] = []
    scheduled: dict[str, Wait] = {}
    stopping: list[str] = []
    deadlines: dict[str, datetime] = {}
    predecessors: dict[str, str] = {}  # for jobs that have yet to start, the one that each is `after`
    restored_at: int = 0  # the position of its last restore


QUEUE = Table("queue", Queue, blank=Queue)


def fold_queue(rows: Rows, event: Event) -> None:
    body = event.body
    if isinstance(body, e.LedgerRestored):
        rows.edit(QUEUE).restored_at = event.position
    if event.job is None or not isinstance(body, _PLACING):
        return
    job, queue = rows.get(JOBS, event.job), rows.edit(QUEUE)
    match body:
        case e.JobSubmitted():
            queue.last_job = job_number(job.id)
            queue.unfinished += 1
        case e.StatusChanged():
            _place(queue, job, body)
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


_PLACING = (e.JobSubmitted, e.StatusChanged, e.JobMoved, e.StopRequested, e.OptionsChanged)


def _place(queue: Queue, job: Job, change: e.StatusChanged) -> None:
    line = queue.queueables if job.spec.kind is Kind.QUEUEABLE else queue.flex
    _set_membership(line, job.id, change.status is Status.HOLDING)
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
