"""Telling which of a chunk's records job code means, when what it passes is a copy."""

from collections.abc import Callable, Mapping
from typing import Any

from batchwright.authoring.errors import UsageError
from batchwright.databases.records import Layout, read_row_of


def numbers_of(copy: Any, records: dict[int, Any], key: list[str]) -> list[int]:
    """Return the numbers of the records that come from the same row as `copy`, or else equal it or share its key."""
    numbers = [number for number, record in records.items() if _is_from_same_row(record, copy)] or [
        number for number, record in records.items() if record == copy or (key and _has_same_key(record, copy, key))
    ]
    if not numbers:
        raise UsageError(f"{copy!r:.100} is not one of the records that this method was given.")
    return numbers


def without_failed(
    failed: list[Any], job_key: list[str], rows: list[Any], key: list[str], is_from_table: Callable[[Layout], bool]
) -> list[Any] | None:
    """Return the rows of a write without those of the failed records, or None if it is unclear which those are.

    A row with a failed record's key stands for that record only if it is written to the record's own table. In another
    table, the same key may mean something else.
    """
    identities = set(map(id, failed))
    kept = [row for row in rows if id(row) not in identities]
    is_job_key = [name.lower() for name in key] == [name.lower() for name in job_key]
    for record in failed if key else ():
        alike = [row for row in kept if _has_same_key(record, row, key) and (is_job_key or record.keys() <= row.keys())]
        read = read_row_of(record)
        if not (all(_is_from_same_row(record, row) for row in alike) or (read and is_from_table(read[0]))):
            return None
        kept = [row for row in kept if not any(row is each for each in alike)] if alike else kept
    return kept


def _is_from_same_row(record: Any, copy: Any) -> bool:
    first, second = read_row_of(record), read_row_of(copy)
    return first is not None and second is not None and first[1] is second[1]


def _has_same_key(record: Any, copy: Any, key: list[str]) -> bool:
    if not isinstance(record, Mapping) or not isinstance(copy, Mapping):
        return False
    first, second = (
        {str(name).lower(): value for name, value in (dict.items(row) if isinstance(row, dict) else row.items())}
        for row in (record, copy)
    )
    return all(name in first and name in second and first[name] == second[name] for name in map(str.lower, key))
