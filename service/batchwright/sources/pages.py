"""Cutting a stream of records into the pages that the ledger stores."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from batchwright import bounds
from batchwright_events import values
from batchwright_events.records import Origin, Records
from batchwright_events.types import Page

PAGE_RECORDS = 1_000
_PAGE_BYTES = 1 * bounds.MB
_COMMIT_PAGES = 20
_LOT_RECORDS = 50

_split = msgspec.msgpack.Decoder(list[Raw]).decode


class BadRecord(ValueError):
    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"Record {number:,}: {problem}.")
        self.number, self.problem = number, problem


def encode_pages(
    records: Iterable[Any], first: int, *, typed: bool = False, are_small: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Yield each page's count and values. `first` is the number of the first record, for errors.

    Unless they are known to be small, records are taken a few at a time, so that few large ones are in memory at once.
    """
    source, size, lot_size = iter(records), 0, PAGE_RECORDS if are_small else _LOT_RECORDS
    page: list[Raw] = []
    while lot := list(islice(source, min(lot_size, PAGE_RECORDS - len(page)))):
        for data in _encode_lot(lot, first, typed):
            if page and size + len(data) > _PAGE_BYTES:
                yield len(page), msgspec.msgpack.encode(page)
                page, size = [], 0
            page += _split(data)
            size += len(data)
        first += len(lot)
        if len(page) == PAGE_RECORDS:
            yield len(page), msgspec.msgpack.encode(page)
            page, size = [], 0
    if page:
        yield len(page), msgspec.msgpack.encode(page)


def _encode_lot(records: list[Any], first: int, typed: bool) -> list[bytes]:
    """Encode the records as one list or, if that is larger than a page or cannot be done, as a list each."""
    try:
        data = values.encode(records, typed=typed)
    except values.UnstorableValue as error:
        if len(records) == 1:
            raise BadRecord(first, str(error)) from None
    else:
        if len(data) <= (_PAGE_BYTES if len(records) > 1 else bounds.RECORD_BYTES):
            return [data]
        if len(records) == 1:
            limit = bounds.megabytes(bounds.RECORD_BYTES)
            raise BadRecord(first, f"it takes {bounds.megabytes(len(data))}, and the limit for one record is {limit}")
    return [data for number, record in enumerate(records, first) for data in _encode_lot([record], number, typed)]


def page_of(count: int, data: bytes, origin: Origin | None = None, due: dict[int, datetime] | None = None) -> Page:
    return Page(count, msgspec.msgpack.encode(Records(msgspec.Raw(data), origin)), due or {})


def pages_of(
    records: Iterable[Any], *, typed: bool = False, are_small: bool = False, due: dict[int, datetime] | None = None
) -> Iterator[Page]:
    """`due` holds dates by the records' index."""
    taken = 0
    for count, data in encode_pages(records, 1, typed=typed, are_small=are_small):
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
