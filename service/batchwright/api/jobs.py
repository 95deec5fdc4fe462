"""Routes that submit, show and control jobs."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

import anyio
from msgspec import Meta, structs
from starlette.responses import Response

from batchwright.api import streams
from batchwright.api.call import Call
from batchwright.api.query_strings import AsOf, AsOfPaging, AsOfQuery, FileOptions, Paging, ShortListPaging
from batchwright.api.routes import Routes
from batchwright.app.clones import clone
from batchwright.app.upload import Upload
from batchwright.engine.commands import controls
from batchwright.engine.commands.submissions import Start
from batchwright.engine.state import Command
from batchwright.protocol.http import MoveBody, OptionChanges, ResumeBody, RetryBody, given_fields
from batchwright.protocol.preview import Preview
from batchwright.protocol.submission import Submission
from batchwright.refusal import Invalid
from batchwright_events.statuses import ENDED, Outcome, Role, Status
from batchwright_projections.views.attempts import EndedAttempt, ended_attempts
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.types import ErrorView, JobView, Listing, ThreadView

routes = Routes()

_MAX_KEY_LENGTH = 255


class FileSubmission(FileOptions, kw_only=True):
    submission: Annotated[str, Meta(description="The submission, as JSON.")]


class FilePreview(FileOptions, kw_only=True):
    job: Annotated[str, Meta(description="The job class whose Input reads the records.")]


class ErrorQuery(ShortListPaging):
    as_of: AsOf = None


class JobFilter(Paging):
    status: Status | None = None
    outcome: Outcome | None = None
    job: str | None = None
    created_by: str | None = None
    parent: str | None = None


class JobQuery(AsOfQuery):
    wait: Annotated[float, Meta(ge=0, le=3600, description="Answer once it has ended, or after these seconds.")] = 0
    or_paused: Annotated[bool, Meta(description="With `wait`, also answer once it is Paused.")] = False


@routes.add("POST", "/v1/jobs", Role.OPERATOR, status=201, takes=Submission, header="Idempotency-Key")
async def submit_job(call: Call) -> JobView:
    """Submit a job. With an `Idempotency-Key` header, sending it again answers with the same job."""
    id = await call.service.intake.submit(await call.body(), call.caller.name, key=_idempotency_key(call))
    return await call.service.job(id)


@routes.add("POST", "/v1/uploads", Role.OPERATOR, status=201, takes=Upload, header="Idempotency-Key")
async def submit_file(call: Call, query: FileSubmission) -> JobView:
    """Submit a job whose records are the file in the body, or those of a tar archive. A bad file creates nothing."""
    async with call.upload(query) as file:
        id = await call.service.intake.submit(query.submission.encode(), call.caller.name, file, _idempotency_key(call))
    return await call.service.job(id)


@routes.add("POST", "/v1/uploads/preview", Role.OPERATOR, takes=Upload)
async def preview_file(call: Call, query: FilePreview) -> Preview:
    """Show the first records of the file in the body, as a job would get them. Nothing is kept."""
    async with call.upload(query) as file:
        return await call.service.intake.preview(file, query.job)


@routes.add("POST", "/v1/jobs/{id}/clone", Role.OPERATOR, status=201, header="Idempotency-Key")
async def clone_job(call: Call, id: str, body: OptionChanges) -> JobView:
    """Submit a job with the same class, parameters and input. The clone of a dry run is real."""
    service, key = call.service, _idempotency_key(call)
    return await service.job(await clone(service, service.intake, id, given_fields(body), call.caller.name, key))


@routes.add("GET", "/v1/jobs", Role.VIEWER)
async def list_jobs(call: Call, query: JobFilter) -> Listing[JobView]:
    """List jobs, the newest first."""
    filters = {name: value for name, value in structs.asdict(query).items() if isinstance(value, str)}
    return await call.service.reader().jobs(filters, query.after or None, query.limit)


@routes.add("GET", "/v1/jobs/{id}", Role.VIEWER)
async def get_job(call: Call, id: str, query: JobQuery) -> JobView:
    """Show a job."""
    if query.wait and query.as_of is None:
        statuses = (*ENDED, Status.PAUSED) if query.or_paused else ENDED
        with anyio.move_on_after(query.wait):
            return await call.service.feeds.wait_until(id, lambda job: job.status in statuses)
    return job_view(await (await call.reader(id, query.as_of)).job(id))


@routes.add("PATCH", "/v1/jobs/{id}", Role.OPERATOR)
async def change_options(call: Call, id: str, body: OptionChanges) -> JobView:
    """Change a job's options. Once it has begun, only some can be changed."""
    await call.service.change_options(id, given_fields(body), call.caller.name)
    return await call.service.job(id)


