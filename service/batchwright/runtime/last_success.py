"""Finding the job that `ctx.last_success` shows."""

from batchwright.databases.registry import is_same_database
from batchwright.settings import DEFAULT_DATABASE
from batchwright_events.statuses import Outcome
from batchwright_events.types import Spec
from batchwright_projections.folds.indexes import parameters_hash
from batchwright_projections.folds.job_row import Job
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.types import JobView


async def last_success(reader: Reader, id: str) -> JobView | None:
    """Return the latest job like this one that had succeeded when it began, so that all its chunks see the same."""
    job = await reader.job(id)
    async for other in reader.jobs_with(parameters=parameters_hash(job.spec), outcome=Outcome.SUCCESS):
        if _counts_for(job, other) and _has_same_data(job.spec, other.spec):
            return job_view(other)
    return None


def _counts_for(job: Job, other: Job) -> bool:
    is_earlier = other.ended_at is not None and job.started_at is not None and other.ended_at <= job.started_at
    return is_earlier and other.id != job.id and not other.options.dry_run and not other.changes.undone_by


def _has_same_data(first: Spec, second: Spec) -> bool:
    urls = first.databases.get(DEFAULT_DATABASE), second.databases.get(DEFAULT_DATABASE)
    is_same = is_same_database(urls[0], urls[1]) if urls[0] and urls[1] else urls[0] == urls[1]
    return is_same and first.org_url == second.org_url
