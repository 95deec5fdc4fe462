"""A job's results as a table: each request's input, what its code returned, and its status."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from batchwright_events import bodies as e
from batchwright_events import spans, values
from batchwright_events.event import LedgerError
from batchwright_events.records import decode_records
from batchwright_events.statuses import FAILED, PENDING, STATUS_OF_LETTER, SUCCEEDED
from batchwright_events.store import Store
from batchwright_projections.folds.blocks import BLOCK_SIZE, BLOCKS, Block, block_of
from batchwright_projections.folds.job_row import Job
from batchwright_projections.rows import Rows

_PREFIX = "batchwright_"
_BATCH_BYTES = 8 * 2**20
_decode_results = msgspec.msgpack.Decoder(dict[int, msgspec.Raw]).decode
_STATUS_NAMES = {letter: str(status) for letter, status in STATUS_OF_LETTER.items()}


class Outcome(NamedTuple):
    input: dict[str, Any]
    result: Any
    status: str
    error: str | None


class Columns:
    """The columns of a table of results, which are known once every request has been seen."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._results: dict[str, Any] = {}
        self._has_plain_result = False
        self.headers: dict[str, str] = {}  # A file's column whose header was empty or repeated has that header here.
        self.shared: set[str] = set()  # Each of these names has stood for two keys of one dict, such as 1 and "1".

    def with_names(self, value: Any) -> Any:
        """Return a dict with text for its keys, which become the names of columns, and any other value as it is."""
        if not isinstance(value, dict) or all(type(key) is str for key in value):
            return value
        names = [str(values.to_json(key)) for key in value]
        self.shared.update(name for name, count in Counter(names).items() if count > 1)
        return {
            f"{name} ({type(key).__name__})" if name in self.shared and type(key) is not str else name: item
            for name, (key, item) in zip(names, value.items(), strict=True)
        }

    def learn(self, outcomes: list[Outcome]) -> None:
        for input, result, _, _ in outcomes:
            self._inputs |= input
            if isinstance(result, dict):
                self._results |= dict.fromkeys(result)
            else:
                self._has_plain_result |= result is not None

    @property
    def names(self) -> list[str]:
        theirs = [*(self._inputs | self._results)]
        theirs += [self._result_name] if self._has_plain_result and self._result_name not in theirs else []
        ours = ["status", "error"]
        while not set(ours).isdisjoint(theirs):
            ours = [_PREFIX + name for name in ours]
        return [*theirs, *ours]

    def rows(self, outcomes: list[Outcome]) -> Iterator[list[Any]]:
        theirs = self.names[:-2]
        for cells, outcome in zip(self.cells(outcomes), outcomes, strict=True):
            yield [*map(cells.get, theirs), outcome.status, outcome.error]

    def cells(self, outcomes: list[Outcome]) -> Iterator[dict[str, Any]]:
        """Yield each request's input, with its result laid over it."""
        name = self._result_name
        for input, result, _, _ in outcomes:
            yield input if result is None else input | (result if isinstance(result, dict) else {name: result})

    @property
    def _result_name(self) -> str:
        name = "result"
        while name in self._inputs:
            name = _PREFIX + name
        return name


