"""A query's keys: checking that each identifies one row, and the forms in which they are stored and compared."""

import sqlite3
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import chain, compress
from operator import eq
from typing import Any

from batchwright.databases.originals import load
from batchwright.databases.types import Cells, Original
from batchwright.sources.source import BadKey


class KeyChecker:
    """A check for NULL and duplicate keys that uses constant memory.

    Sorted keys are compared with their neighbours. Unsorted keys go into a temporary SQLite file.
    """

    def __init__(self, key: list[str], is_sorted: bool, remedy_for_duplicate: str) -> None:
        self._name, self._remedy_for_duplicate = ", ".join(key), remedy_for_duplicate
        self._last: list[Cells] = []
        self._seen = None if is_sorted else sqlite3.connect("")
        if self._seen:
            self._seen.execute("CREATE TABLE seen (key TEXT PRIMARY KEY) WITHOUT ROWID")

    def check(self, rows: list[Cells]) -> None:
        if None in chain.from_iterable(rows):
            raise BadKey(f"The key {self._name} is NULL in a row of the query. Choose a key that every row has.")
        rows = rows if rows and type(rows[0][0]) in (int, str) and len(rows[0]) == 1 else comparable(rows)
        if self._seen is None:
            both = self._last + rows
            duplicate = next(compress(both, map(eq, both, both[1:])), None)
            self._last = rows[-1:]
        else:
            duplicate, before = None, self._seen.total_changes
            try:
                self._seen.executemany("INSERT INTO seen VALUES (?)", ((repr(row),) for row in rows))
            except sqlite3.IntegrityError:
                duplicate = rows[self._seen.total_changes - before]
        if duplicate:
            raise BadKey(
                f"The key {self._name} is not unique: {', '.join(map(repr, duplicate))} comes more than once. "
                f"{self._remedy_for_duplicate}"
            )

    def close(self) -> None:
        if self._seen:
            self._seen.close()


def storable(keys: list[Cells]) -> list[Cells]:
    """Return keys in the form that the ledger stores: JSON, arrays and ranges as text, and intervals as timedeltas."""

    def part_of(cell: Any) -> Any:
        if type(cell) is not Original:
            return cell
        return value if isinstance(value := load(cell), timedelta) else cell.text

    return [tuple(map(part_of, key)) for key in keys]


def comparable(keys: list[Cells]) -> list[Cells]:
    """Return keys in a form that Python compares as the database does.

    Otherwise the two 01:30s of a night when the clocks go back would be equal, and NaN would differ from itself.
    """
    if {datetime, float, Decimal}.isdisjoint(map(type, chain.from_iterable(keys))):
        return keys
    return [tuple(map(_comparable_part, key)) for key in keys]


def _comparable_part(part: Any) -> Any:
    if isinstance(part, datetime) and part.tzinfo:
        return part.astimezone(UTC)
    return part if part == part else "NaN"