@routes.add("POST", "/v1/jobs/{id}/start", Role.OPERATOR)
async def start_job(call: Call, id: str) -> JobView:
    """Start a New job, or one that is Scheduled for a date."""
    return await _continue_and_show(call, Start(id))


@routes.add("POST", "/v1/jobs/{id}/abort", Role.OPERATOR)
async def abort_job(call: Call, id: str) -> JobView:
    """End a job once its work in flight is recorded."""
    return await _execute_and_show(call, id, controls.Abort(id))


@routes.add("POST", "/v1/jobs/{id}/pause", Role.OPERATOR)
async def pause_job(call: Call, id: str) -> JobView:
    """Pause a job once its work in flight is recorded."""
    return await _execute_and_show(call, id, controls.Pause(id))


@routes.add("POST", "/v1/jobs/{id}/resume", Role.OPERATOR)
async def resume_job(call: Call, id: str, body: ResumeBody) -> JobView:
    """Go on with the Pending requests of a job that is Paused, Aborted or Failed."""
    return await _continue_and_show(call, controls.Resume(id, **structs.asdict(body)))


@routes.add("POST", "/v1/jobs/{id}/retry", Role.OPERATOR)
async def retry_job(call: Call, id: str, body: RetryBody) -> JobView:
    """Run the failed requests of a Completed job again, with its code as it is now."""
    return await _continue_and_show(call, controls.Retry(id, **structs.asdict(body)))


@routes.add("POST", "/v1/jobs/{id}/move", Role.OPERATOR)
async def move_job(call: Call, id: str, body: MoveBody) -> JobView:
    """Give a job another place in the flex queue."""
    return await _execute_and_show(call, id, controls.Move(id, **structs.asdict(body)))


@routes.add("GET", "/v1/jobs/{id}/threads", Role.VIEWER)
async def list_threads(call: Call, id: str, query: AsOfPaging) -> Listing[ThreadView]:
    """List the threads that a job has started."""
    return await (await call.reader(id, query.as_of)).threads(id, query.after, query.limit)


@routes.add("GET", "/v1/jobs/{id}/attempts", Role.VIEWER)
async def list_attempts(call: Call, id: str, query: Paging) -> Listing[EndedAttempt]:
    """List a job's attempts at chunks, as they ended."""
    await call.service.job(id)
    return await ended_attempts(call.service.store, id, query.after, query.limit)


@routes.add("GET", "/v1/jobs/{id}/errors", Role.VIEWER)
async def list_errors(call: Call, id: str, query: ErrorQuery) -> Listing[ErrorView]:
    """List a job's failures by cause, the most common first."""
    reader = await call.reader(id, query.as_of, with_requests=True)
    errors = query.page_of((await reader.errors(id)).items)
    if (await reader.job(id)).spec.undoes and call.caller.role.covers(Role.OPERATOR):
        requests = await reader.requests_of(id)
        for error in errors.items:  # Only a request's own message shows the row's values.
            error.message = (error.example and (await requests.one(error.example)).message) or error.message
    return errors


@routes.add("GET", "/v1/jobs/{id}/stream", Role.VIEWER, streams=(streams.MEDIA_TYPE,), header="Last-Event-ID")
async def watch_job(call: Call, id: str) -> Response:
    """Stream the job's view as `event: job`: at each status change, and up to 10 times a second. Closes at its end."""
    job, seen = await call.service.job(id), streams.last_event_id(call.request)
    if job.status in ENDED and seen == job.position:
        return Response(status_code=204)  # This status tells a browser not to reconnect.

    async def frames() -> AsyncGenerator[bytes]:
        async with aclosing(call.service.feeds.watch(id)) as snapshots:
            async for snapshot in snapshots:
                yield streams.frame(snapshot.view.position, snapshot.json, b"job")

    return streams.Stream(call, frames())


async def _execute_and_show(call: Call, id: str, command: Command) -> JobView:
    await call.execute(command)
    return await call.service.job(id)


async def _continue_and_show(call: Call, command: Start | controls.Resume | controls.Retry) -> JobView:
    await call.service.continue_job(command, call.caller.name)
    return await call.service.job(command.job)


def _idempotency_key(call: Call) -> str | None:
    key = call.request.headers.get("idempotency-key") or None
    if key and len(key) > _MAX_KEY_LENGTH:
        raise Invalid(f"An Idempotency-Key can have at most {_MAX_KEY_LENGTH} characters.")
    return key
