"""Copies of the whole ledger: a backup in one file, its restore, and the move into PostgreSQL."""

import os
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from batchwright.app.folder import Folder
from batchwright.app.ledgers import open_ledger_reader, open_shared_ledger
from batchwright.engine.commands.reports import Settle
from batchwright.engine.state import Policy, State
from batchwright.folder_reader import new_token
from batchwright.refusal import Invalid
from batchwright.runtime.clock import Clock
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.feeds import Feeds
from batchwright.settings import Settings
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Draft, Event, Head, LedgerError
from batchwright_events.sqlite import SqliteStore, open_backup, open_reader, open_writer
from batchwright_events.statuses import ENDED, Status
from batchwright_events.store import Store, copy_ledger
from batchwright_projections.folds.indexes import JOB_INDEX, index_scope
from batchwright_projections.job_ids import job_id
from batchwright_projections.replay import has_current_rows, rebuild

_PAUSE_DETAIL = "It comes from a backup, and may have run further since. Abort it, or resume it with --allow-repeats."


class _MarkRestored(Struct):
    """The command that records a restore and pauses the unfinished jobs."""

    unfinished: list[str]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        pauses = (Draft(id, e.StopRequested(Status.PAUSED, "Restored", _PAUSE_DETAIL)) for id in self.unfinished)
        return [Draft(None, e.LedgerRestored()), *pauses]


async def back_up(settings: Settings, target: Path) -> None:
    if target.exists():
        raise Invalid(f"{target} exists. Name a new file.")
    if not target.parent.is_dir():
        raise Invalid(f"There is no folder {target.parent}. Create it, or name a file in another.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".batchwright-") as scratch:
        (copy := Path(scratch, "copy")).touch(0o600)
        async with _as_sqlite(settings, Path(scratch)) as ledger:
            await ledger.copy_to(copy, as_backup=True)
        _rename_durably(copy, target)


@asynccontextmanager
async def _as_sqlite(settings: Settings, scratch: Path) -> AsyncIterator[SqliteStore]:
    """Yield the ledger as a SQLite store. A PostgreSQL ledger is first copied into the scratch folder."""
    if not settings.ledger:
        async with open_reader(Folder(settings.data_dir).existing_ledger()) as ledger:
            yield ledger
        return
    async with open_writer(scratch / "ledger.sqlite") as ledger:
        async with open_ledger_reader(settings) as source, source.snapshot():
            await copy_ledger(source, ledger, lambda position: None)
        yield ledger


async def move_to_postgres(folder: Folder, url: str, progress: Callable[[int], None]) -> Head:
    """Copy the folder's ledger into PostgreSQL, and return its head.

    The SQLite file is then renamed, since running its jobs in two places would repeat them.
    """
    async with (
        open_writer(folder.existing_ledger()) as source,
        open_shared_ledger(url, create=True) as shared,
        shared.lead(None, wait=False) as target,
    ):
        head, found = await source.head(), await target.head()
        if found.position and found != head:  # Equal heads mean that an earlier move was cut short at its last step.
            raise Invalid("That database has a ledger already, with other events. Name an empty one.")
        async with target.all_or_nothing():
            if not found.position:
                await target.clear_rows()
                await copy_ledger(source, target, progress)
        await shared.admin_token(folder.token() or new_token())
        head = await target.head()
    _rename_durably(folder.ledger, folder.ledger.with_suffix(".moved"))
    return head


async def restore(backup: Path, settings: Settings, actor: str) -> None:
    folder = Folder(settings.data_dir)
    if folder.ledger.exists():
        raise Invalid(f"{folder.path} has a ledger already. Move that folder away, or restore into another --data-dir.")
    async with open_backup(backup) as source:
        folder.create()
        with folder.scratch() as scratch:
            await source.copy_to(copy := scratch / "ledger.sqlite", as_backup=False)
            async with open_writer(copy) as store:
                await _mark_restored(store, actor, {webhook.id: webhook.on for webhook in settings.webhooks})
            _rename_durably(copy, folder.ledger)


async def _mark_restored(store: Store, actor: str, webhooks: Mapping[str, Collection[str]]) -> None:
    """Record the restore and pause the unfinished jobs, since they may have run further after the backup."""
    if not await has_current_rows(store):
        await rebuild(store)
    statuses = [status for status in Status if status not in (*ENDED, Status.PAUSED)]
    numbers = [
        n for status in statuses for n in await store.scan(JOB_INDEX.name, index_scope("status", status), None, 2**31)
    ]
    loop = CommitLoop(store, await store.head(), Policy(webhooks=webhooks), Clock(), Feeds(store), runs_all_jobs=False)
    loop.state.draining = True  # A draining loop starts no attempts.

    async def settle(event: Event) -> None:
        # A lost attempt's receipts may be long gone, so it is settled as having committed nothing, and runs again.
        if event.job and isinstance(event.body, e.AttemptLost):
            loop.offer(Settle(event.job, event.body.attempt, []), SYSTEM)

    loop.listeners.append(settle)
    ticket = loop.offer(_MarkRestored([job_id(number) for number in sorted(numbers)]), actor)
    while await loop.turn() <= loop.clock.now() or loop.has_commands:
        pass
    if ticket.error or loop.fault:
        raise ticket.error or LedgerError(loop.fault)


def _rename_durably(source: Path, target: Path) -> None:
    _fsync(source)
    source.rename(target)
    _fsync(target.parent)


def _fsync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
