"""Queries about jobs. They read a store's rows, and so see only what has been committed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime

from batchwright_events.store import Store
from batchwright_projections.folds.indexes import ALL_JOBS, JOB_INDEX, index_scope
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.folds.threads import THREADS
from batchwright_projections.job_ids import job_id
from batchwright_projections.lookup import Missing, find_job
from batchwright_projections.rows import Rows, T, Table
from batchwright_projections.views.errors import errors_of
from batchwright_projections.views.jobs import job_view, thread_view
from batchwright_projections.views.requests import RequestFilter, Requests
from batchwright_projections.views.statistics import StatisticsView, statistics_view
from batchwright_projections.views.types import ErrorView, JobView, Listing, RequestView, ThreadView

# A search stops after this many blocks, so a page can be empty and still have a next page.
_BLOCKS_SEARCHED_AT_ONCE = 250
_JOBS_AT_ONCE = 100


class Reader:
    """The read side of a ledger. A reader caches the rows that it has read, so make a new one for each query."""

    def __init__(self, store: Store, rows: Rows | None = None) -> None:
        self.store, self.rows = store, rows or Rows(store)

    async def row(self, table: Table[T], scope: str = "", number: int = 0) -> T:
        return await self.rows.resolve(self.rows.get, table, scope, number)

    async def job(self, id: str) -> Job:
        return await self.rows.resolve(find_job, self.rows, id)

    async def job_or_none(self, id: str) -> Job | None:
        """Return a job that may have been pruned, or None if it has."""
        return await self.rows.resolve(self.rows.find, JOBS, id)

    async def jobs(self, filters: dict[str, str], after: int | None, limit: int) -> Listing[JobView]:
        """Return a page of the jobs that match every filter, newest first.

        Each filter's index skips ahead to where the others have reached, so one selective filter makes the query quick.
        """
        scopes = [index_scope(*pair) for pair in filters.items()] or [ALL_JOBS]
        numbers: list[int] = []
        while len(numbers) <= limit:
            pages = [
                await self.store.scan(JOB_INDEX.name, scope, after, limit + 1, descending=True) for scope in scopes
            ]
            numbers += [number for number in pages[0] if all(number in page for page in pages[1:])]
            ends_of_full_pages = [min(page) for page in pages if len(page) > limit]
            if not ends_of_full_pages or not all(pages):
                break
            after = min(max(ends_of_full_pages), *(max(page) + 1 for page in pages))
        jobs = [await self.job_or_none(job_id(number)) for number in numbers[:limit]]
        items = [job_view(job) for job in jobs if job]  # A job may have been pruned since the index was read.
        return Listing(items, str(numbers[limit - 1]) if len(numbers) > limit else None)

    async def jobs_with(self, **filters: str) -> AsyncGenerator[Job]:
        """Yield the jobs that pass the filters, the newest first."""
        cursor = None
        while True:
            page = await self.jobs(filters, cursor, _JOBS_AT_ONCE)
            for view in page.items:
                yield await self.job(view.id)
            if page.next is None:
                return
            cursor = int(page.next)

    async def flex_queue(self) -> Listing[JobView]:
        return Listing([job_view(await self.job(id)) for id in (await self.row(QUEUE)).flex])

    async def threads(self, id: str, after: int, limit: int) -> Listing[ThreadView]:
        job = await self.job(id)
        numbers = range(after + 1, min(after + limit, job.threads.started) + 1)
        threads = await self.rows.resolve(self.rows.many, THREADS, id, numbers)
        more = after + limit < job.threads.started
        return Listing([thread_view(job, thread) for thread in threads.values()], str(after + limit) if more else None)

    async def requests_of(self, id: str, number: int | None = None) -> Requests:
        """Return access to a job's requests. If `number` is given, raise Missing unless the job has that request."""
        job = await self.job(id)
        if number is not None and not 1 <= number <= job.records.requests:
            raise Missing(f"{id} has no request {number}. It has {job.records.requests:,}, numbered from 1.")
        return Requests(self.store, self.rows, job)

    async def requests(self, id: str, wanted: RequestFilter, after: int, limit: int) -> Listing[RequestView]:
        """Return a page of the job's requests that pass the filter, beginning after request number `after`."""
        items: list[RequestView] = []
        requests = await self.requests_of(id)
        async with aclosing(requests.select(wanted, after, limit + 1)) as batches:
            async for views in batches:
                items += views
                if len(items) > limit:
                    return Listing(items[:limit], str(items[limit - 1].number))
                if wanted.search and requests.blocks_examined == _BLOCKS_SEARCHED_AT_ONCE:
                    return Listing(items, str(requests.examined_up_to))
        return Listing(items)

    async def errors(self, id: str) -> Listing[ErrorView]:
        return Listing(await errors_of(self.store, self.rows, await self.job(id)))

    async def statistics(self, now: datetime, minutes: int) -> StatisticsView:
        return await self.rows.resolve(statistics_view, self.rows, now, minutes)
