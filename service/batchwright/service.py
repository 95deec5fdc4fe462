"""What can be asked of a running service. The HTTP API, the command line and `testing` all go through this."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import anyio
import msgspec

from batchwright import rerun
from batchwright.engine.clock import Clock
from batchwright.engine.controls import Abort, ChangeOptions, Resume, Retry
from batchwright.engine.engine import Engine
from batchwright.engine.feeds import Feeds
from batchwright.engine.state import Command
from batchwright.engine.submitting import AddStaged, AlreadySubmitted, DiscardStaged, Stage, Start, Submit, earlier_job
from batchwright.folder import Folder
from batchwright.protocol import messages as p
from batchwright.refusal import Invalid, Unavailable, refusal_of
from batchwright.settings import Settings
from batchwright.sources.formats import Format
from batchwright.sources.pages import pages_per_commit
from batchwright.sources.spool import read_spool
from batchwright.submission import NewJob
from batchwright.supervisor.pool import WorkerCall, Workers
from batchwright.supervisor.processes import WorkerDied
from batchwright.validation import parse_json
from batchwright_events.event import Event
from batchwright_events.facts import Idempotency
from batchwright_events.options import Options
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_events.store import Store
from batchwright_projections.jobs import JOBS, Job
from batchwright_projections.reader import Reader
from batchwright_projections.views import JobView, job_view

if TYPE_CHECKING:
    from batchwright_events.postgres.election import SharedLedger

R = TypeVar("R", bound=p.Reply)

_REVIEW_TIMEOUT_S = 60
_READ_TIMEOUT_S = 3600
_AT_REST = (*ENDED, Status.PAUSED)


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

    async def describe(self, *, with_databases: bool = False) -> p.Described:
        async with self._desk:
            return await self._ask(
                p.Describe(with_databases), p.Described, _REVIEW_TIMEOUT_S, "Loading the job classes"
            )

    async def review(self, submission: bytes, actor: str, file: Upload | None = None) -> NewJob:
        return await self._review(submission, actor, await _digest_of(file))

    async def _review(self, submission: bytes, actor: str, file_digest: bytes) -> NewJob:
        async with self._desk:
            order = p.Review(submission, actor, has_file=bool(file_digest))
            new = (await self._ask(order, p.Accepted, _REVIEW_TIMEOUT_S, "Validation")).job
        if not new.spec.options.dry_run:
            new.signature = rerun.signature_of(new, file_digest)
        return new

    async def run(
        self, submission: dict[str, Any], actor: str, file: Upload | None, *, afresh: bool, say: Callable[[str], object]
    ) -> str:
        """Go on with the same job if it is unfinished, or else start it, and return its id. `rerun.py` has the rules.

        The caller follows the job, and calls `seen_through` once it has shown how the job and its chain ended.
        """
        digest = await _digest_of(file)
        new = await self._review(msgspec.json.encode(submission), actor, digest)
        self.folder.remember(self.settings)
        last = await rerun.same_job(self.reader(), new, digest, submission.get("params", ())) if new.signature else None
        if last and not afresh and last.status is not Status.NEW and await self._continue(last, submission, actor, say):
            id = last.id
        else:
            id = await self._start_afresh(new, actor, file, last, is_confirmed=afresh, say=say)
        self.folder.remember(self.settings, id)
        self.folder.unseen_mark(id).touch()
        await self._take_up(id)
        return id

    def seen_through(self, id: str) -> None:
        self.folder.unseen_mark(id).unlink(missing_ok=True)

    async def go_on(self, command: Start | Resume | Retry, actor: str) -> None:
        """Start, resume or retry a job. If a foreground command that did so was killed, take its job up again."""
        if self.engine and not self.engine.state.attends(command.job):
            job = await self.reader().job(command.job)
            is_under_way = job.status not in (*_AT_REST, Status.NEW)
            if is_under_way and (job.run.number > 1 or not isinstance(command, Retry)):
                job = await self._take_up(job.id)
                if job.status not in (Status.PAUSED, Status.ABORTED, Status.FAILED):
                    return
        await self.execute(command, actor)

    async def _continue(self, job: Job, submission: dict[str, Any], actor: str, say: Callable[[str], object]) -> bool:
        """Return False if it ended well, or did nothing that starting afresh would repeat."""
        was_under_way = job.status not in _AT_REST
        job = await self._take_up(job.id) if was_under_way else job
        rerun.check_may_continue(job)
        if job.outcome is Outcome.SUCCESS:
            if is_unseen := self.folder.unseen_mark(job.id).exists():
                say(f"{job.id} has ended already, but the command that ran it did not end well. --new starts afresh.")
            return is_unseen or was_under_way
        if job.status in ENDED and not job.requests:
            return False
        say(f"Continuing {job.id}, which has {job.pending:,} of {job.requests:,} requests to go. --new starts afresh.")
        given = {
            name: submission[name] for name in submission if name in Options.__struct_fields__ and name != "dry_run"
        }
        options = msgspec.convert(given, Options)
        await self.execute(ChangeOptions(job.id, {name: getattr(options, name) for name in given}), actor)
        if job.status in _AT_REST:
            await self.execute(Resume(job.id), actor)
        return True

    async def _start_afresh(
        self,
        new: NewJob,
        actor: str,
        file: Upload | None,
        last: Job | None,
        *,
        is_confirmed: bool,
        say: Callable[[str], object],
    ) -> str:
        place = repr([new.spec.job, new.spec.databases, file.path.resolve()]) if file and new.signature else None
        rows, noted = self.reader().rows, place and self.folder.job_of_input(place)
        of_same_file = await rows.resolve(rows.find, JOBS, noted) if noted else None
        if of_same_file and of_same_file.spec.params != new.spec.params:
            of_same_file = None
        if new.signature and not is_confirmed:
            await rerun.check_may_start(self.reader(), new, of_same_file)
        # The new job takes the place of these, so they must not go on when a service is next started.
        for replaced in {job.id for job in (last, of_same_file) if job}:
            if (status := (await self.job(replaced)).status) not in ENDED:
                say(f"Aborting {replaced}, the same job, which was {status}.")
                await self.execute(Abort(replaced), actor)
                await self.feeds.wait_until(replaced, lambda job: job.status in ENDED)
        id = await self.create(new, actor, file)
        if place:
            self.folder.note_input(place, id)
        return id

    async def _take_up(self, id: str) -> Job:
        """Have the engine run a job and those that it has chained. An acknowledged stop is seen through first."""
        assert self.engine is not None
        self.engine.attend(id)
        async for child in rerun.jobs_with(self.reader(), parent=id):
            await self._take_up(child.id)
        if (await self.reader().job(id)).stop:
            await self.feeds.wait_until(id, lambda job: job.status in _AT_REST)
        return await self.reader().job(id)

    async def submit(self, submission: bytes, actor: str, file: Upload | None = None, key: str | None = None) -> str:
        """With a `key` that was used before, the answer is the earlier job, even if validation would now refuse it."""
        idempotency = None
        if key is not None:
            content = msgspec.json.encode(parse_json(submission), order="sorted")
            content += await _digest_of(file)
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
            reply = await self.workers.carry_out(WorkerCall(order, timeout_s))
        except WorkerDied as death:
            raise Invalid(f"{task} failed: its worker {death}.") from None
        except TimeoutError:
            raise Invalid(f"{task} took more than {timeout_s:g} seconds, and was stopped.") from None
        if isinstance(reply, p.Refused):
            raise refusal_of(reply.status, reply.code, reply.detail)
        assert isinstance(reply, expected)
        return reply


async def _digest_of(file: Upload | None) -> bytes:
    return await anyio.to_thread.run_sync(file.digest) if file else b""
