"""Running a job to its end in the calling process, for its author's tests.

The job runs on a real service with a temporary ledger. Job code runs in threads and not in worker processes, so mocks
and breakpoints reach it, and the time-out and memory limit do not apply. The clock skips every wait.
"""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from msgspec import structs

from batchwright.app.results import NO_LIMIT, Run, collect
from batchwright.app.startup import open_service
from batchwright.app.upload import Upload
from batchwright.authoring.jobs import Hooks, Job
from batchwright.engine.state import NEVER
from batchwright.protocol.files import Paths
from batchwright.protocol.formats import ReadOptions
from batchwright.protocol.messages import Setup
from batchwright.protocol.params import params_to_submit
from batchwright.protocol.records import records_of
from batchwright.runtime.clock import Clock
from batchwright.settings import Settings, merge_settings
from batchwright.sources.pages import pages_of
from batchwright.supervisor.processes import Worker
from batchwright.supervisor.threads import ThreadWorker, descendants
from batchwright.worker.code import Registry
from batchwright_events.bodies import EmailQueued
from batchwright_events.types import Email
from batchwright_projections.folds.outbox import OUTBOX

if TYPE_CHECKING:
    import sqlalchemy

__all__ = ["Run", "run"]

_ACTOR = "test"


def run(
    job: Job | type[Job],
    *,
    records: Iterable[Any] | None = None,
    file: Paths | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    columns: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    db: "str | PathLike[str] | sqlalchemy.Engine | sqlalchemy.Connection | None" = None,
    hooks: Hooks | None = None,
    settings: dict[str, Any] | None = None,
    **fields: Any,
) -> Run:
    """Run a job, and the jobs that it chains, and return the result.

    `fields` are the fields of a submission, such as `batch_size`. `settings` are settings of the service, such as
    `limits`. Given a SQLAlchemy Connection as `db`, or within a Django test, the job works in the test's transaction.
    """
    cls = job if isinstance(job, type) else type(job)
    params = {} if isinstance(job, type) else params_to_submit(job)
    submission = {"job": cls.__name__, "params": params, **fields}
    if records is not None:
        submission["requests"], records = [], records_of(records)
    upload = Upload.of(file, ReadOptions.of(sheet, encoding, header_row, columns, delimiter))
    # The service gets a thread of its own, since the caller may already be running an event loop.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as resources, ThreadPoolExecutor(1) as thread:
        merged = merge_settings(
            {"databases": _django_databases(Path(folder), resources)},
            settings or {},
            {"data_dir": f"{folder}/data"},
            {"db": _address_of(db, Path(folder), resources)} if db else {},
        )
        return thread.submit(anyio.run, _run, cls, hooks, merged, submission, records, upload).result()


def _django_databases(folder: Path, resources: ExitStack) -> dict[str, str]:
    if "django.db.backends" not in sys.modules:
        return {}
    from batchwright.databases.orm.django.lending import databases_of_test

    return resources.enter_context(databases_of_test(folder))


def _address_of(db: Any, folder: Path, resources: ExitStack) -> str:
    if not hasattr(db, "engine"):
        return str(db)
    from batchwright.databases.orm.sqlalchemy_lending import database_of_test  # SQLAlchemy is slow to import.

    return resources.enter_context(database_of_test(db, folder))


async def _run(
    cls: type[Job],
    hooks: Hooks | None,
    settings: Settings,
    submission: dict[str, Any],
    records: Iterable[Any] | None,
    file: Upload | None,
) -> Run:
    start_worker = partial(_start_worker, Registry([*descendants(Job), cls], hooks))
    async with (
        open_service(settings, runs_all_jobs=False, clock=_SkippingClock(), start_worker=start_worker) as service,
        service.intake.unpacked(file) as file,
    ):
        new = await service.intake.review(msgspec.json.encode(submission), _ACTOR, file)
        if records is not None:  # The records bypass JSON, so that they keep their types.
            new.pages = list(pages_of(records, typed=hasattr(cls, "Input")))
        ran = await collect(service, await service.intake.create(new, _ACTOR, file))
        for position in await service.store.scan(OUTBOX.name, EmailQueued.KIND, None, NO_LIMIT):
            ran.emails.append(msgspec.msgpack.decode(await service.store.payload(position) or b"", type=Email))
        return ran


class _SkippingClock(Clock):
    """A clock that jumps to the next due time whenever the service has nothing else to do."""

    def __init__(self) -> None:
        self._ahead = timedelta()

    def now(self) -> datetime:
        return super().now() + self._ahead

    def until(self, moment: datetime, *, is_idle: bool) -> AbstractContextManager[object]:
        if is_idle and moment != NEVER:
            self._ahead += max(moment - self.now(), timedelta())
        return super().until(moment, is_idle=is_idle)


async def _start_worker(registry: Registry, setup: Setup) -> Worker:
    # Job code may queue emails. No mail server is set, so they stay in the outbox.
    return await ThreadWorker.start(registry, structs.replace(setup, can_email=True))
