"""What can be asked of a running service. The HTTP API, the command line and `testing` all go through this."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import anyio
import msgspec

from batchwright.engine.clock import Clock
from batchwright.engine.engine import Engine
from batchwright.engine.feeds import Feeds
from batchwright.engine.state import Command
from batchwright.engine.submitting import AddStaged, AlreadySubmitted, DiscardStaged, Stage, Start, Submit, earlier_job
from batchwright.folder import Folder
from batchwright.refusal import Invalid, Unavailable, refusal_of
from batchwright.settings import DEFAULT_DATABASE, SALESFORCE, Settings
from batchwright.sources.formats import Format
from batchwright.sources.pages import pages_per_commit
from batchwright.sources.spool import read_spool
from batchwright.submission import NewJob
from batchwright.validation import parse_json
from batchwright.worker import protocol as p
from batchwright.worker.handles import WorkerDied
from batchwright.worker.pool import Exchange, Workers
from batchwright_events.event import Event
from batchwright_events.facts import Idempotency
from batchwright_events.statuses import Status
from batchwright_events.store import Store
from batchwright_projections.reader import Reader
from batchwright_projections.views import JobView, job_view

if TYPE_CHECKING:
    from batchwright_events.postgres.election import SharedLedger

R = TypeVar("R", bound=p.Reply)

_REVIEW_TIMEOUT_S = 60
_READ_TIMEOUT_S = 3600


class Upload(NamedTuple):
    path: Path
    format: Format
    encoding: str | None = None
    sheet: str | None = None

    def digest(self) -> bytes:
        with self.path.open("rb") as file:
            return file_digest(file, "sha256").digest() + (self.sheet or "").encode()


class Service:
    """Without an engine it only reads: another instance leads the `shared` ledger, or none does."""

    def __init__(
        self, settings: Settings, store: Store, clock: Clock, token: str, shared: "SharedLedger | None" = None
    ) -> None:
        self.settings, self.folder, self.store, self.clock = settings, Folder(settings.data_dir), store, clock
        self.feeds = Feeds(store)
        self.admin_token, self.shared = token, shared
        self.url: str | None = None  # at which other instances reach it
        self.has_started, self.is_stopping = anyio.Event(), False
        self.engine: Engine | None = None
        self.workers: Workers | None = None
        # Their own workers, so that a submission is answered while every slot is busy, or a large file is being read.
        self._desk, self._file_readers = anyio.CapacityLimiter(2), anyio.CapacityLimiter(2)
        self._uploads: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    def reader(self) -> Reader:
        return Reader(self.store)

    async def job(self, id: str) -> JobView:
        return job_view(await self.reader().job(id))

    async def execute(self, command: Command, actor: str) -> list[Event]:
        if self.workers and not self.shared:  # it answers HTTP a moment before its engine runs
            await self.has_started.wait()
        if self.is_stopping:
            raise Unavailable("The service is stopping. Try again when it is back.", "stopping")
        if self.engine is None:
            raise Unavailable("This instance does not write the ledger just now. Try again.", "no_leader")
        return await self.engine.execute(command, actor)

    async def describe(self, *, with_databases: bool = False, with_code: bool = False) -> p.Described:
        async with self._desk:
            return await self._ask(
                p.Describe(with_databases, with_code), p.Described, _REVIEW_TIMEOUT_S, "Loading the job classes"
            )

    async def review(self, submission: bytes, actor: str, file: Upload | None = None) -> NewJob:
        async with self._desk:
            order = p.Review(submission, actor, has_file=file is not None)
            new = (await self._ask(order, p.Accepted, _REVIEW_TIMEOUT_S, "Validation")).job
        if not new.spec.options.dry_run:
            new.signature = _signature(new, await anyio.to_thread.run_sync(file.digest) if file else b"")
        return new

    async def submit(self, submission: bytes, actor: str, file: Upload | None = None, key: str | None = None) -> str:
        """With a `key` that was used before, the answer is the earlier job, even if validation would now refuse it."""
        idempotency = None
        if key is not None:
            content = msgspec.json.encode(parse_json(submission), order="sorted")
            content += await anyio.to_thread.run_sync(file.digest) if file else b""
            idempotency, rows = Idempotency(key, sha256(content).hexdigest()), self.reader().rows
            earlier = await rows.resolve(earlier_job, rows, actor, idempotency)
            if earlier and not (file and earlier.status is Status.NEW):
                return earlier.id
        return await self.create(await self.review(submission, actor, file), actor, file, idempotency)

    async def create(
        self, new: NewJob, actor: str, file: Upload | None = None, idempotency: Idempotency | None = None
    ) -> str:
        if file is None:
            return await self._submit(Submit(new, actor, idempotency))
        async with self._spooled(file) as spool:  # first, so that a bad file creates nothing
            id = await self._submit(Submit(new, actor, idempotency, awaits_file=True))
            async with self._uploads.setdefault(id, anyio.Lock()):
                job = await self.job(id)  # a repeated call finds what the first one did
                if job.status is Status.NEW and not job.requests:
                    await self._add(id, spool, actor)
                if job.status is Status.NEW and new.start:
                    await self.execute(Start(id, is_accepted=True), actor)
        return id

    async def add_requests(self, job: str, file: Upload, actor: str) -> None:
        async with self._spooled(file) as spool, self._uploads.setdefault(job, anyio.Lock()):
            await self._add(job, spool, actor)

    async def _submit(self, command: Submit) -> str:
        try:
            return (await self.execute(command, command.actor))[0].job or ""
        except AlreadySubmitted as earlier:
            return earlier.job

    @asynccontextmanager
    async def _spooled(self, upload: Upload) -> AsyncIterator[Path]:
        """The file as a spool of pages, or a refusal that names what is wrong with it."""
        with self.folder.scratch() as scratch:
            order = p.ReadFile(str(upload.path), upload.format, str(scratch / "spool"), upload.encoding, upload.sheet)
            async with self._file_readers:
                await self._ask(order, p.Spooled, _READ_TIMEOUT_S, "Reading the file")
            yield scratch / "spool"

    async def _add(self, job: str, spool: Path, actor: str) -> None:
        await self.execute(DiscardStaged(job), actor)
        with spool.open("rb") as file:
            for pages in pages_per_commit(read_spool(file)):
                await self.execute(Stage(job, pages), actor)
        await self.execute(AddStaged(job), actor)

    async def _ask(self, order: p.Order, expected: type[R], timeout_s: float, task: str) -> R:
        if self.workers is None:
            raise Unavailable("No service is running on this data folder.")
        try:
            reply = await self.workers.carry_out(Exchange(order, timeout_s))
        except WorkerDied as death:
            raise Invalid(f"{task} failed: its worker {death}.") from None
        except TimeoutError:
            raise Invalid(f"{task} took more than {timeout_s:g} seconds, and was stopped.") from None
        if isinstance(reply, p.Refused):
            raise refusal_of(reply.status, reply.code, reply.detail)
        assert isinstance(reply, expected)
        return reply


def _signature(new: NewJob, file: bytes) -> str:
    """Equal for jobs of one class over the same input and database."""
    spec = new.spec
    source = msgspec.json.encode(
        [spec.job, spec.query, *map(spec.databases.get, (DEFAULT_DATABASE, SALESFORCE))], order="sorted"
    )
    return sha256(b"".join([source, *(page.data for page in new.pages), file])).hexdigest()[:32]
