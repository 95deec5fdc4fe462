"""What `run` does about an earlier run of the same job, since starting afresh could apply its writes twice."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Any

import msgspec

from batchwright.cli.flags import JobFlags
from batchwright.cli.hosting import user_name
from batchwright.cli.terminal import say
from batchwright.engine import controls
from batchwright.refusal import WrongStatus
from batchwright.service import Service, Upload
from batchwright.sources.formats import format_of_file
from batchwright.submission import NewJob
from batchwright_events.options import Options
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_projections.jobs import JOBS
from batchwright_projections.views import JobView


async def start_or_continue(service: Service, submission: dict[str, Any], flags: JobFlags, afresh: bool) -> str:
    id = await _job_for(service, submission, flags, afresh)
    service.folder.unseen_mark(id).touch()
    await _attend_children(service, id)
    return id


async def _attend_children(service: Service, id: str) -> None:
    """Those that it chained before the command was cut short."""
    assert service.engine is not None
    async for child in _jobs(service, parent=id):
        service.engine.attend(child.id)
        await _attend_children(service, child.id)


async def _jobs(service: Service, **filters: str) -> AsyncGenerator[JobView]:
    cursor = None
    while True:
        page = await service.reader().jobs(filters, cursor, 100)
        for job in page.items:
            yield job
        if page.next is None:
            return
        cursor = int(page.next)


async def _job_for(service: Service, submission: dict[str, Any], flags: JobFlags, afresh: bool) -> str:

    actor = user_name()
    file = None
    if flags.input:
        file = Upload(Path(flags.input), format_of_file(Path(flags.input)), flags.encoding, flags.sheet)
    new = await service.review(msgspec.json.encode(submission), actor, file)
    last = await _last_run(service, new) if new.signature else None  # a dry run has none
    service.folder.remember(service.settings)
    if last and last.status not in ENDED and (afresh or last.status is Status.NEW):
        say(f"Aborting {last.id}, the same job, which was {last.status}.")
        await service.execute(controls.Abort(last.id), actor)
        await service.feeds.wait_until(last.id, lambda job: job.status in ENDED)
    elif last and not afresh and (id := await _continue(service, last, submission, actor)):
        return id
    place = repr([new.spec.job, new.spec.databases, file.path.resolve()]) if file and new.signature else None
    if place and not afresh and (earlier := service.folder.job_of_input(place)):
        await _refuse_if_half_done(service, earlier, new)
    id = await service.create(new, actor, file)
    if place:
        service.folder.note_input(place, id)
    service.folder.remember(service.settings, id)
    return id


async def _refuse_if_half_done(service: Service, id: str, new: NewJob) -> None:
    """Mending the file and running again is the natural thing to try, and would repeat the rows that went well."""

    rows = service.reader().rows
    job = await rows.resolve(rows.find, JOBS, id)
    if not job or job.outcome is Outcome.SUCCESS or job.spec.params != new.spec.params:
        return
    if job.counts.succeeded and (job.writes or job.code.callouts):
        raise WrongStatus(
            f"An earlier version of this file ran as {id}, and only {job.counts.succeeded:,} of its {job.requests:,} "
            f"requests succeeded. To go on with that job, use correct and retry, or resume. "
            "To run all of this file, add --new."
        )


async def _last_run(service: Service, new: NewJob) -> JobView | None:
    """A field that the class has gained or lost since does not make it another job."""
    async with aclosing(_jobs(service, signature=new.signature or "")) as jobs:
        async for job in jobs:
            if all(new.spec.params.get(name, value) == value for name, value in job.params.items()):
                return job
    return None


async def _continue(service: Service, last: JobView, submission: dict[str, Any], actor: str) -> str | None:
    """Returns nothing if it ended well, or did nothing that starting afresh would repeat."""

    assert service.engine is not None
    if last.status not in (*ENDED, Status.PAUSED):
        service.engine.attend(last.id)
        if (await service.reader().job(last.id)).stop:  # an acknowledged stop holds, and is then resumed from
            last = await service.feeds.wait_until(last.id, lambda job: job.status in (*ENDED, Status.PAUSED))
            if last.outcome is Outcome.SUCCESS:
                return last.id
    if last.stop_reason == "PauseAfter":
        raise WrongStatus(
            f"The same job is {last.id}, which waits for approval. To give it: batchwright resume {last.id}."
        )
    if last.outcome is Outcome.ERRORS:
        raise WrongStatus(
            f"The same job ran as {last.id}, and {last.failed:,} of its {last.requests:,} requests failed. To run only "
            f"those again: batchwright retry {last.id}. To run every record again, add --new."
        )
    if last.outcome is Outcome.SUCCESS and service.folder.unseen_mark(last.id).exists():
        say(f"{last.id} has ended already, but the command that ran it did not end well. --new starts afresh.")
        return last.id
    if last.outcome is Outcome.SUCCESS or (last.status in ENDED and not last.requests):
        return None
    say(f"Continuing {last.id}, which has {last.pending:,} of {last.requests:,} requests to go. --new starts afresh.")
    given = {
        name: value for name, value in submission.items() if name in Options.__struct_fields__ and name != "dry_run"
    }
    options = msgspec.convert(given, Options)
    await service.execute(controls.ChangeOptions(last.id, {name: getattr(options, name) for name in given}), actor)
    if last.status in (*ENDED, Status.PAUSED):
        await service.execute(controls.Resume(last.id), actor)
    return last.id
