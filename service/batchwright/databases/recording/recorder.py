"""Counting the rows that a transaction's statements write to one database, less what its savepoints undo."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from itertools import chain
from typing import NamedTuple
from uuid import UUID

from batchwright.databases.dialect import Connection
from batchwright.databases.history import current_rows
from batchwright.databases.recording.targets import target_of
from batchwright.databases.sql import Effect, Parsed
from batchwright.databases.types import Write
from batchwright_events.types import Change, RowCounts, add_row_counts

_ACTIONS = {"insert": "inserted", "update": "updated", "upsert": "upserted", "delete": "deleted"}
_SIMPLE_KEYS = frozenset({int, str, UUID, date})


class Written(NamedTuple):
    """What a transaction wrote. All but `rows` is known only to a `ChangeRecorder`."""

    rows: RowCounts
    by_triggers: dict[str, int] = {}
    shown: Sequence[Change] = ()
    recorded: bytes | None = None
    spent_s: float = 0


class Recorder:
    """The recorder of one open transaction. Every statement goes between `will_run` and `has_run`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._counts: list[tuple[str, str, int]] = []
        self._savepoints: list[tuple[str, int]] = []  # Each has its name and the number of counts before it.
        self._count_again: Callable[[], int] | None = None

    def will_run(self, statement: Parsed) -> str | None:
        """Prepare for a statement. If this returns SQL, run that instead, and pass its last column to `has_run`."""
        if self._count_again:
            self._correct_last_count()
        return None

    def has_run(self, statement: Parsed, rows: int, marks: Sequence[str] = ()) -> None:
        if statement.effect is Effect.WRITES:
            if target := target_of(statement.text, self._connection.dialect.tokenize):
                self._counts.append((target.table, target.action, rows))
        elif statement.verb in ("SAVEPOINT", "RELEASE", "ROLLBACK"):
            name = self._connection.dialect.tokenize(statement.text)[-1].text.strip("\"'`[]").lower()
            if statement.verb == "SAVEPOINT":
                self.savepoint(name)
            elif statement.verb == "RELEASE":
                self.released(name)
            else:
                self.rolled_back_to(name)

    def count_later(self, rows: Callable[[], int]) -> None:
        """Ask again for the last statement's count before the next, as SQLite counts RETURNING rows when fetched."""
        self._count_again = rows if self._counts else None

    def write(self, table: str, writes: Iterable[Write]) -> int:
        """Run the statements of an insert, update, upsert or delete of `ctx.db`. Return how many rows they wrote."""
        if self._count_again:
            self._correct_last_count()
        counts, total = [], 0
        with self._connection.all_or_nothing():
            for write in writes:
                missing = self._missing_keys(write)
                written = self._write(table, write)
                if missing is None and write.key and written < len(write.rows):
                    missing = max(_distinct_keys(write) - written, 0)
                counts += self._counts_of(table, write, written)
                counts += [(table, "unchanged" if write.verb == "upsert" else "missing", missing)] if missing else []
                total += written
        self._counts += counts
        return total

    def savepoint(self, name: str) -> None:
        """Note that a savepoint has just been set."""
        if self._count_again:
            self._correct_last_count()
        self._savepoints.append((name, len(self._counts)))

    def released(self, name: str) -> None:
        if (place := self._place_of(name)) is not None:
            del self._savepoints[place:]

    def rolled_back_to(self, name: str) -> None:
        if (place := self._place_of(name)) is not None:
            del self._counts[self._savepoints[place][1] :], self._savepoints[place + 1 :]
            self._count_again = None

    def report(self) -> Written:
        """Return what the transaction has written. Call it just before the commit."""
        if self._count_again:
            self._correct_last_count()
        totals: dict[tuple[str, str], int] = {}
        for table, action, rows in self._counts:
            totals[table, action] = totals.get((table, action), 0) + rows
        counts: RowCounts = {}
        for (table, action), rows in totals.items():
            add_row_counts(counts, {table: {action: rows}})
        return Written(counts)

    def check_deferred_keys(self) -> None:
        """After the report of a dry run, raise what only a real commit would raise."""

    def _write(self, table: str, write: Write) -> int:
        return self._connection.dialect.write(self._connection, write, self._connection.run_many)

    def _counts_of(self, table: str, write: Write, written: int) -> list[tuple[str, str, int]]:
        return [(table, _ACTIONS[write.verb], written)]

    def _missing_keys(self, write: Write) -> int | None:
        """Count the keys that match no row, where the number of rows written will not show it."""
        if len(write.rows) < 2 or write.verb not in ("update", "delete") or write.table.is_unique(write.key):
            return None
        keys = [row[len(write.columns) :] for row in write.rows]
        if not _SIMPLE_KEYS.issuperset(map(type, chain.from_iterable(keys))):
            return None
        return max(len(set(keys)) - len(current_rows(self._connection, write.table, write.key, [], set(keys))), 0)

    def _correct_last_count(self) -> None:
        if self._count_again:
            table, action, rows = self._counts[-1]
            self._counts[-1], self._count_again = (table, action, max(rows, self._count_again())), None

    def _place_of(self, savepoint: str) -> int | None:
        for place in reversed(range(len(self._savepoints))):
            if self._savepoints[place][0] == savepoint:
                return place
        return None


def _distinct_keys(write: Write) -> int:
    return len({repr(row[len(write.columns) :]) for row in write.rows})
