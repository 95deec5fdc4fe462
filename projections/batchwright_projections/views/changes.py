"""The rows that a job changed, or that a dry run would have, and one row's changes by every job."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple

import msgspec

from batchwright_events import bodies as e
from batchwright_events.changes import ChangedRows, decode_change_set, split_payload
from batchwright_events.event import Event
from batchwright_events.shown import shown_change, shown_value
from batchwright_events.store import Store, walk
from batchwright_events.types import Change
from batchwright_projections.folds.indexes import JOB_INDEX, KEEPS_CHANGES
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.job_ids import job_id
from batchwright_projections.rows import Rows
from batchwright_projections.views.types import Listing

# A cursor is an event's position times this, plus the number of that event's changes which have been passed.
_CURSOR_STEP = 10_000_000
_AT_ONCE = 1_000


class RowChange(Change):
    """A change to a row, and the job that made it."""

    job: str
    at: datetime
    created_by: str
    fingerprint: str


class ChangeFilter(NamedTuple):
    table: str | None = None
    key: str | None = None  # The parts of a composite key have commas between them.

    def takes_table(self, name: str) -> bool:
        return self.table is None or self.table.lower() in (name.lower(), f"public.{name}".lower())


class FoundChange(NamedTuple):
    cursor: int  # A listing goes on after this change from here.
    event: Event
    at_us: int
    change: Change


async def changes_of(store: Store, job: str, wanted: ChangeFilter, after: int, limit: int) -> Listing[Change]:
    items: list[FoundChange] = []
    async with aclosing(select_changes(store, job, wanted, after)) as batches:
        async for batch in batches:
            items += batch
            if len(items) > limit:
                return Listing([each.change for each in items[:limit]], str(items[limit - 1].cursor))
    return Listing([each.change for each in items])


async def select_changes(
    store: Store, job: str, wanted: ChangeFilter, after: int = 0
) -> AsyncGenerator[list[FoundChange]]:
    """Yield, in batches and in the ledger's order, a job's changes that pass the filter."""
    async for entries in walk(store, max(after // _CURSOR_STEP - 1, 0), job):
        for entry in entries:
            if entry.type not in (e.DryRunRecorded.TYPE, e.ChangesRecorded.TYPE) or entry.data is None:
                continue
            event = entry.event()
            if isinstance(event.body, e.ChangesRecorded) and not any(map(wanted.takes_table, event.body.tables)):
                continue
            if (payload := await store.payload(entry.position)) is None:
                continue
            first, batch = entry.position * _CURSOR_STEP + 1, []
            read = _recorded_changes if isinstance(event.body, e.ChangesRecorded) else _dry_run_changes
            for offset, at_us, change in read(payload, wanted, after - first + 1):
                batch.append(FoundChange(first + offset, event, at_us, change))
                if len(batch) == _AT_ONCE:
                    yield batch
                    batch = []
            yield batch


async def row_history(store: Store, wanted: ChangeFilter) -> list[RowChange]:
    """Return the changes that any job has made to one row, the oldest first."""
    history: list[tuple[int, RowChange]] = []
    async for job in jobs_that_keep_changes(store):
        if not job.options.dry_run and any(map(wanted.takes_table, job.changes.written)):
            async for batch in select_changes(store, job.id, wanted):
                for _, event, at_us, change in batch:
                    assert isinstance(event.body, e.ChangesRecorded)
                    by = job.id, event.at, job.created_by, event.body.fingerprint
                    history.append((at_us, RowChange(*msgspec.structs.astuple(change), *by)))  # type: ignore[call-arg]
    return [change for _, change in sorted(history, key=lambda pair: pair[0])]


async def jobs_that_keep_changes(store: Store) -> AsyncGenerator[Job]:
    after, rows = None, Rows(store)
    while numbers := list(await store.scan(JOB_INDEX.name, KEEPS_CHANGES, after, _AT_ONCE)):
        for after in numbers:
            if job := await rows.resolve(rows.find, JOBS, job_id(after)):
                yield job
            rows.forget_unused()


def _dry_run_changes(payload: bytes, wanted: ChangeFilter, skip: int) -> Iterator[tuple[int, int, Change]]:
    for offset, change in enumerate(msgspec.msgpack.decode(payload, type=list[Change])):
        has_key = wanted.key in (None, ",".join(map(str, change.key.values())))
        if offset >= skip and has_key and wanted.takes_table(change.table):
            yield offset, 0, change


def _recorded_changes(payload: bytes, wanted: ChangeFilter, skip: int) -> Iterator[tuple[int, int, Change]]:
    offset = 0
    for change_set in map(decode_change_set, split_payload(payload)):
        for group in change_set.groups:
            for row in _matching_rows(group, wanted.key) if wanted.takes_table(group.table) else ():
                if offset + row >= skip:
                    yield offset + row, change_set.at_us, shown_change(group, *group.row(row))
            offset += group.count


def _matching_rows(group: ChangedRows, key: str | None) -> Sequence[int]:
    """Return the indexes of the rows that had the key before the change, or have it after."""
    if key is None:
        return range(group.count)
    rows: set[int] = set()
    for side in filter(None, (group.before, group.after)):
        parts = [
            list(map(str, [shown_value(v, kind) for v in column] if kind or type(column[0]) is bytes else column))
            for column, kind in zip(side[: group.key_size], group.kinds, strict=False)
        ]
        texts = parts[0] if len(parts) == 1 else list(map(",".join, zip(*parts, strict=True)))
        rows.update([row for row, text in enumerate(texts) if text == key] if key in texts else ())
    return sorted(rows)
