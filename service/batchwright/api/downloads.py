"""Requests as a file: JSON Lines for programs, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from datetime import datetime
from operator import attrgetter
from typing import Any

import anyio
import msgspec

from batchwright_projections.views.types import RequestView

_COLUMNS = [name for name in RequestView.__struct_fields__ if name != "input"]
_columns_of = attrgetter(*_COLUMNS)
_AS_THEY_ARE = frozenset({int, float, type(None)})
_FORMULA = re.compile(r"[\t\r\n]|\s*[=@＝＠＋－]|\s*[-+](?![\d.,]*\Z)")

Lots = AsyncGenerator[list[RequestView]]


async def with_rests(lots: Lots, is_busy: Callable[[], bool]) -> Lots:
    """A download shares its core with the engine. While jobs run, it rests for as long as it has worked."""
    async with aclosing(lots):
        began = time.process_time()
        async for views in lots:
            yield views
            await anyio.sleep(min(time.process_time() - began, 0.1) if is_busy() else 0)
            began = time.process_time()


async def as_json_lines(lots: Lots) -> AsyncIterator[bytes]:
    async with aclosing(lots):
        async for views in lots:
            yield msgspec.json.Encoder().encode_lines(views)


async def as_csv(lots: Lots) -> AsyncIterator[bytes]:
    """The first input's fields get a column each. The column `input` has whatever else an input holds."""
    async with aclosing(lots):
        filled = (views async for views in lots if views)
        views: list[RequestView] = await anext(filled, [])
        fields = list(views[0].input) if views and isinstance(views[0].input, dict) else []
        header = [*_COLUMNS, *(f"input.{field}" for field in fields), "input"]
        yield "\ufeff".encode() + _encode([header])  # without the mark, Excel does not read UTF-8
        while views:
            yield _encode([_row(view, fields) for view in views])
            views = await anext(filled, [])


def _row(view: RequestView, fields: list[str]) -> list[Any]:
    rest = dict(view.input) if isinstance(view.input, dict) else None
    cells = [rest.pop(field, None) if rest else None for field in fields]
    return [*_columns_of(view), *cells, view.input if rest is None else rest or None]


def _encode(rows: list[list[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(
        [v if type(v) in _AS_THEY_ARE else _cell(v) for v in row] for row in rows
    )
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, datetime):
        return msgspec.to_builtins(value)
    return msgspec.json.encode(value).decode() if isinstance(value, bool | list | dict) else value
