"""Routes for the ledger itself: its events, a job's history and report, and pruning."""

from collections.abc import AsyncGenerator
from datetime import timedelta
from functools import partial
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta
from starlette.responses import Response

from batchwright.api import streams
from batchwright.api.call import Call
from batchwright.api.query_strings import Cursor, Paging, QueryString
from batchwright.api.routes import Routes
from batchwright.protocol.http import EventView, PruneBody
from batchwright.refusal import Gone, Invalid, WrongStatus
from batchwright.runtime.pruning import prune_named, prune_older
from batchwright_events.statuses import Role
from batchwright_projections.folds.pruning import PRUNING
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.views.history import HistoryLine, history
from batchwright_projections.views.report import JobReport, report_of
from batchwright_projections.views.types import Listing, PruneResult

routes = Routes()

_EVENTS_PER_READ = 200
_BATCHING_DELAY_S = 0.05


LastHash = Annotated[str, Meta(description="The hash of the event at `after`, to be told of a restore.")] | None


class EventPaging(Paging):
    job: str | None = None
    hash: LastHash = None


class EventFilter(QueryString):
    job: str | None = None
    after: Cursor = 0
    hash: LastHash = None


class HistoryPaging(Paging):
    chunks: bool = False


@routes.add("GET", "/v1/events", Role.VIEWER)
async def list_events(call: Call, query: EventPaging) -> Listing[EventView]:
    """List the ledger's events in order."""
    await _check_not_pruned(call, query.job, query.after)
    await _check_same_event(call, query.after, query.hash)
    entries = await call.service.store.entries(query.after, query.limit + 1, query.job)
    documents: list[Any] = [entry.document() for entry in entries[: query.limit]]
    return Listing(documents, str(entries[-2].position) if len(entries) > query.limit else None)


@routes.add("GET", "/v1/events/stream", Role.VIEWER, streams=(streams.MEDIA_TYPE,), header="Last-Event-ID")
async def follow_events(call: Call, query: EventFilter) -> Response:
    """Stream the ledger's events, each with its position as its `id`. `Last-Event-ID` takes the place of `after`."""
    store, feeds = call.service.store, call.service.feeds
    seen = streams.last_event_id(call.request)
    start, head = query.after if seen is None else seen, await store.head()
    # A browser reconnects with the same URL, so its hash is still that of `after`, and not of `Last-Event-ID`.
    hash_position = query.after or start
    await _check_same_event(call, hash_position, query.hash)
    if start > head.position:
        raise Invalid(
            f"The ledger ends at position {head.position}, so {start} is from another one.", "unknown_position"
        )
    await _check_not_pruned(call, query.job, start)
    # Without a hash, nothing says whether the client saw its position before the last restore or after it.
    restored_at = (await call.service.reader().row(QUEUE)).restored_at
    known = hash_position if query.hash else 0
    restores = await store.entries_at([restored_at]) if known < restored_at <= start else []

    async def frames(after: int) -> AsyncGenerator[bytes]:
        yield b": open\n\n"
        for entry in restores:
            yield streams.frame(after, msgspec.json.encode(entry.document()), b"restored")
        while not feeds.closed:
            committed = feeds.committed
            if entries := await store.entries(after, _EVENTS_PER_READ, query.job):
                if after and query.job is None and entries[0].position != after + 1:
                    return  # Pruning overtook this stream. The client is told so when it reconnects.
                after = entries[-1].position
                yield b"".join(streams.frame(each.position, msgspec.json.encode(each.document())) for each in entries)
            if len(entries) < _EVENTS_PER_READ:
                await committed.wait()
                # A busy ledger commits a thousand times a second, so let events gather before reading again.
                await anyio.sleep(_BATCHING_DELAY_S)

    return streams.Stream(call, frames(start))


@routes.add("GET", "/v1/jobs/{id}/history", Role.VIEWER)
async def get_history(call: Call, id: str, query: HistoryPaging) -> Listing[HistoryLine]:
    """Tell who did what to a job, and when. A run of chunks is one line, unless `chunks` is set."""
    await call.service.job(id)
    return await history(call.service.store, id, query.after, query.limit, chunks=query.chunks)


@routes.add("GET", "/v1/jobs/{id}/report", Role.VIEWER)
async def get_report(call: Call, id: str) -> JobReport:
    """Report on a job: its counts, runs, who acted, its code, its recoveries, and what may have been repeated."""
    return await report_of(call.service.reader(), id)


@routes.add("POST", "/v1/prune", Role.ADMIN)
async def prune(call: Call, body: PruneBody) -> PruneResult:
    """Erase ended jobs, or only their records and state."""
    service, execute = call.service, partial(call.service.execute, actor=call.caller.name)
    if body.jobs is not None and body.older_than_days is None:
        return await prune_named(execute, body.jobs, only_payloads=body.only_payloads)
    if body.jobs is None and body.older_than_days is not None:
        before = service.clock.now() - timedelta(body.older_than_days)
        return await prune_older(execute, service.store, before, only_payloads=body.only_payloads)
    raise Invalid("Say what to prune, with either `jobs` or `older_than_days`.")


async def _check_not_pruned(call: Call, job: str | None, after: int) -> None:
    """Raise if the job is unknown or pruned. Without a job, raise if events after `after` have been pruned."""
    reader = call.service.reader()
    if job is not None:
        await reader.job(job)
    elif 0 < after < (cut := (await reader.row(PRUNING)).cut):
        raise Gone(f"The events up to position {cut} have been pruned. Go on from there, or leave the position out.")


async def _check_same_event(call: Call, position: int, hash: str | None) -> None:
    """Raise if the client has seen another event at this position than the ledger has now."""
    if hash is None or position <= (await call.service.reader().row(PRUNING)).cut:
        return
    if hash not in [entry.hash.hex() for entry in await call.service.store.entries_at([position])]:
        restored_at = (await call.service.reader().row(QUEUE)).restored_at
        if restored_at:
            why = f"It was restored from a backup that ends at position {restored_at - 1}, so go on from there."
        else:
            why = "The hash is from another ledger, so read this one from its start."
        raise WrongStatus(f"The ledger does not have that event at position {position}. {why}", "restored")
