"""Preparing: calling `start`, and sending the records or keys that it gives to the ledger."""

import time
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from batchwright.authoring.errors import LimitExceeded, UsageError
from batchwright.authoring.query import Query, Soql
from batchwright.databases.errors import LockTimeout, Outage, SerializationConflict
from batchwright.databases.stored import Annotator
from batchwright.databases.transaction import find_origins
from batchwright.protocol.messages import StorePages
from batchwright.protocol.report import Prepared
from batchwright.settings import DEFAULT_DATABASE, SALESFORCE
from batchwright.sources import soql
from batchwright.sources.pages import pages_of, pages_per_commit
from batchwright.sources.queries import Scan
from batchwright.worker.context import call_hook, call_method
from batchwright.worker.intake import query_of
from batchwright.worker.salesforce import OrgSession
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.facts import KeyedSource

_PROGRESS_S = 0.25


def prepare(unit: UnitOfWork) -> Prepared:
    try:
        call_hook(unit, "before_prepare")
        prepared = _fix_records(unit)
        call_hook(unit, "after_prepare")
    except (LockTimeout, SerializationConflict):  # Pages may have gone out already, so the engine must begin afresh.
        unit.transaction.roll_back()
        raise Outage("Preparing is waiting for a lock on the database.") from None
    return prepared


def _fix_records(unit: UnitOfWork) -> Prepared:
    spec = unit.scope.spec
    if spec.origin == "requests":
        return Prepared()
    # What start has set going may be what its records come from, so it is not waited for.
    source = query_of(spec.query) if spec.query else call_method(unit, "start", waits=False)
    if isinstance(source, Soql):
        selection = soql.Select(source)
        ids = (record["Id"] for record in _watched(unit, OrgSession(lambda: unit).read_freely(selection.ids())))
        return Prepared(KeyedSource(SALESFORCE, selection.text, b"", ["Id"], is_soql=True), count=_store(unit, ids))
    if isinstance(source, Query):
        unit.transaction.roll_back()  # The scan needs the lock that start's own reads may hold.
        unit.scope.governor.close()  # The scan counts against no limit.
        return _scan(unit, source)
    if source is None or isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable | AsyncIterable):
        raise UsageError(f"start must return a Query or an iterable of records, not {type(source).__name__}.")
    return _store_iterable(unit, _pull(unit, source) if isinstance(source, AsyncIterable) else source)


def _scan(unit: UnitOfWork, query: Query) -> Prepared:
    pool = unit.pool(query.database or DEFAULT_DATABASE)
    with pool.borrow() as connection:
        connection.begin(write=False)
        scan, annotator = Scan(connection, query, pool.name), Annotator(partial(find_origins, connection))
        records = chain.from_iterable(scan.records())
        count = _store(
            unit, map(annotator.annotate, records) if query.snapshot else records, are_small=not query.snapshot
        )
    return Prepared(scan.source, scan.key if query.snapshot else [], scan.warnings, count, annotator.layouts)


def _store_iterable(unit: UnitOfWork, source: Iterable[Any]) -> Prepared:
    transaction, typed = unit.transaction, hasattr(unit.scope.cls, "Input")
    annotator = Annotator(transaction.origins, lambda: transaction.reads if transaction.sessions else None, typed=typed)
    # A generator may yield the same dict again and again, changing it in between. Annotating makes a copy.
    is_plain = isinstance(source, range) or (isinstance(source, list | tuple | set) and not transaction.sessions)
    records = source if is_plain else map(annotator.annotate, _watched(unit, source))
    count = _store(unit, records, typed=typed, are_small=isinstance(source, range))
    return Prepared(count=count, layouts=annotator.layouts)


def _pull(unit: UnitOfWork, source: AsyncIterable[Any]) -> Iterator[Any]:
    records, end = aiter(source), object()

    async def take() -> Any:
        return await anext(records, end)

    while (record := unit.lane.wait_for(take())) is not end:
        yield record


def _watched(unit: UnitOfWork, records: Iterable[Any]) -> Iterator[Any]:
    """A generator that yields now and then is making progress, however long it runs."""
    told_at = time.monotonic()
    for record in records:
        yield record
        if time.monotonic() - told_at > _PROGRESS_S:
            told_at = time.monotonic()
            unit.progress()


def _store(unit: UnitOfWork, records: Iterable[Any], *, typed: bool = False, are_small: bool = False) -> int:
    """Return how many there are. A dry run stores only its sample, and counts the rest."""
    link, source, count = unit.scope.environment.link, iter(records), 0
    sample = islice(source, unit.scope.spec.options.sample)
    for pages in pages_per_commit(pages_of(sample, typed=typed, are_small=are_small)):
        _check_count(unit, count := count + sum(page.count for page in pages))
        link.send(StorePages(pages))
    while more := sum(1 for _ in islice(source, 10_000)):
        _check_count(unit, count := count + more)
        link.progress()
    return count


def _check_count(unit: UnitOfWork, count: int) -> None:
    if count > (most := unit.scope.environment.setup.max_records):
        raise LimitExceeded(f"The source has more than {most:,} records (max_records). Narrow it.")
