"""Routes for a job's requests."""

from typing import Annotated, Literal

from msgspec import Meta
from starlette.responses import Response, StreamingResponse

from batchwright.api import downloads
from batchwright.api.call import Call
from batchwright.api.query_strings import AsOfPaging, AsOfQuery, FileOptions, ShortListPaging
from batchwright.api.routes import Routes
from batchwright.app.upload import Upload
from batchwright.engine.commands.controls import CorrectInput
from batchwright.engine.commands.submissions import open_for_requests
from batchwright.protocol.formats import Format
from batchwright.protocol.http import CorrectionBody
from batchwright_events.statuses import RequestStatus, Role
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.requests import RequestFilter
from batchwright_projections.views.types import JobView, Listing, RequestEvent, RequestView

routes = Routes()

_DOWNLOADS = {"csv": (downloads.as_csv, Format.CSV), "jsonl": (downloads.as_json_lines, Format.JSONL)}


class RequestQuery(AsOfPaging):
    status: RequestStatus | None = None
    key: str | None = None
    repeated: bool | None = None
    search: (
        Annotated[str, Meta(max_length=200, description="Text in its input, message or error type, or #17.")] | None
    ) = None
    cause: Annotated[str, Meta(description="The `id` of one of the job's errors.")] | None = None
    format: Literal["json", "csv", "jsonl"] = "json"


@routes.add("POST", "/v1/jobs/{id}/requests", Role.OPERATOR, takes=Upload)
async def add_requests(call: Call, id: str, query: FileOptions) -> JobView:
    """Add the records in the body to a New job: all of them, or none."""
    open_for_requests(await call.service.reader().job(id))  # Refuse now, before a large body is read for nothing.
    async with call.upload(query) as file:
        await call.service.intake.add_requests(id, file, call.caller.name)
    return await call.service.job(id)


@routes.add("GET", "/v1/jobs/{id}/requests", Role.VIEWER, streams=(Format.CSV, Format.JSONL))
async def list_requests(call: Call, id: str, query: RequestQuery) -> Listing[RequestView] | Response:
    """List a job's requests. With `format` csv or jsonl, download all that match."""
    reader = await _reader(call, id, query.as_of)
    wanted = RequestFilter(query.status, query.key, query.repeated, query.search, query.cause)
    if query.format == "json":
        return await reader.requests(id, wanted, query.after, query.limit)
    encode, media_type = _DOWNLOADS[query.format]
    batches = (await reader.requests_of(id)).select(wanted, query.after)
    batches = downloads.throttle(batches, call.service.feeds.is_busy)
    headers = {"Content-Disposition": f'attachment; filename="{id}.{query.format}"'}
    return StreamingResponse(encode(batches), headers=headers, media_type=media_type)


@routes.add("GET", "/v1/jobs/{id}/requests/{number}", Role.VIEWER)
async def get_request(call: Call, id: str, number: int, query: AsOfQuery) -> RequestView:
    """Show one request."""
    reader = await _reader(call, id, query.as_of)
    return await (await reader.requests_of(id, number)).one(number)


@routes.add("PATCH", "/v1/jobs/{id}/requests/{number}", Role.OPERATOR)
async def correct_request(call: Call, id: str, number: int, body: CorrectionBody) -> RequestView:
    """Give a failed request another input, for its next retry."""
    requests = await call.service.reader().requests_of(id, number)
    await call.execute(CorrectInput(id, number, await requests.corrected(number, body.input)))
    return await (await call.service.reader().requests_of(id, number)).one(number)


@routes.add("GET", "/v1/jobs/{id}/requests/{number}/history", Role.VIEWER)
async def get_request_history(call: Call, id: str, number: int, query: ShortListPaging) -> Listing[RequestEvent]:
    """List a request's starts, ends, corrections and retries."""
    reader = await _reader(call, id, None)
    requests = await reader.requests_of(id, number)
    return query.page_of(await requests.history(number))


async def _reader(call: Call, id: str, as_of: str | None) -> Reader:
    """Return a reader of the job's requests. Those of an undo are another job's changes, which viewers may not see."""
    if (await call.service.reader().job(id)).spec.undoes:
        call.require(Role.OPERATOR)
    return await call.reader(id, as_of, with_requests=True)
