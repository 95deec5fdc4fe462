"""A list, a generator, a data frame or any other iterable as a source. Its records are stored whole."""

from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Iterator
from typing import Any

from batchwright.authoring.errors import UsageError
from batchwright.databases.stored import Annotator
from batchwright.databases.transaction import Transaction
from batchwright.protocol.frames import is_from_frame_library
from batchwright.protocol.records import records_of
from batchwright.protocol.report import Prepared
from batchwright.refusal import Invalid
from batchwright.sources.source import RecordSink

WaitFor = Callable[[Coroutine[Any, Any, Any]], Any]


def is_iterable(given: object) -> bool:
    return isinstance(given, Iterable | AsyncIterable) or is_from_frame_library(given)


class IterableSource:
    """A source that stores every record of an iterable.

    `wait_for` runs a coroutine on the job's event loop. `typed` says that the job converts records to an Input.
    """

    def __init__(self, transaction: Transaction, wait_for: WaitFor, *, typed: bool) -> None:
        self._transaction, self._wait_for, self._typed = transaction, wait_for, typed

    def prepare(self, given: Iterable[Any] | AsyncIterable[Any], sink: RecordSink) -> Prepared:
        transaction = self._transaction
        try:
            records = self._iterate_async(given) if isinstance(given, AsyncIterable) else records_of(given)
        except Invalid as refusal:
            raise UsageError(f"start must return a Query or an iterable of records. {refusal.detail}") from None
        annotator = Annotator(
            transaction.origins, lambda: transaction.reads if transaction.sessions else None, typed=self._typed
        )
        # A generator may yield the same dict again and again, changing it in between. Annotating makes a copy.
        is_plain = isinstance(given, range) or (isinstance(given, list | tuple | set) and not transaction.sessions)
        records = records if is_plain else map(annotator.annotate, sink.with_heartbeat(records))
        count = sink.store(records, typed=self._typed, are_small=isinstance(given, range))
        return Prepared(count=count, layouts=annotator.layouts)

    def _iterate_async(self, given: AsyncIterable[Any]) -> Iterator[Any]:
        records, end = aiter(given), object()

        async def take() -> Any:
            return await anext(records, end)

        while (record := self._wait_for(take())) is not end:
            yield record
