"""Running a job to its end in the calling process, for its author's tests.

The job runs on a real service with a temporary ledger. Job code runs in threads and not in worker processes, so mocks
and breakpoints reach it, and the time-out and memory limit do not apply. The clock skips every wait.
"""

import socket
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from datetime import datetime, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio.abc import UNIXSocketStream
from msgspec import Struct, structs

from batchwright.app.intake import Upload
from batchwright.app.service import Service
from batchwright.app.startup import open_service
from batchwright.authoring.jobs import Hooks, Job
from batchwright.engine.state import NEVER
from batchwright.protocol.formats import format_of_file
from batchwright.protocol.messages import Setup
from batchwright.refusal import Unavailable
from batchwright.runtime.clock import Clock
from batchwright.settings import Settings, merge_settings
from batchwright.sources.pages import pages_of
from batchwright.supervisor.processes import Worker
from batchwright.worker.code import Registry
from batchwright.worker.job_fields import params_to_submit
from batchwright.worker.link import Link
from batchwright.worker.runtime import WorkerRuntime
from batchwright_events.bodies import EmailQueued
from batchwright_events.statuses import ENDED, Status
from batchwright_events.types import Change, Email
from batchwright_projections.folds.outbox import OUTBOX
from batchwright_projections.views.dry_run import changes_of
from batchwright_projections.views.requests import RequestFilter
from batchwright_projections.views.types import ErrorView, JobView, RequestView, ThreadView

_NO_LIMIT = 2**31
_ACTOR = "test"


class Run(Struct):
    """The result of `run`: the views of a job that has ended or paused."""

    job: JobView
    requests: list[RequestView]
    threads: list[ThreadView]
    errors: list[ErrorView]
    children: list["Run"]  # Children are the jobs that this job submitted or enqueued.
    changes: list[Change]  # Only a dry run records its changes.
    emails: list[Email] = []  # The emails of the job and its children are collected here, and none is sent.

    @property
    def result(self) -> Any:
        return self.job.result


def run(
    job: Job | type[Job],
    *,
    records: Iterable[Any] | None = None,
    file: str | PathLike[str] | None = None,
    db: str | PathLike[str] | None = None,
    hooks: Hooks | None = None,
    settings: dict[str, Any] | None = None,
    **fields: Any,
) -> Run:
    """Run a job, and the jobs that it chains, and return the result.

    `fields` are the fields of a submission, such as `batch_size`. `settings` are settings of the service, such as
    `limits`.
    """
    cls = job if isinstance(job, type) else type(job)
    params = {} if isinstance(job, type) else params_to_submit(job)
    submission = {"job": cls.__name__, "params": params, **fields}
    if records is not None:
        submission["requests"] = []
    # The service gets a thread of its own, since the caller may already be running an event loop.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        merged = merge_settings(settings or {}, {"data_dir": folder}, {"db": str(db)} if db else {})
        upload = Upload(Path(file), format_of_file(Path(file))) if file else None
        return thread.submit(anyio.run, _run, cls, hooks, merged, submission, records, upload).result()


async def _run(
    cls: type[Job],
    hooks: Hooks | None,
    settings: Settings,
    submission: dict[str, Any],
    records: Iterable[Any] | None,
    file: Upload | None,
) -> Run:
    start_worker = partial(_ThreadWorker.start, Registry([*_descendants(Job), cls], hooks))
    async with open_service(
        settings, runs_all_jobs=False, clock=_SkippingClock(), start_worker=start_worker
    ) as service:
        new = await service.intake.review(msgspec.json.encode(submission), _ACTOR, file)
        if records is not None:  # The records bypass JSON, so that they keep their types.
            new.pages = list(pages_of(records, typed=hasattr(cls, "Input")))
        ran = await _collect(service, await service.intake.create(new, _ACTOR, file))
        for position in await service.store.scan(OUTBOX.name, EmailQueued.KIND, None, _NO_LIMIT):
            ran.emails.append(msgspec.msgpack.decode(await service.store.payload(position) or b"", type=Email))
        return ran


async def _collect(service: Service, id: str) -> Run:
    """Wait until the job stops making progress, and gather its views and those of its children."""
    job = await service.feeds.wait_until(id, _is_at_rest)
    if job.waiting_for:
        raise Unavailable(job.waiting_for.detail)
    reader = service.reader()
    children = (await reader.jobs({"parent": id}, None, _NO_LIMIT)).items
    return Run(
        job,
        (await reader.requests(id, RequestFilter(), 0, _NO_LIMIT)).items,
        (await reader.threads(id, 0, _NO_LIMIT)).items,
        (await reader.errors(id)).items,
        [await _collect(service, child.id) for child in reversed(children)],
        (await changes_of(service.store, id, 0, _NO_LIMIT))[0],
    )


def _is_at_rest(job: JobView) -> bool:
    is_stuck = job.waiting_for is not None and job.waiting_for.reason == "unavailable"
    return is_stuck or job.status in (*ENDED, Status.PAUSED, Status.NEW)


def _descendants(cls: type[Job]) -> Iterator[type[Job]]:
    """Yield every subclass that has been imported, since the job under test may chain any of them."""
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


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


class _ThreadWorker(Worker):
    """A worker that runs in a thread of the calling process."""

    @classmethod
    async def start(cls, registry: Registry, setup: Setup) -> "_ThreadWorker":
        ours, theirs = socket.socketpair()
        # Job code may queue emails. No mail server is set, so they stay in the outbox.
        setup = structs.replace(setup, can_email=True)
        threading.Thread(target=_serve_orders, args=(theirs, setup, registry), daemon=True).start()
        return cls(await UNIXSocketStream.from_socket(ours))

    async def cause_of_death(self) -> str:
        return "ended"


def _serve_orders(connection: socket.socket, setup: Setup, registry: Registry) -> None:
    with connection, closing(WorkerRuntime(Link(connection), setup, registry)) as runtime:
        runtime.serve()
