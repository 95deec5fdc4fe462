"""The route for a job's results."""

from functools import partial

from starlette.responses import FileResponse, Response

from batchwright.api import downloads
from batchwright.api.call import Call
from batchwright.api.query_strings import QueryString
from batchwright.api.routes import Routes
from batchwright.exports.writers import write_results
from batchwright.protocol.results import MEDIA_TYPES, ResultFormat
from batchwright.refusal import Gone, Invalid
from batchwright_events.statuses import Role
from batchwright_projections.views.results import Results

routes = Routes()


class ResultsQuery(QueryString):
    format: ResultFormat = "jsonl"


@routes.add("GET", "/v1/jobs/{id}/results", Role.VIEWER, streams=tuple(MEDIA_TYPES.values()))
async def download_results(call: Call, id: str, query: ResultsQuery) -> Response:
    """Download a row for each request, in order: its input, what the job's code returned, its status and its error."""
    job = await call.service.reader().job(id)
    if job.options.avoid_requests:
        raise Invalid(f"{id} ran with avoid_requests, so it kept no results. Its requests have their statuses.")
    if job.spec.undoes:
        raise Invalid(f"{id} is an undo, and has no results. Its requests and its changes show what it did.")
    if job.records.is_erased:
        raise Gone(f"The records and results of {id} have been erased.")
    # The file is finished before the answer begins, so that a refusal can still be sent, and the length is known.
    scratch = call.resources.enter_context(call.service.folder.scratch())
    with (scratch / "results").open("wb") as file:
        pace = partial(downloads.throttle, is_busy=call.service.feeds.is_busy)
        await write_results(Results(call.service.store, job), query.format, file, scratch, pace)
    return FileResponse(file.name, media_type=MEDIA_TYPES[query.format], filename=f"{id}-results.{query.format}")
