"""The events that create a job and store its records. Submissions, schedules and chained jobs all use them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from batchwright.engine.lifecycle import change_status
from batchwright.engine.state import State
from batchwright.engine.waiting import enqueue
from batchwright.protocol.submission import NewJob
from batchwright.refusal import Invalid
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.options import Options, Until
from batchwright_events.statuses import Status
from batchwright_events.types import Page
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.jobs import new_job
from batchwright_projections.job_ids import job_id


def create_job(state: State, new: NewJob, now: datetime, *, created_before: int = 0, **details: Any) -> list[Draft]:
    """Return the events that create a job. The last of them gives the job its first status.

    `created_before` counts the jobs that the same decision has already created, which `state` does not show yet.
    `details` are further fields of the JobSubmitted event.
    """
    id = job_id(state.queue.last_job + created_before + 1)
    submitted = e.JobSubmitted(new.spec, f"{state.boot}-{id}", signature=new.signature, **details)
    drafts = [Draft(id, submitted), *store_pages(id, 0, new.pages)]
    if new.pages:
        drafts.append(Draft(id, e.RequestsAdded(sum(page.count for page in new.pages))))
    job = new_job(id, submitted, "", now)
    if new.start:
        return [*drafts, enqueue(state, job, now, places_taken=created_before)]
    return [*drafts, change_status(job, Status.NEW)]


def check_start(state: State, options: Options, now: datetime) -> None:
    """Refuse options with which a new job could never start, or would have to stop at once."""
    check_predecessor(state, options)
    if isinstance(limit := options.time_limit, Until) and limit.at <= now:
        raise Invalid(f"The time limit, {limit.at.isoformat()}, has passed already. Give a later one.")


def check_predecessor(state: State, options: Options) -> None:
    """Refuse an `after` option that names no job, or makes a real job wait for a dry run."""
    if not (after := options.after):
        return
    if (predecessor := state.rows.find(JOBS, after)) is None:
        raise Invalid(f"`after` names {after}, and there is no such job. List the jobs to see their ids.")
    if predecessor.options.dry_run and not options.dry_run:
        raise Invalid(f"`after` names {after}, which is a dry run and changes nothing. Name a real job.")


def store_pages(job: str, stored: int, pages: Iterable[Page]) -> list[Draft]:
    """Return an event for each page, numbering its records on from the `stored` records that the job has."""
    drafts = []
    for page in pages:
        due = {stored + 1 + offset: at for offset, at in page.due.items()}
        drafts.append(Draft(job, e.RecordsStored(stored + 1, page.count, due), page.data))
        stored += page.count
    return drafts


def discard_staged(job: Job) -> list[Draft]:
    """Return the event that drops records which were stored but never became requests, if the job has any."""
    return [Draft(job.id, e.RecordsDiscarded(job.records.last_page_at))] if job.records.staged_from else []
