"""The service as its callers see it. The HTTP API, the command line and `batchwright.testing` all go through it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from batchwright.app import rerun
from batchwright.app.instance import Instance
from batchwright.app.intake import Intake
from batchwright.app.upload import Upload, digest_of
from batchwright.engine.commands.controls import Abort, Resume, Retry
from batchwright.engine.commands.options import CHANGEABLE_OPTIONS, ChangeOptions
from batchwright.engine.commands.submissions import Start
from batchwright.engine.commands.undo import Undo, check_undoable
from batchwright.protocol.submission import NewJob
from batchwright.validation import parse_json
from batchwright_events.options import Options
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_events.types import Page
from batchwright_projections.folds.job_row import Job

_ENDED_OR_PAUSED = (*ENDED, Status.PAUSED)


class Service(Instance):
    """An instance that also takes in new jobs, and runs them in the foreground for `batchwright run`."""

    @cached_property
    def intake(self) -> Intake:
        return Intake(self)

    async def run(
        self,
        submission: dict[str, Any],
        actor: str,
        file: Upload | None,
        *,
        afresh: bool,
        say: Callable[[str], object],
        pages: list[Page] | None = None,
    ) -> str:
        """Continue the same job if it is unfinished, or else start a new one, and return its id.

        A job is the same if it has the same class, input, database and parameters. With `afresh`, a new job is always
        started. `say` shows a message to the user. The caller follows the job, and calls `mark_finished` once it has
        shown how the job and its chain ended. `pages` hold records that bypass JSON, so that they keep their types.
        """
        async with self.intake.unpacked(file) as file:
            digest = await digest_of(file)
            new = await self.intake.review_with_digest(msgspec.json.encode(submission), actor, digest)
            if pages is not None:
                new.pages = pages
                new.signature = rerun.signature_of(new, digest)
            self.folder.remember(self.settings)
            given = submission.get("params", ())
            last = None if new.spec.options.dry_run else await rerun.same_job(self.reader(), new, digest, given)
            earlier = last if last and not afresh and last.status is not Status.NEW else None
            if earlier and await self._continue(earlier, submission, actor, file, say):
                id = earlier.id
            else:
                id = await self._start_afresh(new, actor, file, last, is_confirmed=afresh, say=say)
        self.folder.remember(self.settings, id)
        self.folder.unfinished_marker(id).touch()
        await self._allow_with_children(id)
        return id

    def mark_finished(self, id: str) -> None:
        """Record that `batchwright run` has shown the user how the job ended."""
        self.folder.unfinished_marker(id).unlink(missing_ok=True)

    async def continue_job(self, command: Start | Resume | Retry, actor: str) -> None:
        """Start, resume or retry a job. If an earlier command did so and was killed, let that job run on instead."""
        if not self.role.may_run(command.job):
            job = await self.reader().job(command.job)
            is_under_way = job.status not in (*_ENDED_OR_PAUSED, Status.NEW)
            is_under_way &= not (isinstance(command, Start) and job.wait and job.wait.reason == "date")
            if is_under_way and (job.run.number > 1 or not isinstance(command, Retry)):
                job = await self._allow_with_children(job.id)
                if job.status not in (Status.PAUSED, Status.ABORTED, Status.FAILED):
                    return
        await self.execute(command, actor)

    async def change_options(self, id: str, changes: dict[str, Any], actor: str) -> None:
        job = await self.reader().job(id)
        # The class's `validate` may have let the job in only for the options that it had, such as `dry_run`.
        fixed = changes.keys() - CHANGEABLE_OPTIONS - {"scheduled_at", "after"}
        if fixed and not (job.started_at or job.spec.undoes):
            await self.intake.review_again(job.spec, changes, actor)
        await self.execute(ChangeOptions(id, changes), actor)

    async def undo(self, id: str, submission: bytes, actor: str) -> str:
        """Submit the undo of a job, and return its id. If an earlier command did so and was killed, let that go on."""
        reader = self.reader()
        job = await reader.job(id)
        if (earlier := job.changes.undone_by) and not self.role.may_run(earlier):
            undo = await reader.job_or_none(earlier)
            if undo and undo.status not in _ENDED_OR_PAUSED and not parse_json(submission).get("dry_run"):
                return (await self._allow_with_children(earlier)).id
        await reader.rows.resolve(check_undoable, reader.rows, job)
        new = await self.intake.review_undo(job, submission, actor)
        children = [child.id async for child in reader.jobs_with(parent=id)][::-1]
        undo_id = (await self.execute(Undo(id, new, actor, children), actor))[0].job or ""
        self.folder.remember(self.settings, undo_id)
        return undo_id

    async def _continue(
        self, job: Job, submission: dict[str, Any], actor: str, file: Upload | None, say: Callable[[str], object]
    ) -> bool:
        """Continue an earlier job with the options of the new submission, and return True.

        Return False if a new job should be started instead: the earlier one succeeded and the user has seen that, or it
        ended with no requests.
        """
        if job.changes.undone_by:
            await rerun.check_taken_back(self.reader(), job.id, job.changes.undone_by)
            return False
        if file:
            rerun.check_same_encoding(job, file.options.encoding)
        was_under_way = job.status not in _ENDED_OR_PAUSED
        job = await self._allow_with_children(job.id) if was_under_way else job
        rerun.check_may_continue(job)
        if job.outcome is Outcome.SUCCESS:
            if is_unseen := self.folder.unfinished_marker(job.id).exists():
                say(f"{job.id} has ended already, but the command that ran it did not end well. --new starts afresh.")
            return is_unseen or was_under_way
        if job.status in ENDED and not job.records.requests:
            return False
        say(
            f"Continuing {job.id}, which has {job.pending:,} of {job.records.requests:,} requests to go. "
            "--new starts afresh."
        )
        if self.settings.undoable and not job.options.undoable:
            say(f"{job.id} began without undoable, and goes on without it.")
        given = {
            name: submission[name] for name in submission if name in Options.__struct_fields__ and name != "dry_run"
        }
        options = msgspec.convert(given, Options)
        await self.execute(
            ChangeOptions(job.id, {name: getattr(options, name) for name in given}, is_rerun=True), actor
        )
        if job.status in _ENDED_OR_PAUSED:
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
        """Create a new job, and abort the unfinished jobs that it replaces.

        Unless the user has confirmed it, refuse when the new job could repeat the writes of an earlier one.
        """
        input_key, of_same_file = None, None
        if file and not new.spec.options.dry_run:
            input_key = repr([new.spec.job, new.spec.databases, *file.places])
            if earlier_id := self.folder.job_of_input(input_key):
                of_same_file = await self.reader().job_or_none(earlier_id)
        if of_same_file and of_same_file.spec.params != new.spec.params:
            of_same_file = None
        if not (new.spec.options.dry_run or is_confirmed):
            await rerun.check_may_start(self.reader(), new, of_same_file)
        # The replaced jobs are aborted, or they would go on when a service is next started.
        for replaced in {job.id for job in (last, of_same_file) if job}:
            if (status := (await self.job(replaced)).status) not in ENDED:
                say(f"Aborting {replaced}, the same job, which was {status}.")
                await self.execute(Abort(replaced), actor)
                await self.feeds.wait_until(replaced, lambda job: job.status in ENDED)
        id = await self.intake.create(new, actor, file)
        if input_key:
            self.folder.remember_input(input_key, id)
        return id

    async def _allow_with_children(self, id: str) -> Job:
        """Allow a job and the jobs that it has chained to run, and return the job.

        If a pause or an abort was requested earlier, wait until it has taken effect.
        """
        self.role.allow_to_run(id)
        async for child in self.reader().jobs_with(parent=id):
            await self._allow_with_children(child.id)
        if (await self.reader().job(id)).stop.requested:
            await self.feeds.wait_until(id, lambda job: job.status in _ENDED_OR_PAUSED)
        return await self.reader().job(id)
