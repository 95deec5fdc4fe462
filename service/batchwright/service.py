"""The parts put together: ledger, engine, workers. The HTTP API, the command line and `testing` all go through this."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import anyio
from msgspec import Struct

from batchwright import __version__, bounds
from batchwright.databases.address import parse_address
from batchwright.engine.clock import Clock
from batchwright.engine.engine import Engine
from batchwright.engine.feeds import Feeds
from batchwright.engine.journal import log_event
from batchwright.engine.postman import Postman
from batchwright.engine.runner import Runner
from batchwright.engine.state import Command, Policy, State
from batchwright.engine.submitting import AddStaged, AlreadySubmitted, Stage, Submit
from batchwright.folder import Folder
from batchwright.logs import keep_secret
from batchwright.refusal import Invalid, Unavailable, refusal_of
from batchwright.settings import Settings
from batchwright.sources.formats import Format
from batchwright.sources.spool import read_spool
from batchwright.worker import protocol as p
from batchwright.worker.pool import Call, ProcessWorker, Worker, WorkerDied, Workers
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Event
from batchwright_events.facts import Page
from batchwright_events.sqlite import open_reader, open_writer
from batchwright_events.store import Store
from batchwright_projections.reader import Reader
from batchwright_projections.views import JobView, job_view

R = TypeVar("R", bound=p.Reply)

_REVIEW_TIMEOUT_S = 60
_READ_TIMEOUT_S = 3600
_STAGE_BYTES = 2 * bounds.MB
_POSTMAN_GRACE_S = 10


class Upload(NamedTuple):
    path: Path
    format: Format
    encoding: str | None = None
    sheet: str | None = None


class Service:
    """Without an engine, it only reads."""

    def __init__(self, settings: Settings, store: Store, clock: Clock) -> None:
        self.settings, self.folder, self.store, self.clock = settings, Folder(settings.data_dir), store, clock
        self.feeds = Feeds(self.job)
        self.engine: Engine | None = None
        self.workers: Workers | None = None
        # Their own workers, so that a submission is answered while every slot is busy, or a large file is being read.
        self._desk, self._file_readers = anyio.CapacityLimiter(1), anyio.CapacityLimiter(2)
        self._uploads: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    def reader(self) -> Reader:
        return Reader(self.store)

    async def job(self, id: str) -> JobView:
        return job_view(await self.reader().job(id))

    async def execute(self, command: Command, actor: str) -> list[Event]:
        if self.engine is None or self.engine.state.draining:
            raise Unavailable("The service is stopping. Try again when it is back.", "stopping")
        return await self.engine.execute(command, actor)

    async def describe(self) -> p.Described:
        async with self._desk:
            return await self._ask(p.Describe(), p.Described, _REVIEW_TIMEOUT_S, "Loading the job classes")

    async def review(self, submission: bytes, actor: str, *, has_file: bool = False) -> p.Accepted:
        async with self._desk:
            return await self._ask(p.Review(submission, actor, has_file), p.Accepted, _REVIEW_TIMEOUT_S, "Validation")

    async def submit(self, accepted: p.Accepted, actor: str, idempotency_key: str | None = None) -> str:
        try:
            events = await self.execute(Submit(accepted.job, actor, accepted.signature, idempotency_key), actor)
        except AlreadySubmitted as earlier:
            return earlier.job
        return events[0].job or ""

    @asynccontextmanager
    async def read_file(self, upload: Upload) -> AsyncIterator[Path]:
        """The file as a spool of pages, or a refusal that names what is wrong with it."""
        with self.folder.scratch() as scratch:
            order = p.ReadFile(str(upload.path), upload.format, str(scratch / "spool"), upload.encoding, upload.sheet)
            async with self._file_readers:
                await self._ask(order, p.Spooled, _READ_TIMEOUT_S, "Reading the file")
            yield scratch / "spool"

    async def add_requests(self, job: str, spool: Path, actor: str) -> None:
        async with self._uploads.setdefault(job, anyio.Lock()):
            with spool.open("rb") as file:
                for index, pages in enumerate(_in_batches(read_spool(file))):
                    await self.execute(Stage(job, pages, is_first=not index), actor)
            await self.execute(AddStaged(job), actor)

    async def _ask(self, order: p.Order, expected: type[R], timeout_s: float, task: str) -> R:
        if self.workers is None:
            raise Unavailable("No service is running on this data folder.")
        try:
            reply = await self.workers.carry_out(Call(order, timeout_s))
        except WorkerDied as death:
            raise Invalid(f"{task} failed: its worker {death}.") from None
        except TimeoutError:
            raise Invalid(f"{task} took more than {timeout_s:g} seconds, and was stopped.") from None
        if isinstance(reply, p.Refused):
            raise refusal_of(reply.status, reply.code, reply.detail)
        assert isinstance(reply, expected)
        return reply


def _in_batches(pages: Iterator[Page]) -> Iterator[list[Page]]:
    """At least one."""
    batch: list[Page] = []
    for page in pages:
        if len(batch) == 20 or sum(len(each.data) for each in batch) >= _STAGE_BYTES:
            yield batch
            batch = []
        batch.append(page)
    yield batch


class _Boot(Struct):
    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [Draft(None, e.ServiceStarted(state.boot, __version__, state.policy.slots))]


def worker_setup(settings: Settings) -> p.Setup:
    databases = {name: parse_address(text) for name, text in settings.databases.items()}
    secrets = [secret for address in databases.values() for secret in address.secrets]
    secrets += filter(None, [settings.token, settings.smtp and settings.smtp.password])
    keep_secret(secrets)
    return p.Setup(
        sources=settings.jobs,
        hooks=settings.hooks,
        databases=databases,
        ceilings={name: value for name, value in settings.ceilings().items() if name != "daily_executions"},
        attempt_timeout_s=settings.attempt_timeout_s,
        memory_mb=settings.worker_memory_mb,
        max_records=settings.max_records,
        timezone=settings.timezone,
        locks=str(Folder(settings.data_dir).locks),
        can_email=settings.smtp is not None,
        secrets=secrets,
    )


@asynccontextmanager
async def open_for_reading(settings: Settings) -> AsyncIterator[Service]:
    async with open_reader(Folder(settings.data_dir).ledger) as store:
        yield Service(settings, store, Clock())


@asynccontextmanager
async def open_service(
    settings: Settings,
    *,
    attend_all: bool = True,
    clock: Clock | None = None,
    start_worker: Callable[[p.Setup], Awaitable[Worker]] = ProcessWorker.start,
    check: Callable[[Service], Awaitable[None]] | None = None,
) -> AsyncIterator[Service]:
    """Leaving the block stops the service gracefully; cancelling it stops it at once, which is safe too.

    `check` runs with workers and before the engine, so what it refuses has started nothing.
    """
    setup, folder = worker_setup(settings), Folder(settings.data_dir)
    folder.create()
    async with AsyncExitStack() as stack:
        writer = await stack.enter_async_context(open_writer(folder.ledger))
        folder.clear_scratch()
        service = Service(settings, await stack.enter_async_context(open_reader(folder.ledger)), clock or Clock())
        workers = service.workers = Workers(partial(start_worker, setup), keep=settings.slots + 1)
        stack.push_async_callback(workers.close)
        if check:
            await check(service)
        daily = settings.ceilings().get("daily_executions")
        policy = Policy(settings.slots, settings.flex_queue, settings.max_records, daily, settings.timezone)
        engine = service.engine = Engine(writer, await writer.head(), policy, service.clock, service.feeds, attend_all=attend_all)
        engine.listeners.append(log_event)
        async with _running(service, engine, workers):
            yield service


@asynccontextmanager
async def _running(service: Service, engine: Engine, workers: Workers) -> AsyncIterator[None]:
    """The engine outlives the postman, who outlives the attempts."""
    failure: Exception | None = None
    async with anyio.create_task_group() as core:
        async with anyio.create_task_group() as post:
            postman = service.settings.smtp and Postman(engine, service.store, service.settings.smtp)
            async with anyio.create_task_group() as attempts:
                runner = Runner(engine, service.store, workers, service.settings, attempts)
                core.start_soon(engine.run)
                try:
                    await engine.execute(_Boot())  # in the inbox before the engine first runs, so it is the first event
                    if postman:
                        post.start_soon(postman.run)
                    yield
                except Exception as error:  # raised below, where no task group wraps it
                    failure = error
                runner.drain()
                attempts.cancel_scope.deadline = anyio.current_time() + service.settings.stop_grace_s + 5
            if postman:
                postman.close()
            post.cancel_scope.deadline = anyio.current_time() + _POSTMAN_GRACE_S
        engine.close()
    service.feeds.close()
    if failure:
        raise failure