class Results:
    """One job's outcomes as of its latest event. Every pass over them gives the same, even if the job goes on."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store, self._job, self.columns = store, job, Columns()
        self.count = job.records.requests

    async def outcomes(self) -> AsyncGenerator[list[Outcome]]:
        """Yield the requests in order, at most a page of records at a time."""
        rows, total = Rows(self._store), self._job.records.requests
        for index in range(block_of(total) + 1 if total else 0):
            block = await rows.resolve(rows.get, BLOCKS, self._job.id, index)
            first, last = index * BLOCK_SIZE + 1, min((index + 1) * BLOCK_SIZE, total)
            ended = _BlockOutcomes()
            for entry in await self._store.entries_at([at for at in block.positions if at <= self._job.position]):
                ended.add(entry.position, entry.event().body, [(first, last)])
            dates = await self._dates(block)
            async for numbers, records in self._pages(block, first, last, ended):
                batch, size = [], 0
                for number, record in zip(numbers, records, strict=True):
                    # A value that is not data, or that a release without results stored, has only its text.
                    data = await self._result(ended, number) if number in ended.results else None
                    result = ended.texts.get(number) if data is None else self.columns.with_names(values.decode(data))
                    batch.append(
                        Outcome(self._input(record, dates.get(number)), result, *ended.status_and_error(number))
                    )
                    if (size := size + len(data or b"")) > _BATCH_BYTES or number == numbers[-1]:
                        yield batch
                        batch, size = [], 0
            rows.forget_unused()

    async def _pages(
        self, block: Block, first: int, last: int, ended: "_BlockOutcomes"
    ) -> AsyncGenerator[tuple[range, list[Any]]]:
        for start, position in block.pages:
            if start <= last:
                page = decode_records(await self._payload(position))
                self.columns.headers |= page.origin.headers if page.origin else {}
                records = page.decode()[max(first - start, 0) : last - start + 1]
                numbers = range(max(first, start), max(first, start) + len(records))
                for number in filter(numbers.__contains__, ended.corrections):
                    records[number - numbers.start] = values.decode(await self._payload(ended.corrections[number]))
                yield numbers, records

    async def _result(self, ended: "_BlockOutcomes", number: int) -> msgspec.Raw:
        """Take a request's result. Its payload stays in memory only until the last of its results is taken."""
        if number not in ended.loaded:
            ended.loaded |= _decode_results(await self._payload(ended.results[number]))
        return ended.loaded.pop(number)

    async def _dates(self, block: Block) -> dict[int, datetime]:
        """Return the dates that the block's requests were submitted with, by request number."""
        dates: dict[int, datetime] = {}
        if self._job.records.have_dates:
            for entry in await self._store.entries_at([position for _, position in block.pages]):
                if isinstance(body := entry.event().body, e.RecordsStored):
                    dates |= body.due
        return dates

    def _input(self, record: Any, due: datetime | None) -> dict[str, Any]:
        if source := self._job.records.source:
            return source.key_by_column(record)
        if isinstance(record, dict):
            cells: dict[str, Any] = self.columns.with_names(record)
            name = f"{_PREFIX}scheduled_at"  # The record may have a field `scheduled_at` of its own.
        else:
            cells, name = {} if record is None else {"input": record}, "scheduled_at"
        return cells | {name: due} if due else cells

    async def _payload(self, position: int) -> bytes:
        if (payload := await self._store.payload(position)) is None:
            raise LedgerError(f"The records of {self._job.id} were erased while its results were being read.")
        return payload


class _BlockOutcomes:
    """How one block's requests ended, and where their results and corrections are, as its events say."""

    def __init__(self) -> None:
        self.letters: dict[int, str] = {}
        self.errors: dict[int, str] = {}
        self.texts: dict[int, str] = {}
        self.corrections: dict[int, int] = {}
        self.results: dict[int, int] = {}  # Each result is in the payload at this position.
        self.loaded: dict[int, msgspec.Raw] = {}

    def add(self, position: int, body: e.Body, block: spans.Spans) -> None:
        match body:
            case e.RequestsEnded(outcomes=outcomes):
                place_of = spans.place_of(outcomes.numbers)
                for first, last in spans.intersection(outcomes.numbers, block):
                    letters = outcomes.statuses[place_of(first) : place_of(last) + 1]
                    self.letters |= zip(range(first, last + 1), letters, strict=True)
                self.texts |= {n: text for n, text in outcomes.messages.items() if self.letters.get(n) == SUCCEEDED}
                for failure in outcomes.failures:
                    for number in spans.unpack(spans.intersection(failure.numbers, block)):
                        self.errors[number] = f"{failure.type}: {outcomes.messages.get(number, failure.message)}"
                self.letters |= dict.fromkeys(body.retry_at, PENDING)
            case e.RequestsReopened(numbers=by_thread):
                self.letters |= {number: PENDING for numbers in by_thread.values() for number in spans.unpack(numbers)}
            case e.InputCorrected(number=number):
                self.corrections[number] = position
            case e.ResultsStored(numbers=numbers):
                self.results |= dict.fromkeys(spans.unpack(numbers), position)

    def status_and_error(self, number: int) -> tuple[str, str | None]:
        letter = self.letters.get(number, PENDING)
        return _STATUS_NAMES[letter], self.errors[number] if letter == FAILED else None
