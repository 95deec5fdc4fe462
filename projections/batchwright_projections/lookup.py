"""Finding a job's row by its id, and telling a job that was pruned from one that never existed."""

import re

from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.pruning import PRUNING
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.job_ids import job_number
from batchwright_projections.rows import Rows


class Missing(LookupError):
    """The job, or whatever else was asked for, does not exist."""


class Pruned(Missing):
    """What was asked for did exist, but pruning has erased it."""


def find_job(rows: Rows, id: str) -> Job:
    """Return a job's row. Raise Pruned if the job was pruned, and Missing if it never existed."""
    if job := rows.find(JOBS, id):
        return job
    is_id = re.fullmatch(r"JOB-(?!0{6})[0-9]{6}|JOB-[1-9][0-9]{6,15}", id)
    if is_id and job_number(id) <= rows.get(QUEUE).last_job and rows.get(PRUNING).position:
        raise Pruned(f"{id} has been pruned.")
    raise Missing(f"There is no job {id[:100]}. Ids look like JOB-000001; list the jobs to see them.")
