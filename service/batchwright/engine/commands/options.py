"""The command that changes a job's options."""

from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from batchwright.engine.creation import check_predecessor
from batchwright.engine.lifecycle import change_status
from batchwright.engine.state import State
from batchwright.engine.waiting import FLEX_QUEUE_FULL, reason_to_wait
from batchwright.protocol.submission import check_rate_limit, checked_options
from batchwright.refusal import Invalid
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.options import Options, declared_options
from batchwright_events.statuses import ACTIVE, ENDED, Status
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.threads import THREADS

CHANGEABLE_OPTIONS = {option.name for option in declared_options() if option.is_changeable}


class ChangeOptions(Struct):
    """Change any option of a job that has not begun, or the changeable ones of a job that has."""

    job: str
    changes: dict[str, Any]
    is_rerun: bool = False  # `batchwright run` gives a job that it continues all the options of its command line.

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.job(self.job)
        options = changed_options(state, job, self.changes)
        changed = {name for name in self.changes if getattr(options, name) != getattr(job.options, name)}
        has_begun = job.started_at or job.status in (*ACTIVE, *ENDED)
        if (has_begun or job.spec.undoes) and bool(options.undoable) != bool(job.options.undoable):
            raise Invalid(
                f"{job.id} began {'with' if job.options.undoable else 'without'} undoable, which cannot change. "
                "Submit a new job instead."
            )
        if has_begun and not self.is_rerun and (fixed := sorted(changed - CHANGEABLE_OPTIONS)):
            why = "has begun" if job.started_at else f"is {job.status}"
            raise Invalid(f"{job.id} {why}, so {fixed[0]} can no longer be changed. Clone it to run it afresh.")
        if "dry_run" in changed and (
            job.spec.undoes or (options.dry_run and job.id in state.queue.predecessors.values())
        ):
            why = "it is an undo" if job.spec.undoes else "another job comes after it"
            raise Invalid(f"dry_run cannot be changed for {job.id}, since {why}.")
        if not has_begun and changed & {"after", "dry_run"}:
            check_predecessor(state, options)
            _check_no_circle(state, job, options.after)
        check_rate_limit(options, state.policy.rate_limits)
        return [] if options == job.options else change_options(state, job, options, now)


def changed_options(state: State, job: Job, changes: dict[str, Any]) -> Options:
    spec, options = job.spec, job.options
    options = options if changes.get("dry_run", True) else structs.replace(options, sample=None)
    return checked_options(
        structs.replace(options, **changes), spec.job, spec.kind, spec.stateful, state.policy.timezone
    )


def change_options(state: State, job: Job, options: Options, now: datetime) -> list[Draft]:
    """Return the events that give a job these options, and what follows for its threads and for its wait."""
    drafts = [Draft(job.id, e.OptionsChanged(options)), *_split_threads(state, job, options)]
    if job.status in (Status.SCHEDULED, Status.HOLDING) and not job.started_at and not job.stop.requested:
        wait = reason_to_wait(state, structs.replace(job, spec=structs.replace(job.spec, options=options)), now)
        if job.status is Status.HOLDING and wait == FLEX_QUEUE_FULL:  # It has a place there already.
            wait = None
        if wait != job.wait:
            drafts.append(change_status(job, Status.SCHEDULED if wait else Status.HOLDING, wait))
    return drafts


def _check_no_circle(state: State, job: Job, after: str | None) -> None:
    """Refuse an `after` that leads back to the job. Aborted jobs count too, since they wait again if resumed."""
    seen, earlier = set(), after
    while earlier and earlier not in seen:
        seen.add(earlier)
        found = state.rows.find(JOBS, earlier)
        earlier = found.options.after if found and not found.started_at else None
    if job.id in seen:
        raise Invalid(f"{job.id} cannot come after {after}, since it would then be waiting for itself.")


def _split_threads(state: State, job: Job, options: Options) -> list[Draft]:
    """Start the threads that a raised `threads` option adds, by splitting the untried ranges of the open ones."""
    if options.threads <= job.options.threads or job.threads.assigned < job.records.requests:
        return []
    threads = state.rows.many(THREADS, job.id, job.threads.open)
    untried = {id: thread.last - thread.cursor + 1 for id, thread in threads.items()}
    shares = dict.fromkeys(threads, 1)
    for _ in range(options.threads - len(threads) if threads else 0):
        widest = max(shares, key=lambda id: untried[id] / (shares[id] + 1))
        if untried[widest] > shares[widest]:
            shares[widest] += 1
    drafts: list[Draft] = []
    for id, thread in threads.items():
        edges = [thread.cursor + untried[id] * share // shares[id] for share in range(1, shares[id] + 1)]
        split_from = id
        for first in edges[:-1]:
            number = job.threads.started + len(drafts) + 1
            drafts.append(Draft(job.id, e.ThreadStarted(number, first, thread.last, split_from)))
            split_from = number
    return drafts
