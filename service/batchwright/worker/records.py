"""Getting a chunk's records ready for job code: read afresh where they are keys, and converted to its Input."""

from bisect import bisect_right
from typing import Any

from batchwright.redaction import sanitize
from batchwright.sources.inputs import InvalidInput
from batchwright.sources.source import BadKey, StoredChunk
from batchwright.worker.cursor import ChunkCursor
from batchwright.worker.failures import cause_of
from batchwright.worker.results import Results
from batchwright.worker.sources import source_to_load
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.types import Failure

GONE = "The row is gone, or no longer matches the query."


def load_records(unit: UnitOfWork, cursor: ChunkCursor, stored: dict[int, Any], results: Results) -> dict[int, Any]:
    """Return the records for job code by request number, read afresh and converted as the job requires.

    A request whose record is gone or invalid is left out, and gets its outcome in `results`.
    """
    scope, chunk, records = unit.scope, cursor.chunk, stored
    if scope.source and stored:
        keys = StoredChunk(
            list(stored.values()), scope.source, lambda: list(cursor.stored().values()), cursor.upcoming()
        )
        loaded, unit.chunk_rows = source_to_load(unit, scope.source).load(keys)
        records = _without_missing(dict(zip(stored, loaded, strict=True)), results)
        # A request's own call may have removed its record, while the rest of its work was rolled back.
        if scope.repeats.in_doubt:
            scope.repeats.note_call(stored.keys() - records.keys())
    unit.inputs, converter = records, scope.environment.converter_of(scope.cls)
    if not converter and not chunk.faults:
        return records
    usable, firsts = {}, [first for first, _ in chunk.column_formats]
    for number, record in records.items():
        row = chunk.rows.get(number)
        try:
            if number in chunk.faults:
                raise InvalidInput(row, None, chunk.faults[number])
            if converter:
                column_formats = None if row is None else chunk.column_formats[bisect_right(firsts, number) - 1][1]
                record = converter.convert(record, row, column_formats)
        except InvalidInput as error:
            results.fail(number, Failure(cause_of("InvalidInput", error.column), "InvalidInput", sanitize(str(error))))
        except Exception as error:  # The `__post_init__` of the job's Input class raised this.
            results.raised(number, error)
        else:
            usable[number] = record
    return usable


def _without_missing(records: dict[int, Any], results: Results) -> dict[int, Any]:
    """Remove the records whose row is gone or whose key is bad, and give those requests their outcomes."""
    has_only_rows = all(issubclass(kind, dict | list) for kind in set(map(type, records.values())))
    for number, row in () if has_only_rows else list(records.items()):
        if row is None:
            results.skip(number, GONE)
        elif isinstance(row, BadKey):
            results.raised(number, row)
        else:
            continue
        del records[number]
    return records
