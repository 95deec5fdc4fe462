"""Cutting a stream of records into the pages that the ledger stores."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec

from batchwright import bounds
from batchwright_events import values
from batchwright_events.facts import Page
from batchwright_events.records import Origin, Records

PAGE_RECORDS = 1_000
_PAGE_BYTES = 1 * bounds.MB
_COMMIT_PAGES = 20


class BadRecord(ValueError):
    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"Record {number:,}: {problem}.")
        self.number, self.problem = number, problem


def encode_pages(records: list[Any], first: int, *, typed: bool = False) -> Iterator[tuple[int, bytes]]:
    """Each page's count and values. `first` numbers the records in errors."""
    try:
        data = values.encode(records, typed=typed)
    except values.UnstorableValue as error:
        if len(records) == 1:
            raise BadRecord(first, str(error)) from None
    else:
        if len(data) <= (_PAGE_BYTES if len(records) > 1 else bounds.RECORD_BYTES):
            yield len(records), data
            return
        if len(records) == 1:
            limit = bounds.megabytes(bounds.RECORD_BYTES)
            raise BadRecord(first, f"it takes {bounds.megabytes(len(data))}, and the limit for one record is {limit}")
    middle = len(records) // 2
    yield from encode_pages(records[:middle], first, typed=typed)
    yield from encode_pages(records[middle:], first + middle, typed=typed)


def page_of(count: int, data: bytes, origin: Origin | None = None, due: dict[int, datetime] | None = None) -> Page:
    return Page(count, msgspec.msgpack.encode(Records(msgspec.Raw(data), origin)), due or {})


def pages_of(records: Iterable[Any], *, typed: bool = False, due: dict[int, datetime] | None = None) -> Iterator[Page]:
    """`due` holds dates by the records' index."""
    source, taken = iter(records), 0
    while batch := list(islice(source, PAGE_RECORDS)):
        for count, data in encode_pages(batch, taken + 1, typed=typed):
            dates = {offset: due[taken + offset] for offset in range(count) if taken + offset in due} if due else None
            yield page_of(count, data, due=dates)
            taken += count


def pages_per_commit(pages: Iterable[Page]) -> Iterator[list[Page]]:
    group: list[Page] = []
    for page in pages:
        group.append(page)
        if len(group) == _COMMIT_PAGES or sum(len(each.data) for each in group) >= _PAGE_BYTES:
            yield group
            group = []
    if group:
        yield group
