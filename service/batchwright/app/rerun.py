"""The rules of `batchwright run`: whether it continues an earlier job, starts a new one, or refuses.

Starting afresh could apply a job's writes twice. So the same job is continued. No new job is started while another of
its class is unfinished and may have written or called out, however little the two seem to have in common.
"""

from collections.abc import Collection
from contextlib import aclosing
from hashlib import sha256

import msgspec

from batchwright.databases.registry import is_same_database
from batchwright.protocol.submission import NewJob
from batchwright.refusal import WrongStatus
from batchwright.settings import DEFAULT_DATABASE
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_projections.folds.job_row import Job
from batchwright_projections.views.reader import Reader

_PAGE_JOBS = 100


def signature_of(new: NewJob, file_digest: bytes, url: str | None = None) -> str:
    """Return a hash that is equal for jobs of one class over the same input and database.

    `url` replaces the default database's URL, to find jobs that reached that database under another URL.
    """
    spec = new.spec
    places = [url or spec.databases.get(DEFAULT_DATABASE), spec.org_url]
    source = msgspec.json.encode([spec.job, spec.query, *places], order="sorted")
    return sha256(b"".join([source, *(page.data for page in new.pages), file_digest])).hexdigest()[:32]


async def same_job(reader: Reader, new: NewJob, file_digest: bytes, given: Collection[str]) -> Job | None:
    """Find the latest job with the same class, input, database and parameters.

    `given` names the parameters that the user set.
    """
    url, equivalent_urls = new.spec.databases.get(DEFAULT_DATABASE), set()
    recent = [await reader.job(view.id) for view in (await reader.jobs({"job": new.spec.job}, None, _PAGE_JOBS)).items]
    for other in {job.spec.databases.get(DEFAULT_DATABASE) for job in recent}:
        if url and other and is_same_database(url, other):
            equivalent_urls.add(other)
    found = []
    for candidate_url in equivalent_urls | {url}:
        async with aclosing(reader.jobs_with(signature=signature_of(new, file_digest, candidate_url))) as jobs:
            async for job in jobs:
                if _has_same_params(job, new, given) and not job.options.dry_run:
                    found.append(job)
                    break
    return max(found, key=lambda job: job.first_position, default=None)


def _has_same_params(job: Job, new: NewJob, given: Collection[str]) -> bool:
    """Compare parameters, ignoring any that the class has gained or lost since the job ran and the user did not set."""
    params = job.spec.params
    return params.keys() >= set(given) and all(new.spec.params.get(name, old) == old for name, old in params.items())


def check_may_continue(job: Job) -> None:
    """Refuse to continue a job that waits for approval, or that ended with failed requests."""
    if job.stop.reached and job.stop.reached.reason == "PauseAfter":
        raise WrongStatus(
            f"The same job is {job.id}, which waits for approval. To give it: batchwright resume {job.id}."
        )
    if job.outcome is Outcome.ERRORS:
        raise WrongStatus(
            f"The same job ran as {job.id}, and {job.counts.failed:,} of its {job.records.requests:,} requests "
            f"failed. To run only those again: batchwright retry {job.id}. To run every record again, add --new."
        )


def check_same_encoding(job: Job, encoding: str | None) -> None:
    """Refuse to continue a job whose stored records may not be what its file gives in this encoding.

    A job of an earlier version has no encoding on record, even if it was given one.
    """
    if job.spec.encoding != encoding and job.outcome in (None, Outcome.INCOMPLETE):
        raise WrongStatus(
            f"The same job is {job.id}, which is unfinished and may have read the file in another encoding. "
            f"To go on with the records that it read: batchwright resume {job.id}. "
            "To read the file again and run every record, add --new."
        )


async def check_taken_back(reader: Reader, id: str, undo_id: str) -> None:
    """Refuse to run an undone job afresh while some of its changes may still be in place."""
    undo = await reader.job_or_none(undo_id)
    if undo and (undo.outcome is not Outcome.SUCCESS or undo.changes.undone_by):
        raise WrongStatus(
            f"The same job ran as {id}, and its undo, {undo_id}, has not taken all of it back, or was itself undone. "
            "To run every record again all the same, add --new."
        )


async def check_may_start(reader: Reader, new: NewJob, of_same_file: Job | None) -> None:
    """Refuse to start a new job if it could repeat what an earlier job has done.

    `of_same_file` is the job that was last made from a file at the same path, which has been edited since.
    """
    job = of_same_file
    if job and job.outcome is not Outcome.SUCCESS and job.counts.succeeded and _may_have_acted(job):
        raise WrongStatus(
            f"An earlier version of this file ran as {job.id}, and only {job.counts.succeeded:,} of its "
            f"{job.records.requests:,} requests succeeded. To go on with that job, use correct and retry, or resume. "
            "To run all of this file, add --new."
        )
    if job := await unfinished_job(reader, new.spec.job):
        how_to_abort = "" if job.status in ENDED else f"To give it up: batchwright abort {job.id}. "
        raise WrongStatus(
            f"{job.id} is an unfinished {job.spec.job} with {_difference(job, new)}, and starting afresh could repeat "
            f"what it has done. To go on with it: batchwright resume {job.id}. {how_to_abort}"
            "To start this one all the same, add --new."
        )


async def unfinished_job(reader: Reader, name: str) -> Job | None:
    """Find a job of the named class that has not done all its work and may already have had effects."""
    for status in Status:
        if status not in ENDED:
            async with aclosing(reader.jobs_with(job=name, status=status)) as jobs:
                async for job in jobs:
                    if _may_have_acted(job):
                        return job
    # A job that failed or ran out of time cannot be aborted, so it counts only until a later one has taken its place.
    async with aclosing(reader.jobs_with(job=name)) as jobs:
        async for job in jobs:
            if _may_have_acted(job):
                is_given_up = job.stop.reached is not None and job.stop.reached.reason == "User"
                return job if job.outcome is Outcome.INCOMPLETE and not is_given_up else None
            if job.outcome is Outcome.SUCCESS and not job.options.dry_run:
                return None
    return None


def _may_have_acted(job: Job) -> bool:
    """Tell whether the job may have written to a database, called out, or queued an email or a queueable."""
    may_call = job.code.callouts or job.spec.org_url is not None
    has_effects = bool(job.output.written_databases or job.output.queued_messages or job.output.usage.get("queueables"))
    return not (job.options.dry_run or job.changes.undone_by) and (
        has_effects or (may_call and job.records.is_prepared)
    )


def _difference(job: Job, new: NewJob) -> str:
    """Return a phrase for a message that says how the earlier job differs from the new one."""
    params = job.spec.params
    if names := [name for name, value in new.spec.params.items() if name not in params or params[name] != value]:
        return f"another value of {', '.join(names)}"
    old, now = (spec.databases.get(DEFAULT_DATABASE) for spec in (job.spec, new.spec))
    return "another input" if old == now or (old and now and is_same_database(old, now)) else f"the database {old}"
