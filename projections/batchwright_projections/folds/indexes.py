"""The indexes by which jobs are listed and found."""

from hashlib import sha256

import msgspec

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.types import Spec
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.job_ids import job_number
from batchwright_projections.rows import Rows, Table

# A row's scope is a filter, such as "status=Failed", and its number is that of a job that matches.
JOB_INDEX = Table("job_index", bool)
# A row's scope is the actor and the key. It holds the job's id and the digest of its submission.
IDEMPOTENCY_KEYS = Table("idempotency_keys", tuple[str, str])

ALL_JOBS = "all"
KEEPS_CHANGES = "keeps_changes"  # These jobs hold rows' values, which must be erased in time.


def index_scope(field: str, value: str) -> str:
    """Return the scope in `JOB_INDEX` that lists the jobs whose `field` has this value."""
    return f"{field}={value}"


def parameters_hash(spec: Spec) -> str:
    """Return a hash that is equal for jobs of one class with the same parameters."""
    return sha256(msgspec.json.encode([spec.job, spec.params], order="sorted")).hexdigest()[:32]


def fold_indexes(rows: Rows, event: Event) -> None:
    if event.job is None:
        return
    match body := event.body:
        case e.JobSubmitted(idempotency=sent):
            job = rows.get(JOBS, event.job)
            for scope in _scopes(job):
                rows.put(JOB_INDEX, scope, job_number(job.id), True)
            if sent and job.idempotency:
                rows.put(IDEMPOTENCY_KEYS, job.idempotency, 0, (job.id, sent.digest))
            if job.spec.undoes:
                rows.put(JOB_INDEX, KEEPS_CHANGES, job_number(job.id), True)
        case e.ChangesRecorded() | e.ChangesErased() | e.PayloadsErased():
            rows.put(JOB_INDEX, KEEPS_CHANGES, job_number(event.job), isinstance(body, e.ChangesRecorded) or None)
        case e.StatusChanged():
            for field, old, new in (
                ("status", body.previous, body.status),
                ("outcome", body.previous_outcome, body.outcome),
            ):
                if old:
                    rows.put(JOB_INDEX, index_scope(field, old), job_number(event.job), None)
                if new:
                    rows.put(JOB_INDEX, index_scope(field, new), job_number(event.job), True)


def unindex(rows: Rows, job: Job) -> None:
    """Remove a job from every index, and free its idempotency key."""
    for scope in (*_scopes(job), KEEPS_CHANGES):
        rows.put(JOB_INDEX, scope, job_number(job.id), None)
    if job.idempotency:
        rows.put(IDEMPOTENCY_KEYS, job.idempotency, 0, None)


def _scopes(job: Job) -> list[str]:
    """Return every scope in `JOB_INDEX` that lists the job as it is now."""
    fields = {name: getattr(job, name) for name in ("created_by", "status", "outcome", "parent", "signature")}
    return [
        ALL_JOBS,
        index_scope("job", job.spec.job),
        index_scope("parameters", parameters_hash(job.spec)),
        *(index_scope(name, value) for name, value in fields.items() if value),
    ]
