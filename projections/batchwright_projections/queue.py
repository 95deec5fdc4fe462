"""Where every unfinished job stands, in one row, and the indexes by which jobs are listed."""

from datetime import datetime

from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.facts import Wait
from batchwright_events.statuses import ACTIVE, ENDED, Kind, Status
from batchwright_projections.jobs import JOBS, Job, job_number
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


QUEUE = Table("queue", Queue, blank=Queue)
LISTED = Table("listed", bool)  # the scope is a filter, and the number a job that passes it
IDEMPOTENCY_KEYS = Table("idempotency_keys", tuple[str, str])  # the job, and its submission's digest

ALL_JOBS = "all"


def listing(field: str, value: str) -> str:
    return f"{field}={value}"


def idempotency_scope(actor: str, key: str) -> str:
    return f"{actor}\n{key}"


def fold_queue(rows: Rows, event: Event) -> None:
    body = event.body
    if event.job is None or not isinstance(body, _PLACING):
        return
    job, queue = rows.get(JOBS, event.job), rows.edit(QUEUE)
    match body:
        case e.JobSubmitted():
            queue.last_job = job_number(job.id)
            queue.unfinished += 1
            _list_new(rows, job)
            if sent := body.idempotency:
                rows.put(IDEMPOTENCY_KEYS, idempotency_scope(event.actor, sent.key), 0, (job.id, sent.digest))
        case e.StatusChanged():
            _place(queue, job, body)
            _relist(rows, job, body)
        case e.JobMoved(place=place):
            queue.flex.remove(job.id)
            queue.flex.insert(place, job.id)
    _set_membership(queue.stopping, job.id, job.stop is not None)
    if job.deadline and job.status not in (*ENDED, Status.NEW, Status.PAUSED) and not job.stop:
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


def _list_new(rows: Rows, job: Job) -> None:
    fields = {"job": job.spec.job, "created_by": job.created_by, "status": job.status}
    optional = {"parent": job.parent, "signature": job.signature}
    for scope in (ALL_JOBS, *(listing(name, value) for name, value in (fields | optional).items() if value)):
        rows.put(LISTED, scope, job_number(job.id), True)


def _relist(rows: Rows, job: Job, change: e.StatusChanged) -> None:
    for field, old, new in (
        ("status", change.previous, change.status),
        ("outcome", change.previous_outcome, change.outcome),
    ):
        if old:
            rows.put(LISTED, listing(field, old), job_number(job.id), None)
        if new:
            rows.put(LISTED, listing(field, new), job_number(job.id), True)
