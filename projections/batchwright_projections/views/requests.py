"""Requests as users see them, unpacked from the events that their block points to."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator
from datetime import datetime
from itertools import chain, compress, islice, pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events import spans, values
from batchwright_events.changes import decode_undo_shapes
from batchwright_events.event import Entry
from batchwright_events.messages import text_of, truncate
from batchwright_events.records import decode_records
from batchwright_events.shown import shown_change
from batchwright_events.statuses import STATUS_OF_LETTER, RequestStatus
from batchwright_events.store import Store
from batchwright_events.types import Change
from batchwright_projections.folds.blocks import BLOCK_SIZE, BLOCKS, JOB_ERRORS, Block, block_of
from batchwright_projections.folds.job_row import Job
from batchwright_projections.lookup import Missing
from batchwright_projections.rows import Rows
from batchwright_projections.views.request_history import apply_to_view, histories_of, history_of_only_failure
from batchwright_projections.views.types import RequestEvent, RequestView

_BLOCKS_AT_ONCE, _PAGES_AT_ONCE, _EVENTS_AT_ONCE = 32, 16, 200


class RequestFilter(Struct):
    status: RequestStatus | None = None
    key: str | None = None
    repeated: bool | None = None
    search: str | None = None
    cause: str | None = None

    @property
    def searched_number(self) -> int | None:
        """The request that a search such as "#1,000" names."""
        found = re.fullmatch(r"\s*#\s*(\d[\d,. ]{0,20})", self.search or "")
        return int(re.sub(r"\D", "", found[1])) if found else None


class _PageRequests(NamedTuple):
    """The requests that are wanted from one page of records."""

    first_in_page: int
    numbers: list[int]


class _Batch:
    """Some requests, in ascending order, and where in the ledger their records and events are."""

    def __init__(self, *, needs_events: bool = False) -> None:
        self._needs_events = needs_events
        self.without_events: dict[int, Block] = {}  # These requests' blocks have all that their views show.
        self.numbers: list[int] = []
        self.positions: list[int] = []
        self.pages: dict[int, _PageRequests] = {}  # The key is the position of the page's payload.

    def add(self, block: Block, numbers: list[int]) -> "_Batch":
        """Add some ascending requests of one block, and return the batch."""
        self.numbers += numbers
        states = [block.states.get(number) for number in numbers] if len(numbers) <= len(block.states) else [None]
        if not self._needs_events and all(state and state.only_failure for state in states):
            self.without_events |= dict.fromkeys(numbers, block)
        else:
            self.positions += block.positions
        cuts = pairwise([*(bisect_left(numbers, first) for first, _ in block.pages), len(numbers)])
        for (first, position), (start, end) in zip(block.pages, cuts, strict=True):
            if start < end:
                self.pages.setdefault(position, _PageRequests(first, [])).numbers.extend(numbers[start:end])
        return self


class Requests:
    """The requests of one job. `rows` has their statuses, and `store` has their events and records."""

    def __init__(self, store: Store, rows: Rows, job: Job) -> None:
        self._store, self._rows, self._job = store, rows, job
        source = job.records.source
        self._undo_shapes = decode_undo_shapes(source.params) if source and job.spec.undoes else []
        self.examined_up_to = self.blocks_examined = 0

    async def one(self, number: int) -> RequestView:
        [view] = await self._views(await self._batch_of(number))
        return view

    async def corrected(self, number: int, shown: Any) -> Any:
        """Return the record to store for `shown`, which is a request's input as a user edited it in JSON.

        A field that the user left unchanged keeps its original value, whose type JSON would have lost. The fields also
        keep their order, which a browser changes.
        """
        block = await self._block(block_of(number))
        state, record = block.states.get(number), (await self._inputs(_Batch().add(block, [number])))[number]
        if state and state.corrected_at and (payload := await self._store.payload(state.corrected_at)):
            record = values.decode(payload)
        if not isinstance(record, dict) or not isinstance(shown, dict):
            return shown
        unchanged = {name: old for name, old in record.items() if name in shown and _looks_like(old, shown[name])}
        return dict.fromkeys(name for name in record if name in shown) | shown | unchanged

    async def history(self, number: int) -> list[RequestEvent]:
        batch = await self._batch_of(number)
        entries = await self._store.entries_at(batch.positions)
        return (await self._histories(batch, entries, await self._results(batch, entries)))[number]

    async def select(
        self, wanted: RequestFilter, after: int = 0, at_once: int = BLOCK_SIZE
    ) -> AsyncGenerator[list[RequestView]]:
        """Yield, in batches, the requests after number `after` that pass the filter.

        If few requests of a block pass, several blocks are read together, until `at_once` requests have passed.
        `examined_up_to` and `blocks_examined` say how far the search has come.
        """
        candidates = spans.without(await self._candidate_blocks(wanted), [(-1, block_of(after + 1) - 1)])
        indexes = chain.from_iterable(range(first, last + 1) for first, last in candidates)
        batch = _Batch()
        while window := list(islice(indexes, _BLOCKS_AT_ONCE)):
            for index, block in (await self._rows.resolve(self._rows.many, BLOCKS, self._job.id, window)).items():
                if passing := await self._passing(block, index, wanted, after):
                    batch.add(block, passing)
                self.examined_up_to, self.blocks_examined = (index + 1) * BLOCK_SIZE, self.blocks_examined + 1
                if len(batch.numbers) >= at_once or len(batch.positions) > _EVENTS_AT_ONCE or wanted.search:
                    views = await self._views(batch) if batch.numbers else []
                    yield [view for view in views if _matches(view, wanted)] if wanted.search else views
                    batch = _Batch()
            self._rows.forget_unused()
        if batch.numbers:
            yield await self._views(batch)

    async def _passing(self, block: Block, index: int, wanted: RequestFilter, after: int) -> list[int]:
        """Return the block's requests that pass the filter. A text search only rules out whole blocks here."""
        numbers = self._with_status(block, index, wanted)
        numbers = numbers[bisect_right(numbers, after) :]
        if numbers and wanted.cause is not None:
            groups = (await self._rows.resolve(self._rows.get, JOB_ERRORS, self._job.id)).groups
            places = {place for place, group in enumerate(groups) if group.cause == wanted.cause}
            numbers = [number for number in numbers if number in block.states and block.states[number].group in places]
        if numbers and wanted.key is not None:
            numbers = self._with_key(await self._inputs(_Batch().add(block, numbers)), wanted.key)
        if numbers and wanted.search and not await self._may_mention(block, wanted.search):
            return [number for number in numbers if number == wanted.searched_number]
        return numbers

    async def _batch_of(self, number: int) -> _Batch:
        return _Batch(needs_events=True).add(await self._block(block_of(number)), [number])

    async def _block(self, index: int) -> Block:
        return await self._rows.resolve(self._rows.get, BLOCKS, self._job.id, index)

    async def _candidate_blocks(self, wanted: RequestFilter) -> spans.Spans:
        """Return the indexes of the blocks that may hold requests that pass the filter."""
        errors = await self._rows.resolve(self._rows.get, JOB_ERRORS, self._job.id)
        if wanted.cause is not None:
            if not (found := [group.blocks for group in errors.groups if group.cause == wanted.cause]):
                raise Missing(
                    f"{self._job.id} has no cause {wanted.cause[:100]!r}. Take the `id` of one of its errors."
                )
            return found[0]
        if wanted.status is RequestStatus.FAILED:
            return errors.failed
        if wanted.status is RequestStatus.SKIPPED:
            return errors.skipped
        if wanted.status is RequestStatus.RUNNING:
            running = sorted(span for attempt in self._job.attempts.values() for span in attempt.numbers)
            return spans.pack(sorted({block_of(number) for number in spans.unpack(running)}))
        if wanted.repeated:
            return errors.repeated
        is_empty = not self._job.records.requests or (wanted.status is RequestStatus.PENDING and not self._job.pending)
        return [] if is_empty else [(0, block_of(self._job.records.requests))]

    def _with_status(self, block: Block, index: int, wanted: RequestFilter) -> list[int]:
        """Return the block's requests that match the filter's `status` and `repeated`."""
        first = index * BLOCK_SIZE + 1
        letters = block.letters()[: self._job.records.requests - first + 1]
        accepted = "".join(letter for letter, status in STATUS_OF_LETTER.items() if wanted.status in (None, status))
        runs = re.finditer(f"[{accepted}][{accepted}]*", letters)  # With `+`, the search for a rare letter is slow.
        numbers = spans.unpack([(first + run.start(), first + run.end() - 1) for run in runs])
        if wanted.repeated is None:
            return numbers
        return [number for number in numbers if spans.contains(block.repeated, number) == wanted.repeated]

    def _with_key(self, inputs: dict[int, Any], key: str) -> list[int]:
        # Most keys are integers or strings, and these are compared without a Python loop.
        if self._job.records.source and set(map(type, inputs.values())) <= {int, str}:
            return list(compress(inputs, map(key.__eq__, map(str, inputs.values()))))
        return [number for number, record in inputs.items() if _key_text(self._key(record)) == key]

    async def _may_mention(self, block: Block, text: str) -> bool:
        """Return False if the text is nowhere in the block's records and events. This quickly rules out most blocks."""
        entries = await self._store.entries_at(block.positions)
        if self._undo_shapes or any(entry.type in (e.InputCorrected.TYPE, e.ResultsStored.TYPE) for entry in entries):
            return True
        pages = [await self._store.payload(position) for _, position in block.pages]
        records = [_as_json(decode_records(page).decode()) for page in pages if page]
        haystack = b"".join([*records, *(entry.data or b"" for entry in entries)]).decode()
        return msgspec.json.encode(text).decode()[1:-1].casefold() in haystack.casefold()

    async def _views(self, batch: _Batch) -> list[RequestView]:
        entries = await self._store.entries_at(batch.positions)
        inputs, dates = await self._inputs(batch), await self._dates(batch)
        results = await self._results(batch, entries)
        histories = await self._histories(batch, entries, results)
        for number, block in batch.without_events.items():
            histories[number] = history_of_only_failure(number, block)
        views = []
        for number in batch.numbers:
            view = RequestView(number=number, scheduled_at=dates.get(number), key=self._key(inputs[number]))
            record = inputs[number]
            for line in histories[number]:
                apply_to_view(view, line)
                if line.type == "corrected" and (payload := await self._store.payload(line.position)):
                    record = values.decode(payload)
            view.input, view.result = self._shown(record), values.to_json(results.get(number))
            views.append(view)
        return views

    async def _inputs(self, batch: _Batch) -> dict[int, Any]:
        """Return each request's original record, without any correction."""
        inputs: dict[int, Any] = dict.fromkeys(batch.numbers)  # An input stays None if its record was erased.
        pages = iter(batch.pages.items())
        while group := list(islice(pages, _PAGES_AT_ONCE)):
            payloads = await self._store.payloads([position for position, _ in group])
            for position, (first, numbers) in group:
                if position in payloads:
                    records = decode_records(payloads[position]).pick([number - first for number in numbers])
                    inputs.update(zip(numbers, records, strict=True))
        return inputs

    async def _dates(self, batch: _Batch) -> dict[int, datetime | None]:
        """Return the `scheduled_at` that each request was submitted with, if the job has such dates."""
        dates: dict[int, datetime | None] = {}
        for entry in await self._store.entries_at(list(batch.pages)) if self._job.records.have_dates else []:
            if isinstance(body := entry.event().body, e.RecordsStored):
                dates |= {number: body.due.get(number) for number in batch.pages[entry.position].numbers}
        return dates

    async def _results(self, batch: _Batch, entries: list[Entry]) -> dict[int, Any]:
        results: dict[int, Any] = {}
        wanted = spans.pack(batch.numbers)
        for entry in entries:
            if entry.type == e.ResultsStored.TYPE and isinstance(body := entry.event().body, e.ResultsStored):
                numbers = spans.unpack(spans.intersection(body.numbers, wanted))
                if numbers and (payload := await self._store.payload(entry.position)):
                    stored = msgspec.msgpack.decode(payload, type=dict[int, msgspec.Raw])
                    results |= {number: values.decode(stored[number]) for number in numbers}
        return results

    async def _histories(
        self, batch: _Batch, entries: list[Entry], results: dict[int, Any]
    ) -> dict[int, list[RequestEvent]]:
        detailed = [entry.position for entry in entries if entry.type == e.RequestsDetailed.TYPE]
        details = await self._store.payloads(detailed) if detailed else {}
        numbers = [number for number in batch.numbers if number not in batch.without_events]
        histories = histories_of(numbers, (entry.event() for entry in entries), details)
        for number, result in results.items():
            line = histories[number][-1]
            line.message = line.message or truncate(text_of(result)) or None
        return histories

    def _change(self, record: list[Any]) -> Change:
        """Return the change that a record of an undo takes back."""
        shape, cells = self._undo_shapes[record[0]], record[1:-1]
        width = len(shape.columns) if shape.action != "inserted" else 0
        return shown_change(shape, cells[:width], cells[width:])

    def _key(self, record: Any) -> Any:
        if self._undo_shapes and record is not None:
            parts = list(self._change(record).key.values())
            return parts if len(parts) > 1 else parts[0]
        if self._job.records.source:
            return values.to_json(record)
        if not self._job.records.key or not isinstance(record, dict):
            return None
        parts = [record.get(column) for column in self._job.records.key]
        return values.to_json(parts if len(parts) > 1 else parts[0])

    def _shown(self, record: Any) -> Any:
        """Return a record in JSON form. A stored key is shown with the names of its columns."""
        if self._undo_shapes and record is not None:
            return msgspec.structs.asdict(self._change(record))
        if (source := self._job.records.source) and record is not None:
            record = source.key_by_column(record)
        return values.to_json(record)


def _looks_like(value: Any, shown: Any) -> bool:
    """Return whether `shown` is the JSON form of `value`. 1 matches 1.0, which a browser shortens, but not True."""
    return values.to_json(value) == shown and isinstance(value, bool) == isinstance(shown, bool)


def _as_json(records: list[Any]) -> bytes:
    try:
        return msgspec.json.encode(records)
    except TypeError:
        return msgspec.json.encode(values.to_json(records))


def _matches(view: RequestView, wanted: RequestFilter) -> bool:
    cells = view.input.values() if isinstance(view.input, dict) else [view.input]
    text = (wanted.search or "").casefold()
    shown = (str(cell).casefold() for cell in (*cells, view.message, view.error_type) if cell is not None)
    return view.number == wanted.searched_number or any(text in cell for cell in shown)


def _key_text(key: Any) -> str | None:
    """Return a key as a user types it in a filter, with commas between the parts of a composite key."""
    return ",".join(map(str, key)) if isinstance(key, list) else None if key is None else str(key)
