"""Requests as users see them, unpacked from the events that their block points to."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator
from datetime import datetime
from itertools import compress, count
from typing import Any

import msgspec
from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events import spans, values
from batchwright_events.records import decode_records
from batchwright_events.statuses import STATUS_OF_LETTER, RequestStatus
from batchwright_events.store import Store
from batchwright_projections.blocks import BLOCK_SIZE, BLOCKS, EXCEPTIONS, Block, block_of
from batchwright_projections.jobs import Job
from batchwright_projections.request_history import follow, lines_of
from batchwright_projections.rows import Rows
from batchwright_projections.views import RequestEvent, RequestView


class RequestFilter(Struct):
    status: RequestStatus | None = None
    key: str | None = None
    repeated: bool | None = None
    search: str | None = None


class Requests:
    """The requests of one job. `rows` says how they stand; `store` has their events and records."""

    def __init__(self, store: Store, rows: Rows, job: Job) -> None:
        self._store, self._rows, self._job = store, rows, job
        self.reached = 0

    async def one(self, number: int) -> RequestView:
        [view] = await self._views(await self._block(block_of(number)), [number])
        return view

    async def corrected(self, number: int, shown: Any) -> Any:
        """The record that `shown` stands for. A cell that still looks as it did keeps its type, which JSON has lost."""
        block = await self._block(block_of(number))
        note, record = block.notes.get(number), (await self._inputs(block, [number]))[number]
        if note and note.corrected_at and (payload := await self._store.payload(note.corrected_at)):
            record = values.decode(payload)
        if not isinstance(record, dict) or not isinstance(shown, dict):
            return shown
        return shown | {name: old for name, old in record.items() if name in shown and _looks_like(old, shown[name])}

    async def history(self, number: int) -> list[RequestEvent]:
        return (await self._histories(await self._block(block_of(number)), [number]))[number]

    async def select(self, wanted: RequestFilter, after: int = 0) -> AsyncGenerator[list[RequestView]]:
        """The requests that pass the filter, a block at a time. `reached` says how far it has looked."""
        candidates = await self._candidate_blocks(wanted)
        index = spans.first_from(candidates, block_of(after + 1))
        while index is not None:
            block = await self._block(index)
            numbers = self._matching(block, index, wanted)
            numbers = numbers[bisect_right(numbers, after) :]
            if numbers and wanted.key is not None:
                numbers = self._with_key(await self._inputs(block, numbers), wanted.key)
            if numbers and wanted.search and not await self._may_mention(block, wanted.search):
                numbers = []
            views = await self._views(block, numbers) if numbers else []
            self.reached = (index + 1) * BLOCK_SIZE
            yield [view for view in views if _mentions(view, wanted.search)] if wanted.search else views
            self._rows.forget_unused()
            index = spans.first_from(candidates, index + 1)

    async def _block(self, index: int) -> Block:
        return await self._rows.resolve(self._rows.get, BLOCKS, self._job.id, index)

    async def _candidate_blocks(self, wanted: RequestFilter) -> spans.Spans:
        exceptions = await self._rows.resolve(self._rows.get, EXCEPTIONS, self._job.id)
        if wanted.status is RequestStatus.FAILED:
            return exceptions.failed
        if wanted.status is RequestStatus.SKIPPED:
            return exceptions.skipped
        if wanted.status is RequestStatus.RUNNING:
            running = sorted(span for attempt in self._job.attempts.values() for span in attempt.numbers)
            return spans.pack(sorted({block_of(number) for number in spans.unpack(running)}))
        if wanted.repeated:
            return exceptions.repeated
        nothing = not self._job.requests or (wanted.status is RequestStatus.PENDING and not self._job.pending)
        return [] if nothing else [(0, block_of(self._job.requests))]

    def _matching(self, block: Block, index: int, wanted: RequestFilter) -> list[int]:
        first = index * BLOCK_SIZE + 1
        letters = block.letters()[: self._job.requests - first + 1]
        accepted = {letter for letter, status in STATUS_OF_LETTER.items() if wanted.status in (None, status)}
        if accepted.isdisjoint(letters):
            return []
        numbers = list(compress(count(first), map(accepted.__contains__, letters)))
        if wanted.repeated is None:
            return numbers
        return [number for number in numbers if spans.contains(block.repeated, number) == wanted.repeated]

    def _with_key(self, inputs: dict[int, Any], key: str) -> list[int]:
        if self._job.source and set(map(type, inputs.values())) <= {int, str}:  # the usual keys, at C speed
            return list(compress(inputs, map(key.__eq__, map(str, inputs.values()))))
        return [number for number, record in inputs.items() if _key_text(self._key(record)) == key]

    async def _may_mention(self, block: Block, text: str) -> bool:
        """A quick look at the block's records and events, which rules most blocks out."""
        entries = await self._store.entries_at(block.positions)
        if any(entry.type == e.InputCorrected.TYPE for entry in entries):
            return True
        pages = [await self._store.payload(position) for _, position in block.pages]
        records = [_as_json(decode_records(page).decode()) for page in pages if page]
        haystack = b"".join([*records, *(entry.data or b"" for entry in entries)]).decode()
        return msgspec.json.encode(text).decode()[1:-1].casefold() in haystack.casefold()

    async def _views(self, block: Block, numbers: list[int]) -> list[RequestView]:
        inputs, histories = await self._inputs(block, numbers), await self._histories(block, numbers)
        dates: dict[int, datetime] = {}
        if self._job.dated:
            for entry in await self._store.entries_at([position for _, position in block.pages]):
                if isinstance(body := entry.event().body, e.RecordsStored):
                    dates |= body.due
        views = []
        for number in numbers:
            view = RequestView(number=number, scheduled_at=dates.get(number), key=self._key(inputs[number]))
            record = inputs[number]
            for line in histories[number]:
                follow(view, line)
                if line.type == "corrected" and (payload := await self._store.payload(line.position)):
                    record = values.decode(payload)
            view.input = self._shown(record)
            views.append(view)
        return views

    async def _inputs(self, block: Block, numbers: list[int]) -> dict[int, Any]:
        inputs: dict[int, Any] = dict.fromkeys(numbers)  # stays None where the records were erased
        firsts = [first for first, _ in block.pages]
        for page in range(bisect_right(firsts, numbers[0]) - 1, bisect_right(firsts, numbers[-1])):
            first, position = block.pages[page]
            if payload := await self._store.payload(position):
                records = decode_records(payload).decode()
                within = numbers[bisect_left(numbers, first) : bisect_left(numbers, first + len(records))]
                if len(within) < len(records):
                    records = [records[number - first] for number in within]
                inputs.update(zip(within, records, strict=True))
        return inputs

    async def _histories(self, block: Block, numbers: list[int]) -> dict[int, list[RequestEvent]]:
        histories: dict[int, list[RequestEvent]] = {number: [] for number in numbers}
        for entry in await self._store.entries_at(block.positions):
            for number, line in lines_of(entry.event(), histories):
                histories[number].append(line)
        return histories

    def _key(self, record: Any) -> Any:
        if self._job.source:
            return values.to_json(record)
        if not self._job.key or not isinstance(record, dict):
            return None
        parts = [record.get(column) for column in self._job.key]
        return values.to_json(parts if len(parts) > 1 else parts[0])

    def _shown(self, record: Any) -> Any:
        if (source := self._job.source) and record is not None:
            record = dict(zip(source.key, record if len(source.key) > 1 else [record], strict=True))
        return values.to_json(record)


def _looks_like(value: Any, shown: Any) -> bool:
    """A browser writes 1.0 as 1."""
    return values.to_json(value) == shown and isinstance(value, bool) == isinstance(shown, bool)


def _as_json(records: list[Any]) -> bytes:
    try:
        return msgspec.json.encode(records)
    except TypeError:
        return msgspec.json.encode(values.to_json(records))


def _mentions(view: RequestView, text: str) -> bool:
    cells = view.input.values() if isinstance(view.input, dict) else [view.input]
    return any(text.casefold() in str(cell).casefold() for cell in (*cells, view.message) if cell is not None)


def _key_text(key: Any) -> str | None:
    """A key as it is typed in a filter: a composite one has commas between its parts."""
    return ",".join(map(str, key)) if isinstance(key, list) else None if key is None else str(key)
