"""The table of every status change that a job may make, with the reason for each."""

from batchwright_events import bodies as e
from batchwright_events.event import Draft, LedgerError
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import Job

NEW, SCHEDULED, HOLDING, QUEUED, PREPARING, PROCESSING, PAUSED, COMPLETED, FAILED, ABORTED = Status
_UNFINISHED = [status for status in Status if status not in ENDED]

TRANSITIONS: dict[tuple[Status, Status], str] = {
    (NEW, NEW): "it was submitted with start: false",
    (NEW, HOLDING): "it was started",
    (NEW, SCHEDULED): "it was started, and must wait",
    (SCHEDULED, SCHEDULED): "it now waits for something else",
    (SCHEDULED, HOLDING): "what it waited for has come",
    (HOLDING, SCHEDULED): "its time window closed",
    (HOLDING, QUEUED): "there is room among the active jobs, and its lock is free",
    (QUEUED, PREPARING): "no other job is preparing",
    (QUEUED, PROCESSING): "its records were fixed earlier",
    (PREPARING, PROCESSING): "its records are fixed",
    (PROCESSING, COMPLETED): "every request has an outcome, and finish has run",
    **{
        (active, SCHEDULED): "it must wait for something other than a slot"
        for active in (QUEUED, PREPARING, PROCESSING)
    },
    **{(status, FAILED): "a step raised, or a threshold or limit was crossed" for status in (PREPARING, PROCESSING)},
    (SCHEDULED, FAILED): "it failed while an attempt was waiting to be settled",
    **{(status, PAUSED): "it was paused" for status in _UNFINISHED if status is not PAUSED},
    **{(status, ABORTED): "it was aborted, or its time was up" for status in _UNFINISHED},
    **{(status, HOLDING): "it was resumed or retried" for status in (PAUSED, *ENDED)},
    **{(status, SCHEDULED): "it was resumed or retried, and must wait" for status in (PAUSED, *ENDED)},
}


def change_status(job: Job, status: Status, wait: Wait | None = None) -> Draft:
    """Return the event that moves the job to `status`. A change that TRANSITIONS lacks raises LedgerError."""
    if (job.status, status) not in TRANSITIONS:
        raise LedgerError(f"{job.id} cannot go from {job.status} to {status}.")
    return Draft(job.id, e.StatusChanged(job.status, status, wait, outcome_of(job, status), job.outcome))


def outcome_of(job: Job, status: Status) -> Outcome | None:
    """Return the outcome that the job would have in `status`, or None if that status is not an end."""
    if status is COMPLETED:
        return Outcome.ERRORS if job.counts.failed else Outcome.SUCCESS
    return Outcome.INCOMPLETE if status in ENDED else None


def fail(job: Job, reason: str, detail: str) -> list[Draft]:
    """Return the event that asks the job to stop as Failed, unless it is already stopping.

    A pause or an abort that was acknowledged must hold. The work that failed is tried again if the job is resumed.
    """
    return [] if job.stop.requested else [Draft(job.id, e.StopRequested(FAILED, reason, detail))]
