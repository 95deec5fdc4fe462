"""Reading an upload to its end into a temporary file of pages, the spool, so that it is taken whole or not at all."""

import struct
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, NamedTuple

import msgspec

from batchwright import bounds
from batchwright.refusal import Invalid, TooLarge
from batchwright.sources.files.column_formats import FormatDetector, read_moment
from batchwright.sources.files.reader import Line
from batchwright.sources.pages import PAGE_RECORDS, BadRecord, encode_pages, page_of
from batchwright.validation import in_utc
from batchwright_events.records import ColumnFormat, Origin, decode_records
from batchwright_events.types import Page

if TYPE_CHECKING:
    from batchwright.sources.files.readers import File

_LENGTH = struct.Struct(">I")
_GROUP_LINES = 20
_BATCH_BYTES = 16 * bounds.MB
_REQUEST_FIELDS = {"input", "scheduled_at"}


class Spool(NamedTuple):
    count: int
    warnings: list[str]


def write_spool(files: list["File"], target: Path, max_records: int, timezone: str) -> Spool:
    """Write the file's records to `target` as pages, and return the number of records."""
    [file] = files
    lines, detector, count = file.lines(), FormatDetector(), 0
    with_spaces: set[str] = set()
    # A column's format is known only at the file's end, so the pages are written twice.
    with TemporaryFile(dir=target.parent) as draft, target.open("wb") as spool:
        while batch := _next_lines(lines):
            count += len(batch)
            if count > max_records:
                raise TooLarge(f"The file has more than {max_records:,} records, the most that a job can take.")
            detector.observe([line.record for line in batch])
            with_spaces.update(_columns_with_spaces(batch) if file.is_json else ())
            for page in _pages_of_lines(batch, timezone, is_json=file.is_json):
                _write_page(draft, page)
        draft.seek(0)
        column_formats = detector.column_formats(file.separator)
        for column in with_spaces:
            column_formats.setdefault(column, ColumnFormat()).keeps_spaces = True
        for page in read_spool(draft):
            records = decode_records(page.data)
            origin = records.origin and msgspec.structs.replace(records.origin, spellings=column_formats)
            _write_page(spool, page_of(page.count, bytes(records.values), origin, page.due))
    return Spool(count, [])


def _columns_with_spaces(lines: list[Line]) -> Iterator[str]:
    """Yield the name of each field whose text begins or ends with a space."""
    for line in lines:
        record = line.record
        record = (
            record["input"]
            if isinstance(record, dict) and record.keys() <= _REQUEST_FIELDS and "input" in record
            else record
        )
        fields = record.items() if isinstance(record, dict) else ()
        yield from (name for name, value in fields if isinstance(value, str) and value != value.strip())


def _next_lines(lines: Iterator[Line]) -> list[Line]:
    """Take a page's worth of lines, or fewer if they are large. Their size is estimated from one line in each group."""
    taken: list[Line] = []
    size = 0
    while len(taken) < PAGE_RECORDS and size < _BATCH_BYTES and (group := list(islice(lines, _GROUP_LINES))):
        taken += group
        size += len(group) * len(repr(group[-1].record))
    return taken


def read_spool(spool: IO[bytes]) -> Iterator[Page]:
    while header := spool.read(_LENGTH.size):
        yield msgspec.msgpack.decode(spool.read(*_LENGTH.unpack(header)), type=Page)


def _write_page(spool: IO[bytes], page: Page) -> None:
    data = msgspec.msgpack.encode(page)
    spool.write(_LENGTH.pack(len(data)) + data)


def _pages_of_lines(lines: list[Line], timezone: str, *, is_json: bool) -> Iterator[Page]:
    records = [line.record for line in lines]
    dates: dict[int, datetime] = {}
    for index, record in enumerate(records):
        # A record may be wrapped as {"input": ..., "scheduled_at": ...}, like the `requests` of a submission.
        if isinstance(record, dict) and record.keys() in ({"input", "scheduled_at"}, {"input"} if is_json else None):
            records[index] = record["input"]
            if due := str(record.get("scheduled_at") or "").strip():
                try:
                    dates[index] = in_utc(read_moment(due, ColumnFormat()), timezone)
                except ValueError as error:
                    raise Invalid(f"Row {lines[index].row:,}, column scheduled_at: {due[:100]!r} {error}.") from None
    taken = 0
    try:
        for count, data in encode_pages(records, 0):
            part = lines[taken : taken + count]
            origin = Origin([line.row for line in part], faults={line.row: line.fault for line in part if line.fault})
            yield page_of(count, data, origin, {i - taken: due for i, due in dates.items() if 0 <= i - taken < count})
            taken += count
    except BadRecord as error:
        raise Invalid(f"Row {lines[error.number].row:,}: {error.problem}.") from None
