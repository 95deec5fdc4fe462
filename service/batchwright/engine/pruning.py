"""Erasing ended jobs, or only their payloads, and cutting off the oldest part of the log."""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime

from msgspec import Struct

from batchwright.engine.state import Command, State
from batchwright.refusal import WrongStatus
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Event, Head
from batchwright_events.statuses import ENDED
from batchwright_events.store import Store, walk
from batchwright_projections.indexes import ALL_JOBS, JOB_INDEX
from batchwright_projections.jobs import JOBS, Job, job_id
from batchwright_projections.pruning import PRUNING, take_checkpoint
from batchwright_projections.rows import Rows
from batchwright_projections.schedules import CALENDAR, SCHEDULES
from batchwright_projections.views import PruneResult

_JOBS_AT_ONCE = 200
_REQUESTS_AT_ONCE = 1_000_000


class Prune(Struct):
    jobs: list[str]
    only_payloads: bool
    before: datetime | None  # without it the jobs were named, and one that must stay is a refusal

    def decide(self, state: State, now: datetime) -> list[Draft]:
        chosen = [job.id for job in self._candidates(state) if not (self.only_payloads and job.erased)]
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


class Cut(Struct):
    last: Head

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [_checkpoint(state, [], self.last)] if self.last.position > state.rows.get(PRUNING).cut else []


def _why_it_stays(state: State, job: Job) -> str | None:
    if job.status not in ENDED:
        return f"it is {job.status}"
    if job.unsent:
        return "it has emails that are not sent yet"
    schedules = [state.rows.get(SCHEDULES, name).created for name in state.rows.get(CALENDAR).next_at]
    if any(schedule.spec.options.after == job.id for schedule in schedules):
        return "a schedule's jobs come after it"
    return "another job is waiting for it" if job.id in state.queue.predecessors.values() else None


def _checkpoint(state: State, jobs: list[str], cut: Head) -> Draft:
    return Draft(None, e.LedgerPruned(jobs, cut.position, cut.hash.hex()), take_checkpoint(state.rows))


Execute = Callable[[Command], Awaitable[list[Event]]]


async def prune_named(execute: Execute, jobs: list[str], *, only_payloads: bool) -> PruneResult:
    return PruneResult(_count(await execute(Prune(jobs, only_payloads, None))))


async def prune_older(execute: Execute, store: Store, before: datetime, *, only_payloads: bool) -> PruneResult:
    """In small commands, so that running jobs get their turns in between."""
    pruned, head = PruneResult(), await store.head()
    async for ids in _ended_before(store, before):
        pruned.jobs += _count(await execute(Prune(ids, only_payloads, before)))
    last = None if only_payloads else await _last_dispensable(store, before, head.position)
    if last and await execute(Cut(last)):
        pruned.cut = last.position
    return pruned


def _count(events: list[Event]) -> int:
    return sum(len(event.body.jobs) if isinstance(event.body, e.LedgerPruned) else 1 for event in events)


async def _ended_before(store: Store, before: datetime) -> AsyncIterator[list[str]]:
    after, rows = None, Rows(store)
    while numbers := list(await store.scan(JOB_INDEX.name, ALL_JOBS, after, _JOBS_AT_ONCE)):
        ids: list[str] = []
        requests, after = 0, numbers[-1]
        for number in numbers:
            job = await rows.resolve(rows.find, JOBS, job_id(number))
            if job and job.created_at > before:  # and so are all that follow
                yield ids
                return
            if job and job.ended_at and job.ended_at <= before:
                ids.append(job.id)
                if (requests := requests + job.requests) > _REQUESTS_AT_ONCE:
                    after = number
                    break
        yield ids
        rows.forget_unused()


async def _last_dispensable(store: Store, before: datetime, limit: int) -> Head | None:
    """The end of the log's oldest stretch that has only erased events, and old ones that belong to no job."""
    last, is_worth_it = None, False
    async for entries in walk(store):
        for entry in entries:
            is_old = entry.job is None and datetime.fromisoformat(entry.at) <= before
            if entry.position > limit or not (entry.data is None or is_old):
                return last if is_worth_it else None
            last, is_worth_it = Head(entry.position, entry.hash), is_worth_it or entry.type != e.LedgerPruned.TYPE
    return last if is_worth_it else None
