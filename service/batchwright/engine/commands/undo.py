"""Commands that undo a job, and that erase its recorded changes."""

from datetime import datetime

from msgspec import Struct

from batchwright.engine.commands.submissions import Submit
from batchwright.engine.state import State
from batchwright.protocol.submission import NewJob
from batchwright.refusal import WrongStatus
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.rows import Rows

_LISTED = 20


class Undo(Struct):
    """Create the job that takes another's changes back. `children` are the jobs that the other has chained."""

    job: str
    new: NewJob
    actor: str
    children: list[str]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = check_undoable(state.rows, state.job(self.job))
        drafts = Submit(self.new, self.actor).decide(state, now)
        submitted = drafts[0].body
        assert isinstance(submitted, e.JobSubmitted)
        submitted.warnings = _not_taken_back(job, self.children)
        if self.new.spec.options.dry_run:
            return drafts
        return [*drafts, Draft(job.id, e.UndoSubmitted(drafts[0].job or ""))]


class EraseChanges(Struct):
    """Erase the changes that are at these positions, unless the job has gone on since it was at `seen_at`."""

    job: str
    seen_at: int
    positions: list[int]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.rows.find(JOBS, self.job)
        if job is None or job.position != self.seen_at or job.output.unsent_messages or awaits_undo(state.rows, job):
            return []
        # An undo's records and messages are copies of changes too.
        return [Draft(job.id, e.PayloadsErased() if job.spec.undoes else e.ChangesErased(self.positions))]


def check_undoable(rows: Rows, job: Job) -> Job:
    """Return the job if it can be undone, and otherwise refuse with the reason."""
    if job.options.dry_run:
        raise WrongStatus(f"{job.id} is a dry run, and changed nothing.", "not_undoable")
    if not job.options.undoable:
        raise WrongStatus(
            f"{job.id} is not undoable: it ran without that option, so its changes were not kept.", "not_undoable"
        )
    if job.status not in ENDED:
        state = "Paused, and so still active" if job.status is Status.PAUSED else f"still active ({job.status})"
        raise WrongStatus(f"{job.id} is {state}. Let it end or abort it, then undo it.")
    if undo := job.changes.undone_by:
        raise WrongStatus(f"{job.id} is already undone by {undo}.{_advice(rows.find(JOBS, undo))}", "already_undone")
    if job.changes.are_erased:
        raise WrongStatus(f"The changes of {job.id} have been erased, so it cannot be undone.", "pruned")
    return job


def awaits_undo(rows: Rows, job: Job) -> bool:
    """Tell whether an undo has yet to read the job's changes."""
    undo = rows.find(JOBS, job.changes.undone_by) if job.changes.undone_by else None
    return undo is not None and not undo.records.is_prepared and undo.status not in ENDED


def _advice(undo: Job | None) -> str:
    if undo is None or undo.outcome is Outcome.SUCCESS:
        return f" To make its changes again, undo {undo.id}." if undo else ""
    if undo.outcome is Outcome.ERRORS:
        return f" For the rows that it left: batchwright retry {undo.id} --overwrite."
    return f" To go on with that: batchwright resume {undo.id}." if undo.status in (*ENDED, Status.PAUSED) else ""


def _not_taken_back(job: Job, children: list[str]) -> list[str]:
    usage, output = job.output.usage, job.output
    more = f" and {len(children) - _LISTED:,} more" if len(children) > _LISTED else ""
    effects = {
        "any callouts that it made": job.code.callouts,
        "its writes to Salesforce": usage.get("salesforce_calls"),
        f"its emails ({output.queued_messages:,})": output.queued_messages,
        f"the jobs that it chained ({', '.join(children[:_LISTED])}{more})": children,
        f"what its triggers wrote to {', '.join(job.changes.by_triggers)}": job.changes.by_triggers,
    }
    return [f"Undoing {job.id} does not take back {effect}." for effect, happened in effects.items() if happened]
