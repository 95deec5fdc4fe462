"""Getting a chunk's records ready for job code: read afresh where they are keys, and converted to its Input."""

from bisect import bisect_right
from typing import TYPE_CHECKING, Any

from batchwright.databases.connection import Connection, Result
from batchwright.sources.inputs import InvalidInput
from batchwright.sources.queries import BadKey, fetch_by_keys, rows_by_key
from batchwright.worker.failures import cause_of, clean
from batchwright.worker.results import Results
from batchwright_events.facts import Failure, KeyedSource

if TYPE_CHECKING:
    from batchwright.worker.context import JobContext

GONE = "The row is gone, or no longer matches the query."


def load_records(ctx: "JobContext", stored: dict[int, Any], results: Results) -> dict[int, Any]:
    """Requests that job code cannot be given get their outcome in `results`."""
    attempt = ctx.attempt
    chunk, source = attempt.order.chunk, attempt.order.source
    records = _read_afresh(ctx, source, stored, results) if source and stored else stored
    if not attempt.converter and not chunk.faults:
        return records
    usable, firsts = {}, [first for first, _ in chunk.spellings]
    for number, record in records.items():
        row = chunk.rows.get(number)
        try:
            if number in chunk.faults:
                raise InvalidInput(row, None, chunk.faults[number])
            if attempt.converter:
                spellings = None if row is None else chunk.spellings[bisect_right(firsts, number) - 1][1]
                record = attempt.converter.convert(record, row, spellings)
        except InvalidInput as error:
            results.fail(number, Failure(cause_of("InvalidInput", error.column), "InvalidInput", clean(str(error))))
        except Exception as error:  # from the Input's own __post_init__
            results.raised(number, error)
        else:
            usable[number] = record
    return usable


def _read_afresh(ctx: "JobContext", source: KeyedSource, stored: dict[int, Any], results: Results) -> dict[int, Any]:
    keys = list(stored.values())
    rows = ctx.salesforce.read_afresh(source, keys) if source.is_soql else _rows(ctx, source, keys)
    return _present(dict(zip(stored, rows, strict=True)), results)


def _rows(ctx: "JobContext", source: KeyedSource, keys: list[Any]) -> list[Any]:
    session = ctx.transaction.session(source.database)
    is_submitted = ctx.attempt.order.spec.origin == "query"

    def read(connection: Connection) -> Result:
        if not is_submitted:
            return fetch_by_keys(connection, source, keys)
        with connection.reading_only():
            return fetch_by_keys(connection, source, keys)

    return rows_by_key(session.read(read), source, keys, session.dialect)


def _present(records: dict[int, Any], results: Results) -> dict[int, Any]:
    for number, row in list(records.items()) if set(map(type, records.values())) != {dict} else ():
        if row is None:
            results.skip(number, GONE)
        elif isinstance(row, BadKey):
            results.raised(number, row)
        else:
            continue
        del records[number]
    return records
