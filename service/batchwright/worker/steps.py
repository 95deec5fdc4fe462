"""The attempts that are not chunks: `start`, `finish` and the hooks."""

import time
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import chain, islice
from typing import Any

import msgspec

from batchwright import bounds
from batchwright.authoring.context import JobError
from batchwright.authoring.errors import LimitExceeded, UsageError
from batchwright.authoring.query import Query, Soql
from batchwright.databases.troubles import Blocked, Collision, Outage
from batchwright.logs import redact
from batchwright.settings import DEFAULT_DATABASE, SALESFORCE
from batchwright.sources import soql
from batchwright.sources.pages import pages_of, pages_per_commit
from batchwright.sources.queries import Scan
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import JobContext
from batchwright.worker.intake import query_of
from batchwright.worker.parts import Part, Prepared
from batchwright.worker.protocol import StorePages
from batchwright_events import spans, values
from batchwright_events.facts import KeyedSource
from batchwright_events.statuses import Phase

_PROGRESS_S = 0.25


def run_step(attempt: Attempt) -> None:
    attempt.governor.watch_heap()
    work = {Phase.START: _prepare, Phase.FINISH: _finish, Phase.ON_ERROR: _on_error}.get(attempt.order.phase, _hook)
    attempt.transact(work, attempt.workplace.lane(attempt.order, 0))


def _hook(ctx: JobContext) -> Part:
    ctx.hook(ctx.attempt.order.phase)
    return Part()


def _on_error(ctx: JobContext) -> Part:
    for phase, failure in ctx.attempt.order.errors:
        error = JobError(phase.value, failure.type, failure.message, failure.traceback, spans.unpack(failure.numbers))
        ctx.hook("on_error", error)
    return Part()


def _finish(ctx: JobContext) -> Part:
    try:
        result = values.to_json(ctx.call("finish"))
    except values.UnstorableValue as error:
        raise UsageError(f"What finish returned cannot be the job's result: {error}.") from None
    if len(data := msgspec.json.encode(result)) > bounds.RESULT_BYTES:
        raise UsageError(
            f"A job's result can take at most {bounds.megabytes(bounds.RESULT_BYTES)}. Write the rest to a table."
        )
    return Part(result=_masked(result) if redact(text := data.decode()) != text else result)


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(key): _masked(item) for key, item in value.items()}
    return [*map(_masked, value)] if isinstance(value, list) else redact(value) if isinstance(value, str) else value


def _prepare(ctx: JobContext) -> Part:
    try:
        ctx.hook("before_prepare")
        prepared = _fix_records(ctx)
        ctx.hook("after_prepare")
    except (Blocked, Collision):  # pages may have gone out already, so the engine must begin it afresh
        ctx.transaction.close()
        raise Outage("Preparing is waiting for a lock on the database.") from None
    return Part(prepared=prepared)


def _fix_records(ctx: JobContext) -> Prepared:
    spec = ctx.attempt.order.spec
    if spec.origin == "requests":
        return Prepared()
    source = query_of(spec.query) if spec.query else ctx.call("start")
    if isinstance(source, Soql):
        selection = soql.Select(source)
        ids = (record["Id"] for record in _watched(ctx, ctx.salesforce.read_freely(selection.ids())))
        return Prepared(KeyedSource(SALESFORCE, selection.text, b"", ["Id"], is_soql=True), count=_store(ctx, ids))
    if isinstance(source, Query):
        ctx.transaction.close()  # what `start` read is done with, and the scan needs the turn that it may hold
        ctx.attempt.governor.close()  # the scan is free
        return _scan(ctx, source)
    if source is None or isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable | AsyncIterable):
        raise UsageError(f"start must return a Query or an iterable of records, not {type(source).__name__}.")
    if isinstance(source, AsyncIterable):
        source = _pull(ctx, source)
    return Prepared(count=_store(ctx, _watched(ctx, source), typed=ctx.attempt.converter is not None))


def _scan(ctx: JobContext, query: Query) -> Prepared:
    pool = ctx.pool(query.database or DEFAULT_DATABASE)
    with pool.borrow() as connection:
        connection.begin(write=False)
        scan = Scan(connection, query, pool.name)
        count = _store(ctx, chain.from_iterable(scan.records()))
    return Prepared(scan.source, scan.key if query.snapshot else [], scan.warnings, count)


def _pull(ctx: JobContext, source: AsyncIterable[Any]) -> Iterator[Any]:
    records, end = aiter(source), object()

    async def take() -> Any:
        return await anext(records, end)

    while (record := ctx.lane.wait_for(take())) is not end:
        yield record


def _watched(ctx: JobContext, records: Iterable[Any]) -> Iterator[Any]:
    """A generator that yields now and then is making progress, however long it runs."""
    if isinstance(records, list | tuple | range | set):
        yield from records
        return
    told_at = time.monotonic()
    for record in records:
        yield _as_it_is_now(record)
        if time.monotonic() - told_at > _PROGRESS_S:
            told_at = time.monotonic()
            ctx.attempt.workplace.link.progress()


def _as_it_is_now(record: Any) -> Any:
    """A generator may yield the same dict again and again, changing it in between."""
    if isinstance(record, dict | list):
        parts = record.values() if isinstance(record, dict) else record
        return deepcopy(record) if any(isinstance(part, dict | list | set) for part in parts) else record.copy()
    return record


def _store(ctx: JobContext, records: Iterable[Any], *, typed: bool = False) -> int:
    """Returns how many there are. A dry run stores only its sample, and counts the rest."""
    workplace, source = ctx.attempt.workplace, iter(records)
    count = 0
    for pages in pages_per_commit(pages_of(islice(source, ctx.attempt.order.spec.options.sample), typed=typed)):
        _check_count(ctx, count := count + sum(page.count for page in pages))
        workplace.link.send(StorePages(pages))
    while more := len(list(islice(source, 10_000))):
        _check_count(ctx, count := count + more)
        workplace.link.progress()
    return count


def _check_count(ctx: JobContext, count: int) -> None:
    if count > (most := ctx.attempt.workplace.setup.max_records):
        raise LimitExceeded(f"The source has more than {most:,} records (max_records). Narrow it.")
