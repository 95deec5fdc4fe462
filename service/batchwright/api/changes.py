"""Routes for the rows that jobs changed, and for taking those changes back."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from msgspec import Meta
from starlette.responses import Response, StreamingResponse

from batchwright.api import downloads
from batchwright.api.call import Call
from batchwright.api.query_strings import Paging
from batchwright.api.routes import Routes
from batchwright.protocol.formats import Format
from batchwright.protocol.submission import UndoSubmission
from batchwright.refusal import Gone
from batchwright_events.statuses import Role
from batchwright_events.types import Change
from batchwright_projections.views.changes import ChangeFilter, RowChange, changes_of, row_history, select_changes
from batchwright_projections.views.types import JobView, Listing

routes = Routes()
_DOWNLOADS = {"csv": (downloads.changes_as_csv, Format.CSV), "jsonl": (downloads.as_json_lines, Format.JSONL)}
_Key = Annotated[str, Meta(description="A row's key. A composite one has commas between its parts.")]


class ChangeQuery(Paging):
    table: str | None = None
    key: _Key | None = None
    format: Literal["json", "csv", "jsonl"] = "json"


class RowQuery(Paging, kw_only=True):
    table: str
    key: _Key


@routes.add("GET", "/v1/jobs/{id}/changes", Role.VIEWER, streams=(Format.CSV, Format.JSONL))
async def list_changes(call: Call, id: str, query: ChangeQuery) -> Listing[Change] | Response:
    """List the rows that an undoable job changed, which takes the operator role, or that a dry run would have.

    With `format` csv or jsonl, download all that match.
    """
    job, store = await call.service.reader().job(id), call.service.store
    if job.spec.undoes or (job.options.undoable and not job.options.dry_run):
        call.require(Role.OPERATOR)
        if job.changes.are_erased:
            raise Gone(f"The changes of {id} have been erased.")
    wanted = ChangeFilter(query.table, query.key)
    if query.format == "json":
        return await changes_of(store, id, wanted, query.after, query.limit)

    async def batches() -> AsyncGenerator[list[Change]]:
        async with aclosing(select_changes(store, id, wanted, query.after)) as found:
            async for batch in found:
                yield [each.change for each in batch]

    encode, media_type = _DOWNLOADS[query.format]
    headers = {"Content-Disposition": f'attachment; filename="{id}-changes.{query.format}"'}
    body = encode(downloads.throttle(batches(), call.service.feeds.is_busy))
    return StreamingResponse(body, headers=headers, media_type=media_type)


@routes.add("GET", "/v1/rows/changes", Role.OPERATOR)
async def list_row_changes(call: Call, query: RowQuery) -> Listing[RowChange]:
    """List one row's changes by every undoable job, the oldest first."""
    return query.page_of(await row_history(call.service.store, ChangeFilter(query.table, query.key)))


@routes.add("POST", "/v1/jobs/{id}/undo", Role.OPERATOR, status=201, takes=UndoSubmission)
async def undo_job(call: Call, id: str) -> JobView:
    """Submit a job that takes an ended job's changes back, and answer with the new job."""
    return await call.service.job(await call.service.undo(id, await call.body() or b"{}", call.caller.name))
