"""Reading an upload to its end into a temporary file of pages, the spool, so that it is taken whole or not at all."""

import struct
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import msgspec

from batchwright import bounds
from batchwright.refusal import Invalid, Refusal, TooLarge
from batchwright.sources.column_formats import FormatDetector, read_moment
from batchwright.sources.files.reader import Line
from batchwright.sources.files.readers import File
from batchwright.sources.pages import PAGE_RECORDS, BadRecord, encode_pages, page_of
from batchwright.validation import in_utc
from batchwright_events.records import ColumnFormat, Origin, decode_records
from batchwright_events.types import Page

_LENGTH = struct.Struct(">I")
_GROUP_LINES = 20
_BATCH_BYTES = 16 * bounds.MB
_MAX_WARNINGS = 10


class Spool(NamedTuple):
    """How many records were written, and what the user should know about the rows that were not."""

    count: int  # type: ignore[assignment]
    warnings: list[str]


def write_spool(files: list[File], target: Path, max_records: int, timezone: str) -> Spool:
    """Write the records of the files to `target` as pages, one file after another."""
    count, warnings = 0, list[str]()
    with target.open("wb") as spool:
        for file in files:
            prefix = f"{file.name}: " if file.name else ""
            try:
                # A column's format is known only at the file's end, so its pages wait in a draft until then.
                with TemporaryFile(dir=target.parent) as draft:
                    detector = FormatDetector(keeps_spaces=file.is_json)
                    for page in _draft_pages(file, detector, timezone):
                        count += page.count
                        if count > max_records:
                            raise TooLarge(
                                f"There are more than {max_records:,} records, the most that a job can take. "
                                "Divide them among several jobs, or raise the setting max_records."
                            )
                        _write_page(draft, page)
                    _copy_pages(draft, spool, detector.column_formats(file.separator), file.notes.headers)
            except Refusal as refusal:
                raise type(refusal)(prefix + refusal.detail, refusal.code) from None
            warnings += (prefix + warning for warning in file.notes.warnings())
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"There are {len(warnings) - _MAX_WARNINGS:,} more warnings of rows passed over."]
    return Spool(count, warnings)


def _draft_pages(file: File, detector: FormatDetector, timezone: str) -> Iterator[Page]:
    """Yield the file's pages without their column formats, and show the detector every record."""
    lines = file.lines()
    while batch := _next_lines(lines):
        rows, records = [line.row for line in batch], [line.record for line in batch]
        dates = _unwrap_requests(rows, records, timezone, is_json=file.is_json)
        detector.observe(records)
        place = f"in {file.name}, " if file.name else ""
        start = 0
        try:
            for count, data in encode_pages(records, 0, are_small=len(batch) == PAGE_RECORDS):
                end = start + count
                page_faults = {line.row: place + line.fault for line in batch[start:end] if line.fault}
                page_dates = {index - start: due for index, due in dates.items() if start <= index < end}
                yield page_of(count, data, Origin(rows[start:end], faults=page_faults), page_dates)
                start = end
        except BadRecord as error:
            raise Invalid(f"Row {rows[error.number]:,}: {error.problem}.") from None


def _copy_pages(draft: IO[bytes], spool: IO[bytes], formats: dict[str, ColumnFormat], headers: dict[str, str]) -> None:
    """Copy the draft to the spool, adding what is now known of the columns. The records stay encoded."""
    draft.seek(0)
    for page in read_spool(draft):
        records = decode_records(page.data)
        origin = records.origin and msgspec.structs.replace(records.origin, spellings=formats, headers=headers)
        _write_page(spool, page_of(page.count, bytes(records.values), origin, page.due))


def _unwrap_requests(rows: list[int], records: list[Any], timezone: str, *, is_json: bool) -> dict[int, datetime]:
    """Replace each {"input": ..., "scheduled_at": ...} by its input, and return the dates by the record's index."""
    wrappers = [{"input", "scheduled_at"}, {"input"}] if is_json else [{"input", "scheduled_at"}]
    dates = {}
    for index, record in enumerate(records):
        if isinstance(record, dict) and "input" in record and record.keys() in wrappers:
            records[index] = record["input"]
            if due := str(record.get("scheduled_at") or "").strip():
                try:
                    dates[index] = in_utc(read_moment(due, ColumnFormat()), timezone)
                except ValueError as error:
                    raise Invalid(f"Row {rows[index]:,}, column scheduled_at: {due[:100]!r} {error}.") from None
    return dates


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
