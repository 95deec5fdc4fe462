"""Building the order that tells a worker to run an attempt.

`plan_attempt` reads the rows as they are when the attempt starts. `Orders.complete` then adds the payloads, outside the
commit loop.
"""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import AsyncIterator, Container
from typing import NamedTuple

import msgspec
from msgspec import Raw, structs

from batchwright import bounds
from batchwright.engine.contention import lock_timeout_for
from batchwright.engine.lifecycle import outcome_of
from batchwright.engine.state import State
from batchwright.protocol.messages import Answer, Chunk, PriorAttempts, RunAttempt
from batchwright.runtime.last_success import last_success
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event, LedgerError
from batchwright_events.records import Origin, decode_records
from batchwright_events.statuses import Phase
from batchwright_events.store import Store, walk
from batchwright_events.types import Failure
from batchwright_projections.folds.blocks import BLOCKS, block_of, blocks_of
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.types import JobView

_CACHED_BYTES = 16 * bounds.MB
_CACHED_PAGES = 128


class Plan(NamedTuple):
    """An order that still lacks its payloads, and where in the ledger to find them."""

    order: RunAttempt
    pages: list[tuple[int, int]]  # Each page is given by its first request and the position of its payload.
    state_at: int | None  # A Stateful job's latest state is the payload at this position.
    errors_at: int | None  # The failures for on_error are in the event at this position.
    reported: Container[str] = ()  # The hook has already seen these causes.


def plan_attempt(state: State, job_id: str, started: e.AttemptStarted, position: int) -> Plan:
    job = state.job(job_id)
    attempt = job.attempts[started.attempt]
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(started.numbers))
    chunk, view = Chunk(started.numbers, size=started.chunk_size), job_view(job)
    if any(block.states for block in blocks.values()):
        requests = ((number, blocks[block_of(number)].states.get(number)) for number in spans.unpack(started.numbers))
        chunk.prior_attempts = {
            number: PriorAttempts(
                request.attempts, request.corrected_at, request.has_called_out, list(request.remembered)
            )
            for number, request in requests
            if request
        }
    if started.phase is Phase.ON_END and (stop := job.stop.requested):  # The hook sees the job as it is about to be.
        view.status, view.outcome, view.stopping = stop.status, outcome_of(job, stop.status), False
        view.ended_at = attempt.at
    order = _order(job, started.phase, view)
    order.attempt, order.position, order.thread, order.chunk = started.attempt, position, started.thread, chunk
    order.lock_timeout_s = lock_timeout_for(job, attempt)
    pages = sorted({page for block in blocks.values() for page in block.pages})
    reported = {cause for cause, at in job.run.first_failed_at.items() if at != started.about}
    return Plan(order, pages, None if started.phase is Phase.START else job.output.state_at, started.about, reported)


def plan_throttle_question(job: Job) -> Plan:
    order = _order(job, Phase.CHUNK, job_view(job))
    order.only_asks_throttle = True
    return Plan(order, [], job.output.state_at, None)


def _order(job: Job, phase: Phase, view: JobView) -> RunAttempt:
    return RunAttempt(
        attempt="",
        position=job.position,
        phase=phase,
        job_id=job.id,
        uid=job.uid,
        run=job.run.number,
        spec=structs.replace(job.spec, params={"overwrite": True}) if job.run.overwrite else job.spec,
        view=Raw(msgspec.msgpack.encode(view)),
        source=job.records.source,
        key=job.records.key,
        writes=list(job.output.written_databases),
        is_probe=job.is_probing,
        layouts=job.records.layouts,
        allowed_at=job.allowed_at,
    )


class _Page(NamedTuple):
    records: list[Raw]
    origin: Origin | None
    size: int


