"""Folding the log again, to show a moment in the past or to rebuild the stored rows. No job code runs."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import datetime
from functools import cache
from hashlib import sha256

import msgspec

from batchwright_events import bodies as e
from batchwright_events.event import Entry, LedgerError
from batchwright_events.export import Damaged
from batchwright_events.sqlite import open_scratch
from batchwright_events.store import Commit, Erasure, Store, walk, walk_rows
from batchwright_projections.folds.jobs import fold_job
from batchwright_projections.folds.order import FOLDS, JOB_FOLDS, REVISION, Fold, fold
from batchwright_projections.folds.pruning import PRUNING, LastPruning, restore_checkpoint
from batchwright_projections.folds.work import fold_work
from batchwright_projections.lookup import Missing, Pruned
from batchwright_projections.rows import TABLES, Rows
from batchwright_projections.views.reader import Reader

AsOf = int | datetime  # A moment in the past is given as a position or as a time.
Progress = Callable[[int], None]  # The callback is given the position that has been reached.

# This row says which version of the folds made the other rows. A rebuild writes it last.
VERSION_ROW = ("shape", "", 0)


class Replay:
    """A fold of the events in `source` into new rows, which go to `target`, or stay in memory if that is None.

    `checkpoint` is the position of the last pruning. Up to there only the jobs' own rows are folded, and the shared
    rows are then restored from the checkpoint.
    """

    def __init__(self, source: Store, target: Store | None, checkpoint: int = 0, folds: Sequence[Fold] = FOLDS) -> None:
        self._source, self._target, self._checkpoint, self._folds = source, target, checkpoint, folds
        self.rows = Rows(target)
        self.last_event_at: datetime | None = None

    async def apply(self, entry: Entry) -> list[Erasure]:
        """Fold one entry into the rows, and return the payload erasures that it causes."""
        if entry.data is None:
            return []
        try:
            event = entry.event()
            await fold(self.rows, event, JOB_FOLDS if entry.position <= self._checkpoint else self._folds)
            if entry.position == self._checkpoint:
                restore_checkpoint(self.rows, await self._source.payload(entry.position) or b"")
        except (LedgerError, LookupError, ValueError) as error:
            raise Damaged(
                f"The event at position {entry.position} does not follow from those before it: {error!r}."
            ) from None
        self.last_event_at = event.at
        erasures, self.rows.pending.erasures = self.rows.pending.erasures, []
        return erasures

    async def save(self) -> None:
        """Write the changed rows to the target store, if there is one."""
        changes = self.rows.flush()
        if self._target:
            await self._target.commit(Commit(dropped=changes.dropped, rows=changes.rows))
            self.rows.forget_unused()

    async def run(self, job: str | None = None, until: AsOf | None = None, progress: Progress | None = None) -> int:
        """Fold the log, or one job's events, up to `until`. Return the last position folded, or 0 if none was."""
        position = 0
        async for entries in walk(self._source, 0, job):
            for entry in entries:
                if until is not None and _is_later(entry, until):
                    return position
                await self.apply(entry)
                position = entry.position
            if self._target:
                await self.save()
            if progress:
                progress(position)
        return position


def _is_later(entry: Entry, until: AsOf) -> bool:
    return entry.position > until if isinstance(until, int) else datetime.fromisoformat(entry.at) > until


@asynccontextmanager
async def job_as_of(store: Store, id: str, until: AsOf, *, with_requests: bool) -> AsyncIterator[Reader]:
    """Yield a reader that shows one job as it was at `until`. Only that job's events are replayed."""
    created = await Reader(store).job(id)
    async with open_scratch() if with_requests else nullcontext() as scratch:
        replay = Replay(store, scratch, folds=JOB_FOLDS if with_requests else (fold_job, fold_work))
        if not await replay.run(id, until):
            raise Missing(
                f"{id} did not exist yet at {until}. It was submitted at position {created.first_position}, "
                f"{created.created_at.isoformat()}."
            )
        await replay.save()
        yield Reader(store, replay.rows)


@asynccontextmanager
async def ledger_as_of(store: Store, until: AsOf) -> AsyncIterator[tuple[Reader, datetime | None]]:
    """Yield a reader that shows the whole ledger as it was at `until`, and the time of the last event by then."""
    checkpoint = (await Reader(store).row(PRUNING)).position
    if any(_is_later(entry, until) for entry in await store.entries_at([checkpoint])):
        raise Pruned(
            f"The ledger was pruned at position {checkpoint}, and its statistics can be replayed from there on."
        )
    async with open_scratch() as scratch:
        replay = Replay(store, scratch, checkpoint)
        await replay.run(until=until)
        await replay.save()
        yield Reader(store, replay.rows), replay.last_event_at


async def last_pruning(store: Store) -> LastPruning:
    """Find the last pruning in the log itself, for callers that cannot trust the stored rows."""
    if (entry := await store.latest(e.LedgerPruned.TYPE)) is None:
        return LastPruning()
    try:
        body = msgspec.json.decode(entry.data or b"", type=e.LedgerPruned)
        return LastPruning(entry.position, body.cut, bytes.fromhex(body.cut_hash).hex())
    except ValueError:
        raise Damaged(f"The event at position {entry.position} cannot be read.") from None


async def rebuild(store: Store, progress: Progress | None = None) -> None:
    """Replace the stored rows with those from a replay of the log.

    The old rows stay until all the new ones are made. If the rebuild is interrupted after that, `VERSION_ROW` is
    missing, so the next start rebuilds again.
    """
    async with open_scratch() as scratch:
        await Replay(store, scratch, (await last_pruning(store)).position).run(progress=progress)
        await store.clear_rows()
        async for rows in walk_rows(scratch):
            await store.commit(Commit(rows=dict(rows)))
    await store.commit(Commit(rows={VERSION_ROW: _rows_version()}))


async def has_current_rows(store: Store) -> bool:
    """Return whether the stored rows are complete, and were made by this version of the folds."""
    return (await store.rows(*VERSION_ROW[:2], [0])).get(0) == _rows_version()


@cache
def _rows_version() -> bytes:
    """Return a hash of the folds' revision and of every table's row type."""
    tables = {name: msgspec.inspect.type_info(table.row_type) for name, table in sorted(TABLES.items())}
    return sha256(repr([REVISION, tables]).encode()).digest()
