"""A backup is a ledger in one file, whose unfinished jobs wait for a person. Restoring it is copying it back."""

import os
import tempfile
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from batchwright.engine.clock import Clock
from batchwright.engine.engine import Engine
from batchwright.engine.feeds import Feeds
from batchwright.engine.state import Policy, State
from batchwright.folder import Folder
from batchwright.refusal import Invalid
from batchwright.tasks import task_group
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Head
from batchwright_events.sqlite import open_reader, open_writer
from batchwright_events.statuses import ENDED, Status
from batchwright_events.store import Store
from batchwright_projections.jobs import job_id
from batchwright_projections.listings import LISTED, listing
from batchwright_projections.replay import has_current_rows, rebuild

_WHY = "It comes from a backup, and may have run further since. Abort it, or resume it with --allow-repeats."


class _MarkAsCopy(Struct):
    unfinished: list[str]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        jobs = [job for job in map(state.job, self.unfinished) if not job.stop or job.stop.status is not Status.ABORTED]
        return [
            Draft(None, e.LedgerCopied()),
            *(Draft(job.id, e.StopRequested(Status.PAUSED, "Restored", _WHY)) for job in jobs),
        ]


async def back_up(folder: Folder, target: Path, actor: str) -> Head:
    """Returns the head of the ledger as it was copied."""
    if target.exists() or not target.parent.is_dir():
        raise Invalid(
            f"{target} exists. Name a new file." if target.exists() else f"There is no folder {target.parent}."
        )
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".batchwright-") as scratch:
        (copy := Path(scratch, "ledger.sqlite")).touch(0o600)
        async with open_reader(folder.existing_ledger()) as ledger:
            await ledger.copy_to(copy)
        async with open_writer(copy) as store:
            head = await store.head()
            await _mark(store, actor)
        _put_in_place(copy, target)
    return head


async def restore(backup: Path, folder: Folder) -> None:
    if folder.ledger.exists():
        raise Invalid(f"{folder.path} has a ledger already. Move that folder away, or restore into another --data-dir.")
    async with open_reader(backup) as store:
        if await store.latest(e.LedgerCopied.TYPE) is None:
            raise Invalid(f"{backup} was not made by `batchwright backup`.")
        folder.create()
        with folder.scratch() as scratch:
            await store.copy_to(scratch / "ledger.sqlite")
            _put_in_place(scratch / "ledger.sqlite", folder.ledger)


async def _mark(store: Store, actor: str) -> None:
    if not await has_current_rows(store):
        await rebuild(store)
    statuses = [status for status in Status if status not in (*ENDED, Status.PAUSED)]
    numbers = [n for status in statuses for n in await store.scan(LISTED.name, listing("status", status), None, 2**31)]
    engine = Engine(store, await store.head(), Policy(), Clock(), Feeds(store), attend_all=False)
    engine.state.draining = True  # it starts nothing
    async with task_group() as tasks:
        tasks.start_soon(engine.run)
        await engine.execute(_MarkAsCopy([job_id(number) for number in sorted(numbers)]), actor)
        engine.close()


def _put_in_place(source: Path, target: Path) -> None:
    _sync(source)
    source.rename(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
