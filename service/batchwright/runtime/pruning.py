"""Finding the jobs and events that are old enough to prune, and sending the commands that prune them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from datetime import datetime

from batchwright.engine.commands.pruning import CutLog, Prune
from batchwright.engine.commands.schedules import CarryRecordsForward
from batchwright.engine.commands.undo import EraseChanges
from batchwright.engine.state import Command
from batchwright_events import bodies as e
from batchwright_events.event import Event, Head
from batchwright_events.store import Store, walk
from batchwright_projections.folds.indexes import ALL_JOBS, JOB_INDEX
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.job_ids import job_id
from batchwright_projections.rows import Rows
from batchwright_projections.views.changes import jobs_that_keep_changes
from batchwright_projections.views.types import PruneResult

_JOBS_AT_ONCE = 200
_REQUESTS_AT_ONCE = 1_000_000
_WRITTEN_BY_A_CUT = (e.LedgerPruned.TYPE, e.ScheduleRecordsStored.TYPE)

Execute = Callable[[Command], Awaitable[list[Event]]]


async def prune_named(execute: Execute, jobs: list[str], *, only_payloads: bool) -> PruneResult:
    return PruneResult(_count_pruned_jobs(await execute(Prune(jobs, only_payloads, None))))


async def prune_older(execute: Execute, store: Store, before: datetime, *, only_payloads: bool) -> PruneResult:
    """Prune the jobs that ended by `before`, and then cut off the start of the log unless `only_payloads` is set.

    The work is split into small commands, so that running jobs make progress in between.
    """
    pruned, head = PruneResult(), await store.head()
    async for ids in _ended_before(store, before):
        pruned.jobs += _count_pruned_jobs(await execute(Prune(ids, only_payloads, before)))
    last = None if only_payloads else await _find_cut(store, before, head.position)
    while last and await execute(CarryRecordsForward(last.position)):
        pass
    if last and await execute(CutLog(last)):
        pruned.cut = last.position
    return pruned


async def erase_changes(execute: Execute, store: Store, before: datetime) -> None:
    """Erase the recorded changes of the jobs that ended by `before`."""
    async with aclosing(jobs_that_keep_changes(store)) as jobs:
        async for job in jobs:
            if job.created_at > before:  # Jobs come in order of creation, so the rest are newer too.
                return
            if job.ended_at and job.ended_at <= before:
                entries = (entry async for page in walk(store, 0, job.id) for entry in page)
                positions = [entry.position async for entry in entries if entry.type == e.ChangesRecorded.TYPE]
                await execute(EraseChanges(job.id, job.position, positions))


def _count_pruned_jobs(events: list[Event]) -> int:
    return sum(len(event.body.jobs) if isinstance(event.body, e.LedgerPruned) else 1 for event in events)


async def _ended_before(store: Store, before: datetime) -> AsyncIterator[list[str]]:
    """Yield the ids of the jobs that ended by `before`, in batches that are small enough for one command."""
    after, rows = None, Rows(store)
    while numbers := list(await store.scan(JOB_INDEX.name, ALL_JOBS, after, _JOBS_AT_ONCE)):
        ids: list[str] = []
        requests, after = 0, numbers[-1]
        for number in numbers:
            job = await rows.resolve(rows.find, JOBS, job_id(number))
            if job and job.created_at > before:  # Jobs come in order of creation, so the rest are newer too.
                yield ids
                return
            if job and job.ended_at and job.ended_at <= before:
                ids.append(job.id)
                if (requests := requests + job.records.requests) > _REQUESTS_AT_ONCE:
                    after = number
                    break
        yield ids
        rows.forget_unused()


async def _find_cut(store: Store, before: datetime, limit: int) -> Head | None:
    """Return the last event that can be cut off the start of the log, or None if there is nothing worth cutting.

    Only erased events can go, and events up to `before` that belong to no job. The cut goes no further than `limit`.
    """
    last, is_worth_it = None, False
    async for entries in walk(store):
        for entry in entries:
            is_old = entry.job is None and datetime.fromisoformat(entry.at) <= before
            if entry.position > limit or not (entry.data is None or is_old):
                return last if is_worth_it else None
            last = Head(entry.position, entry.hash)
            # A cut writes events of its own, so cutting off nothing but those gains nothing.
            is_worth_it = is_worth_it or entry.type not in _WRITTEN_BY_A_CUT
    return last if is_worth_it else None