class Orders:
    """Loads the payloads that orders need. A page usually holds several chunks, so recent pages are cached."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pages: OrderedDict[int, _Page] = OrderedDict()
        self._size = 0

    async def complete(self, plan: Plan) -> RunAttempt:
        """Add the records, the state and the errors to the plan's order, and return that order."""
        order = plan.order
        if order.chunk.numbers:
            await self._fill(order.chunk, plan.pages)
        if plan.state_at:
            order.state = await self._payload(plan.state_at)
        if plan.errors_at:
            [entry] = await self._store.entries_at([plan.errors_at])
            errors = _errors_in(entry.event())
            order.errors = [(phase, failure) for phase, failure in errors if failure.cause not in plan.reported]
        return order

    async def changes(self, job: str, after: int) -> Answer:
        """Answer an undo with the next payloads of a job's changes. There are none after the last."""
        payloads: list[tuple[int, bytes]] = []
        async for entries in walk(self._store, after, job):
            for entry in entries:
                if entry.type == e.ChangesRecorded.TYPE:
                    if (payload := await self._store.payload(entry.position)) is None:
                        return Answer(granted=False)
                    payloads.append((entry.position, payload))
                    if sum(len(data) for _, data in payloads) > bounds.MB:
                        return Answer(granted=True, payloads=payloads)
            if payloads:
                break
        # Pruning may have cut the job's events off the log.
        return Answer(granted=bool(await self._store.rows(JOBS.name, job, [0])), payloads=payloads)

    async def last_success(self, job: str) -> Answer:
        view = await last_success(Reader(self._store), job)
        return Answer(granted=True, payloads=[(view.position, msgspec.msgpack.encode(view))] if view else [])

    async def _fill(self, chunk: Chunk, pages: list[tuple[int, int]]) -> None:
        """Load the chunk's records. Very large records shorten the chunk, and the requests left out run next."""
        records: list[Raw] = []
        size_bytes = 0
        async for number, page, wanted in self._page_slices(chunk.numbers, pages):
            if size_bytes > bounds.CHUNK_BYTES:
                chunk.numbers = spans.up_to(chunk.numbers, number - 1)
                break
            records += (taken := page.records[wanted])
            size_bytes += sum(map(len, taken))
            if origin := page.origin:
                rows = dict(enumerate(origin.rows[wanted], number))
                chunk.rows |= rows
                if origin.faults:
                    chunk.faults |= {n: origin.faults[row] for n, row in rows.items() if row in origin.faults}
                if not chunk.column_formats or chunk.column_formats[-1][1] != origin.spellings:
                    chunk.column_formats.append((number, origin.spellings))
        for number in spans.unpack(chunk.numbers) if chunk.prior_attempts else ():
            if prior := chunk.prior_attempts.get(number):
                prior.remembered = [await self._payload(position) for position in prior.remembered_at]
            if prior and prior.corrected_at:
                chunk.corrections[number] = await self._payload(prior.corrected_at)
                chunk.faults.pop(number, None)
        chunk.values = Raw(msgspec.msgpack.encode(records))

    async def _page_slices(
        self, numbers: spans.Spans, pages: list[tuple[int, int]]
    ) -> AsyncIterator[tuple[int, _Page, slice]]:
        """Split requests by page. Yield the first request of each part, its page, and its slice of that page."""
        firsts = [first for first, _ in pages]
        for number, last in numbers:
            while number <= last:
                first, position = pages[bisect_right(firsts, number) - 1]
                page = await self._page(position)
                if (end := min(last - first + 1, len(page.records))) <= number - first:
                    raise LedgerError(f"The payload at position {position} has no record for request {number}.")
                yield number, page, slice(number - first, end)
                number = first + end

    async def _page(self, position: int) -> _Page:
        if position not in self._pages:
            data = await self._payload(position)
            records = decode_records(data)
            if position not in self._pages:  # Another attempt may have loaded the page meanwhile.
                self._size += len(data)
            self._pages[position] = _Page(records.split(), records.origin, len(data))
        page = self._pages[position]
        self._pages.move_to_end(position)
        while self._size > _CACHED_BYTES or len(self._pages) > _CACHED_PAGES:
            self._size -= self._pages.popitem(last=False)[1].size
        return page

    async def _payload(self, position: int) -> bytes:
        if (payload := await self._store.payload(position)) is None:
            raise LedgerError(
                f"The payload at position {position} is missing from the ledger. Run `batchwright verify`."
            )
        return payload


def _errors_in(event: Event) -> list[tuple[Phase, Failure]]:
    """Return the failures in an event that `on_error` is to see."""
    match body := event.body:
        case e.StepEnded(failure=Failure() as failure):
            return [(body.phase, failure)]
        case e.RequestsEnded():
            return [(Phase.CHUNK, failure) for failure in body.final_failures()]
    raise LedgerError(f"The event at position {event.position} has no failures. Run `batchwright verify`.")
