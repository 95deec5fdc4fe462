"""The indexes by which jobs are listed and found."""

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_projections.jobs import JOBS, Job, job_number
from batchwright_projections.rows import Rows, Table

LISTED = Table("listed", bool)  # the scope is a filter, and the number a job that passes it
IDEMPOTENCY_KEYS = Table("idempotency_keys", tuple[str, str])  # the job, and its submission's digest

ALL_JOBS = "all"


def listing(field: str, value: str) -> str:
    return f"{field}={value}"


def fold_listings(rows: Rows, event: Event) -> None:
    if event.job is None:
        return
    match body := event.body:
        case e.JobSubmitted(idempotency=sent):
            job = rows.get(JOBS, event.job)
            for scope in _scopes(job):
                rows.put(LISTED, scope, job_number(job.id), True)
            if sent and job.idempotency:
                rows.put(IDEMPOTENCY_KEYS, job.idempotency, 0, (job.id, sent.digest))
        case e.StatusChanged():
            for field, old, new in (
                ("status", body.previous, body.status),
                ("outcome", body.previous_outcome, body.outcome),
            ):
                if old:
                    rows.put(LISTED, listing(field, old), job_number(event.job), None)
                if new:
                    rows.put(LISTED, listing(field, new), job_number(event.job), True)


def unlist(rows: Rows, job: Job) -> None:
    for scope in _scopes(job):
        rows.put(LISTED, scope, job_number(job.id), None)
    if job.idempotency:
        rows.put(IDEMPOTENCY_KEYS, job.idempotency, 0, None)


def _scopes(job: Job) -> list[str]:
    fields = {name: getattr(job, name) for name in ("created_by", "status", "outcome", "parent", "signature")}
    return [ALL_JOBS, listing("job", job.spec.job), *(listing(name, value) for name, value in fields.items() if value)]
