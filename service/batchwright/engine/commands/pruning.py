"""Erasing ended jobs, or only their payloads, and cutting off the oldest part of the log."""

from datetime import datetime

from msgspec import Struct

from batchwright.engine.state import State
from batchwright.refusal import WrongStatus
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Head
from batchwright_events.statuses import ENDED
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.pruning import PRUNING, take_checkpoint
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES


class Prune(Struct):
    jobs: list[str]
    only_payloads: bool
    before: datetime | None  # without it the jobs were named, and one that must stay is a refusal

    def decide(self, state: State, now: datetime) -> list[Draft]:
        chosen = [job.id for job in self._candidates(state) if not (self.only_payloads and job.records.is_erased)]
        if self.only_payloads or not chosen:
            return [Draft(id, e.PayloadsErased()) for id in chosen]
        return [_checkpoint(state, chosen, state.rows.get(PRUNING).start)]

    def _candidates(self, state: State) -> list[Job]:
        if self.before:
            jobs = filter(None, [state.rows.find(JOBS, id) for id in self.jobs])
            return [
                job for job in jobs if job.ended_at and job.ended_at <= self.before and not _why_it_stays(state, job)
            ]
        named = [state.job(id) for id in dict.fromkeys(self.jobs)]
        for job in named:
            if why := _why_it_stays(state, job):
                raise WrongStatus(f"{job.id} cannot be pruned: {why}.")
        return named


class CutLog(Struct):
    last: Head

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [_checkpoint(state, [], self.last)] if self.last.position > state.rows.get(PRUNING).cut else []


def _why_it_stays(state: State, job: Job) -> str | None:
    if job.status not in ENDED:
        return f"it is {job.status}"
    if job.output.unsent_messages:
        return "it has emails that are not sent yet"
    schedules = [state.rows.get(SCHEDULES, name).created for name in state.rows.get(CALENDAR).next_at]
    if any(schedule.spec.options.after == job.id for schedule in schedules):
        return "a schedule's jobs come after it"
    return "another job is waiting for it" if job.id in state.queue.predecessors.values() else None


def _checkpoint(state: State, jobs: list[str], cut: Head) -> Draft:
    return Draft(None, e.LedgerPruned(jobs, cut.position, cut.hash.hex()), take_checkpoint(state.rows))
