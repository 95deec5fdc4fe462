"""Taking in new jobs: a worker validates the submission and reads its file, and then the ledger records the job."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import anyio
import msgspec

from batchwright.app import rerun
from batchwright.app.instance import Instance
from batchwright.app.unpacking import unpack_files
from batchwright.app.upload import Upload, digest_of
from batchwright.databases.registry import is_same_database
from batchwright.engine.commands.submissions import (
    AddStaged,
    AlreadySubmitted,
    DiscardStaged,
    Stage,
    Start,
    Submit,
    earlier_job,
)
from batchwright.protocol import messages as p
from batchwright.protocol.preview import Preview
from batchwright.protocol.submission import NewJob, submission_of, was_given_records
from batchwright.refusal import Invalid, WrongStatus, refusal_of, suggest
from batchwright.sources.files.spool import read_spool
from batchwright.sources.pages import pages_per_commit
from batchwright.supervisor.pool import WorkerCall
from batchwright.supervisor.processes import WorkerDied
from batchwright.validation import parse_json
from batchwright_events.statuses import Status
from batchwright_events.types import Idempotency, Page, Spec
from batchwright_projections.folds.job_row import Job

R = TypeVar("R", bound=p.Reply)

_REVIEW_TIMEOUT_S = 60
_READ_TIMEOUT_S = 3600
_PREVIEWED = 10


class NewRecords(NamedTuple):
    """Records for a New job, which are too many to go with its submission. Each list of pages is one commit."""

    pages: AsyncGenerator[list[Page]]
    warnings: list[str]


class Intake:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        # Intake does not use job slots, so it answers while every slot is busy or a large file is being read.
        self._validation_slots, self._file_readers = anyio.CapacityLimiter(2), anyio.CapacityLimiter(2)
        self._upload_locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def describe(self, *, with_databases: bool = False) -> p.Described:
        """List the job classes. With `with_databases`, also report which databases cannot be reached."""
        async with self._validation_slots:
            return await self._ask_worker(
                p.Describe(with_databases), p.Described, _REVIEW_TIMEOUT_S, "Loading the job classes"
            )

    @asynccontextmanager
    async def unpacked(self, upload: Upload | None) -> AsyncIterator[Upload | None]:
        """Yield the upload with its gzip files unpacked, as the other methods need it."""
        if upload is None:
            yield None
            return
        with self._instance.folder.scratch() as scratch:
            yield upload._replace(files=await anyio.to_thread.run_sync(unpack_files, upload.files, scratch))

    async def review(self, submission: bytes, actor: str, file: Upload | None = None) -> NewJob:
        """Have a worker validate a submission against its job class. Nothing is recorded yet."""
        return await self.review_with_digest(submission, actor, await digest_of(file))

    async def review_with_digest(self, submission: bytes, actor: str, digest: bytes) -> NewJob:
        """Validate a submission like `review`, for a caller that already has the digest of its file."""
        new = await self._validate(p.Review(submission, actor, has_file=bool(digest)))
        new.signature = rerun.signature_of(new, digest)
        return new

    async def review_again(self, spec: Spec, changes: Mapping[str, Any], actor: str) -> NewJob:
        """Validate an earlier submission anew, with some of its fields changed. The result lacks its records."""
        submission = msgspec.json.encode(submission_of(spec, changes))
        if was_given_records(spec):  # Without its records, the job can have no signature.
            new = await self._validate(p.Review(submission, actor, has_file=True))
        else:
            new = await self.review(submission, actor)
        for name, url in spec.databases.items():  # What was meant for one database must not move to another unasked.
            now = new.spec.databases.get(name, url)
            if now != url and (url == spec.org_url or not is_same_database(now, url)):
                raise WrongStatus(f"This {spec.job} was submitted for {url}, which is now {now}. Submit it anew.")
        return new

    async def review_undo(self, job: Job, submission: bytes, actor: str) -> NewJob:
        """Have a worker validate the options of a job's undo."""
        databases = {name: job.spec.databases[name] for name in job.output.written_databases}
        return await self._validate(p.Review(submission, actor, undoes=p.Undone(job.id, databases, job.options.lock)))

    async def _validate(self, order: p.Review) -> NewJob:
        async with self._validation_slots:
            return (await self._ask_worker(order, p.Accepted, _REVIEW_TIMEOUT_S, "Validation")).job

    async def submit(self, submission: bytes, actor: str, file: Upload | None = None, key: str | None = None) -> str:
        """Validate a submission, create its job, and return the id.

        If the idempotency `key` was used before, return the earlier job, even if validation would now refuse it.
        """
        idempotency = None
        if key is not None:
            content = msgspec.json.encode(parse_json(submission), order="sorted")
            content += await digest_of(file)
            idempotency, rows = Idempotency(key, sha256(content).hexdigest()), self._instance.reader().rows
            earlier = await rows.resolve(earlier_job, rows, actor, idempotency)
            if earlier and not (file and earlier.status is Status.NEW):
                return earlier.id
        return await self.create(await self.review(submission, actor, file), actor, file, idempotency)

    async def create(
        self, new: NewJob, actor: str, file: Upload | None = None, idempotency: Idempotency | None = None
    ) -> str:
        """Record a validated job, with the records of its file if it has one, and return its id."""
        if file is None:
            return await self._submit(Submit(new, actor, idempotency))
        new.spec.encoding = file.options.encoding
        async with self._spooled(file, new.spec.job) as records:  # A bad file is refused before there is a job.
            return await self.create_with(new, actor, records, idempotency)

    async def create_with(self, new: NewJob, actor: str, records: NewRecords, idempotency: Idempotency | None) -> str:
        id = await self._submit(Submit(new, actor, idempotency, awaits_file=True))
        async with self._upload_locks.setdefault(id, anyio.Lock()):
            job = await self._instance.job(id)  # A repeated call skips the steps that the first call completed.
            if job.status is Status.NEW and not job.requests:
                await self._add_records(id, records, actor)
            if job.status is Status.NEW and new.start:
                await self._instance.execute(Start(id, is_accepted=True), actor)
        return id

    async def add_requests(self, job: str, file: Upload, actor: str) -> None:
        job_class = (await self._instance.reader().job(job)).spec.job
        async with self._spooled(file, job_class) as records, self._upload_locks.setdefault(job, anyio.Lock()):
            await self._add_records(job, records, actor)

    async def preview(self, file: Upload, job_class: str) -> Preview:
        """Read a file as a submission would, and return its first records. Nothing is recorded."""
        if job_class not in (names := [each.name for each in (await self.describe()).classes]):
            raise Invalid(f"There is no job class {job_class[:100]!r}. {suggest(job_class, names)}")
        with self._instance.folder.scratch() as scratch:
            spooled = await self._read(file, job_class, scratch / "spool", _PREVIEWED)
        return Preview(spooled.count, spooled.warnings, spooled.records)

    async def _submit(self, command: Submit) -> str:
        try:
            return (await self._instance.execute(command, command.actor))[0].job or ""
        except AlreadySubmitted as earlier:
            return earlier.job

    @asynccontextmanager
    async def _spooled(self, upload: Upload, job_class: str) -> AsyncIterator[NewRecords]:
        """Have a worker read the files into a temporary spool of pages, and yield those. Refuse a bad file."""

        async def pages(spool: IO[bytes]) -> AsyncGenerator[list[Page]]:
            for each in pages_per_commit(read_spool(spool)):
                yield each

        with self._instance.folder.scratch() as scratch:
            spooled = await self._read(upload, job_class, scratch / "spool")
            with (scratch / "spool").open("rb") as spool:
                yield NewRecords(pages(spool), spooled.warnings)

    async def _read(self, upload: Upload, job_class: str, spool: Path, previewed: int = 0) -> p.Spooled:
        files = [(str(file.path), file.format, file.name) for file in upload.files]
        order = p.ReadFiles(job_class, files, upload.options, str(spool), previewed)
        async with self._file_readers:
            return await self._ask_worker(order, p.Spooled, _READ_TIMEOUT_S, "Reading the file")

    async def _add_records(self, job: str, records: NewRecords, actor: str) -> None:
        """Add the records to the job, all or none, by staging them first and adding them in one commit."""
        await self._instance.execute(DiscardStaged(job), actor)
        async with aclosing(records.pages):
            async for pages in records.pages:
                await self._instance.execute(Stage(job, pages), actor)
        await self._instance.execute(AddStaged(job, records.warnings), actor)

    async def _ask_worker(self, order: p.Order, expected: type[R], timeout_s: float, task: str) -> R:
        """Send an order to a worker and return its reply. `task` names the work in a refusal."""
        try:
            reply = await self._instance.role.workers.send_order(WorkerCall(order, timeout_s))
        except WorkerDied as death:
            raise Invalid(f"{task} failed: its worker {death}.") from None
        except TimeoutError:
            raise Invalid(f"{task} took more than {timeout_s:g} seconds, and was stopped.") from None
        if isinstance(reply, p.Refused):
            raise refusal_of(reply.status, reply.code, reply.detail)
        assert isinstance(reply, expected)
        return reply
