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
_BATCH_RECORDS = 50

_split_list = msgspec.msgpack.Decoder(list[Raw]).decode


class BadRecord(ValueError):
    """A record that is too large, or holds a value that cannot be stored."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"Record {number:,}: {problem}.")
        self.number, self.problem = number, problem


def encode_pages(
    records: Iterable[Any], first: int, *, typed: bool = False, are_small: bool = False, is_limited: bool = True
) -> Iterator[tuple[int, bytes]]:
    """Yield each page's record count and encoded values. Errors number the records from `first`.

    Unless `are_small` is set, records are taken a few at a time, so that few large ones are in memory at once.
    """
    source, size, batch_size = iter(records), 0, PAGE_RECORDS if are_small else _BATCH_RECORDS
    page: list[Raw] = []
    while batch := list(islice(source, min(batch_size, PAGE_RECORDS - len(page)))):
        for data in _encode_batch(batch, first, typed, is_limited):
            if page and size + len(data) > _PAGE_BYTES:
                yield len(page), msgspec.msgpack.encode(page)
                page, size = [], 0
            page += _split_list(data)
            size += len(data)
        first += len(batch)
        if len(page) == PAGE_RECORDS:
            yield len(page), msgspec.msgpack.encode(page)
            page, size = [], 0
    if page:
        yield len(page), msgspec.msgpack.encode(page)


def _encode_batch(records: list[Any], first: int, typed: bool, is_limited: bool) -> list[bytes]:
    """Encode the records as one list or, if that fails or is larger than a page, as one list for each record."""
    try:
        data = values.encode(records, typed=typed)
    except values.UnstorableValue as error:
        if len(records) == 1:
            raise BadRecord(first, str(error)) from None
    else:
        if len(data) <= (_PAGE_BYTES if len(records) > 1 else bounds.RECORD_BYTES if is_limited else len(data)):
            return [data]
        if len(records) == 1:
            limit = bounds.megabytes(bounds.RECORD_BYTES)
            raise BadRecord(first, f"it takes {bounds.megabytes(len(data))}, and the limit for one record is {limit}")
    return [
        data
        for number, record in enumerate(records, first)
        for data in _encode_batch([record], number, typed, is_limited)
    ]


def page_of(count: int, data: bytes, origin: Origin | None = None, due: dict[int, datetime] | None = None) -> Page:
    return Page(count, msgspec.msgpack.encode(Records(msgspec.Raw(data), origin)), due or {})


def pages_of(
    records: Iterable[Any],
    *,
    typed: bool = False,
    are_small: bool = False,
    is_limited: bool = True,
    due: dict[int, datetime] | None = None,
) -> Iterator[Page]:
    """Yield the records as pages. `due` maps a record's index to the time that it is scheduled for."""
    taken = 0
    for count, data in encode_pages(records, 1, typed=typed, are_small=are_small, is_limited=is_limited):
        dates = {offset: due[taken + offset] for offset in range(count) if taken + offset in due} if due else None
        yield page_of(count, data, due=dates)
        taken += count


def pages_per_commit(pages: Iterable[Page]) -> Iterator[list[Page]]:
    """Group pages so that each group is small enough for one commit to the ledger."""
    group: list[Page] = []
    for page in pages:
        group.append(page)
        if len(group) == _COMMIT_PAGES or sum(len(each.data) for each in group) >= _PAGE_BYTES:
            yield group
            group = []
    if group:
        yield group
