"""Encodes requests or changes as a file: JSON Lines for programs, or CSV that is safe to open in a spreadsheet."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from operator import attrgetter
from typing import Any, TypeVar

import anyio
import msgspec

from batchwright.exports.text import BYTE_ORDER_MARK, encode_csv
from batchwright_events.types import Change
from batchwright_projections.views.types import RequestView

_COLUMNS = [name for name in RequestView.__struct_fields__ if name not in ("input", "result")]
_columns_of = attrgetter(*_COLUMNS)

T = TypeVar("T")
Batches = AsyncGenerator[list[T]]


async def throttle(batches: Batches[T], is_busy: Callable[[], bool]) -> Batches[T]:
    """Yield the batches. While jobs are running, sleep after each for about as long as it took to produce.

    A download shares its core with the commit loop, which it would otherwise slow down.
    """
    async with aclosing(batches):
        began = time.process_time()
        async for batch in batches:
            yield batch
            await anyio.sleep(min(time.process_time() - began, 0.1) if is_busy() else 0)
            began = time.process_time()


async def as_json_lines(batches: Batches[Any]) -> AsyncIterator[bytes]:
    async with aclosing(batches):
        async for batch in batches:
            yield msgspec.json.Encoder().encode_lines(batch)


async def as_csv(batches: Batches[RequestView]) -> AsyncIterator[bytes]:
    """Encode requests as CSV.

    Each field of the first request's input gets a column. The column `input` holds whatever else an input has.
    """
    async with aclosing(batches):
        non_empty = (batch async for batch in batches if batch)
        batch: list[RequestView] = await anext(non_empty, [])
        fields = list(batch[0].input) if batch and isinstance(batch[0].input, dict) else []
        header = [*_COLUMNS, *(f"input.{field}" for field in fields), "input"]
        yield BYTE_ORDER_MARK + encode_csv([header])
        while batch:
            yield encode_csv([_row(view, fields) for view in batch])
            batch = await anext(non_empty, [])


async def changes_as_csv(batches: Batches[Change]) -> AsyncIterator[bytes]:
    """Encode changes as CSV, with a line for each changed value."""
    async with aclosing(batches):
        yield BYTE_ORDER_MARK + encode_csv([["table", "action", "key", "column", "before", "after"]])
        async for changes in batches:
            yield encode_csv([line for change in changes for line in _lines(change)])


def _lines(change: Change) -> list[list[Any]]:
    before, after, key = change.before or {}, change.after or {}, ",".join(map(str, change.key.values()))
    return [[change.table, change.action, key, name, before.get(name), after.get(name)] for name in before | after]


def _row(view: RequestView, fields: list[str]) -> list[Any]:
    rest = dict(view.input) if isinstance(view.input, dict) else None
    cells = [rest.pop(field, None) if rest else None for field in fields]
    return [*_columns_of(view), *cells, view.input if rest is None else rest or None]
