"""Erasing ended jobs, or only their payloads, and cutting off the oldest part of the log."""

from datetime import datetime

from msgspec import Struct

from batchwright.engine.commands.undo import awaits_undo
from batchwright.engine.state import State
from batchwright.refusal import WrongStatus
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Head
from batchwright_events.statuses import ENDED
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.pruning import PRUNING, take_checkpoint
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES


class Prune(Struct):
    """Erase ended jobs, or only their payloads.

    With `before`, jobs that ended later or are still needed are passed over. Without it a user has named the jobs, and
    the command is refused if any of them must be kept.
    """

    jobs: list[str]
    only_payloads: bool
    before: datetime | None

    def decide(self, state: State, now: datetime) -> list[Draft]:
        chosen = [job.id for job in self._candidates(state) if not (self.only_payloads and job.records.is_erased)]
        if self.only_payloads or not chosen:
            return [Draft(id, e.PayloadsErased()) for id in chosen]
        return [_checkpoint(state, chosen, state.rows.get(PRUNING).start)]

    def _candidates(self, state: State) -> list[Job]:
        if self.before:
            jobs = filter(None, [state.rows.find(JOBS, id) for id in self.jobs])
            return [
                job for job in jobs if job.ended_at and job.ended_at <= self.before and not _reason_to_keep(state, job)
            ]
        named = [state.job(id) for id in dict.fromkeys(self.jobs)]
        for job in named:
            if why := _reason_to_keep(state, job):
                raise WrongStatus(f"{job.id} cannot be pruned: {why}.")
        return named


class CutLog(Struct):
    """Cut off the log up to and including the event `last`."""

    last: Head

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [_checkpoint(state, [], self.last)] if self.last.position > state.rows.get(PRUNING).cut else []


def _reason_to_keep(state: State, job: Job) -> str | None:
    if job.status not in ENDED:
        return f"it is {job.status}"
    if job.output.unsent_messages:
        return "it has webhooks or emails that are not sent yet"
    if awaits_undo(state.rows, job):
        return "its undo has not read its changes yet"
    schedules = [state.rows.get(SCHEDULES, name).created for name in state.rows.get(CALENDAR).next_at]
    if any(schedule.spec.options.after == job.id for schedule in schedules):
        return "a schedule's jobs come after it"
    return "another job is waiting for it" if job.id in state.queue.predecessors.values() else None


def _checkpoint(state: State, jobs: list[str], cut: Head) -> Draft:
    """Return the pruning event. Its payload is a checkpoint of the rows that a replay could no longer rebuild."""
    return Draft(None, e.LedgerPruned(jobs, cut.position, cut.hash.hex()), take_checkpoint(state.rows))
