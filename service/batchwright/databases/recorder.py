"""The change recorder, which notes what a transaction does to the rows of one database, however job code writes.

The dialect's `Observer` sees what it can by itself, and the recorder works out the rest from the statements. Values are
kept exactly, and shortened only in the report. Whether the writes are committed is for `TransactionMode.commits`.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any, NamedTuple, Protocol

from batchwright import bounds
from batchwright.databases.dialect import Connection
from batchwright.databases.observer import Coverage, Probe, RowChange
from batchwright.databases.originals import plain
from batchwright.databases.sql import Effect, Parsed, may_change_schema
from batchwright.databases.targets import target_of, truncated_tables
from batchwright.databases.types import Carried, Cells, Column, Write
from batchwright_events import values
from batchwright_events.types import Change

_NOT_SHOWN = ("unchanged", "missing")


class NoteChanges(Protocol):
    def __call__(
        self, table: str, counts: Mapping[str, int], changes: Sequence[Change] = (), spent_s: float = 0
    ) -> None: ...


class Recorder:
    """The recorder for a transaction whose changes nobody has asked for. It runs each write and records nothing."""

    def write(self, connection: Connection, table: str, write: Write) -> int:
        """Run an insert, update, upsert or delete of `ctx.db`, and return how many rows it wrote."""
        return connection.dialect.write(connection, write)

    def statement(
        self, statement: Parsed, probes: Iterable[Probe], row_count: Callable[[], int]
    ) -> AbstractContextManager[None]:
        """Wrap a statement from job code or an ORM. There is a probe for each set of its arguments."""
        return nullcontext()

    def savepoint(self, name: str) -> None:
        """Note that a savepoint has just been set."""

    def released(self, name: str) -> None:
        """Note that a savepoint has just been released."""

    def rolled_back_to(self, name: str) -> None:
        """Forget the changes since a savepoint, which have just been undone."""

    def report(self, note: NoteChanges) -> None:
        """Hand over the counts and a sample of the rows, at the end of the transaction."""

    def check_deferred_keys(self) -> None:
        """After the report, raise what only a real commit would raise. This may undo the transaction's writes."""


NO_RECORDER = Recorder()


class _Count(NamedTuple):
    table: str
    action: str
    rows: int


class ChangeRecorder(Recorder):
    """The recorder of one open transaction. Its entries are in order, so that a savepoint's can be cut off the end."""

    def __init__(self, connection: Connection) -> None:
        began = time.monotonic()
        self._connection, self._observer = connection, connection.dialect.observer(connection)
        self._entries: list[_Count | RowChange] = []
        self._savepoints: list[tuple[str, int]] = []  # Each has its name and the number of entries before it.
        self._spellings: dict[str, str] = {}  # A table is reported as job code first named it to a write helper.
        self._keys: dict[str, list[str]] = {}
        self._tallies = self._observer.tallies()
        self._spent_s = time.monotonic() - began

    def write(self, connection: Connection, table: str, write: Write) -> int:
        with self._timed():
            name, coverage = self._observer.coverage(write.table)
            if table.lower() == name.lower():
                self._spellings.setdefault(name, table)
            split = len(write.columns)
            keys = list({repr(row[split:]): row[split:] for row in write.rows}.values()) if write.key else []
            before = [_fetch_row(connection, write, key) for key in keys] if coverage is not Coverage.ROWS else []
        written = super().write(connection, table, write)
        passed_over = "unchanged" if write.verb == "upsert" else "missing"
        if coverage is Coverage.ROWS:
            if write.key:
                self._keys.setdefault(name, [column.name for column in write.key])
                self._entries.append(_Count(name, passed_over, max(len(keys) - written, 0)))
            return written
        with self._timed():
            changes = [
                RowChange(name, _named(write.key, key), old, _fetch_row(connection, write, key))
                for key, old in zip(keys, before, strict=True)
            ]
            changes += [] if write.key else [RowChange(name, {}, None, _named(write.columns, r)) for r in write.rows]
            self._add_rows(name, changes, coverage, written)
        return written

    @contextmanager
    def statement(self, statement: Parsed, probes: Iterable[Probe], row_count: Callable[[], int]) -> Iterator[None]:
        if statement.verb in ("SAVEPOINT", "RELEASE", "ROLLBACK"):
            yield
            last = self._connection.dialect.tokenize(statement.text)[-1]
            moves = {"SAVEPOINT": self.savepoint, "RELEASE": self.released, "ROLLBACK": self.rolled_back_to}
            moves[statement.verb](last.text.strip("\"'`[]").lower())
        elif statement.effect is not Effect.WRITES or self._connection.is_aborted:
            yield
        elif statement.verb == "TRUNCATE":
            with self._truncating(statement):
                yield
        elif may_change_schema(statement):
            self._add_tallies()  # A table that is dropped takes its tallies with it.
            with self._observer.changing_schema():
                yield
        else:
            with self._writing_rows(statement, probes, row_count):
                yield

    def savepoint(self, name: str) -> None:
        self._add_tallies()
        self._savepoints.append((name, len(self._entries)))

    def released(self, name: str) -> None:
        if (place := self._place_of(name)) is not None:
            del self._savepoints[place:]

    def rolled_back_to(self, name: str) -> None:
        if (place := self._place_of(name)) is not None:
            del self._entries[self._savepoints[place][1] :], self._savepoints[place + 1 :]
            with self._timed():
                self._tallies = self._observer.tallies()

    def report(self, note: NoteChanges) -> None:
        self._add_tallies()
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        shown: list[Change] = []
        with self._timed():
            logged = (each for row in self._observer.logged_rows() for each in (_Count(row.table, row.action, 1), row))
            for entry in chain(logged, self._entries, self._unseen_inserts()):
                table = self._spellings.get(entry.table, entry.table)
                if isinstance(entry, _Count):
                    counts[table][entry.action] += entry.rows
                elif len(shown) < bounds.CHANGES_SHOWN and entry.action not in _NOT_SHOWN:
                    shown.append(change_of(table, self._key_of(entry), entry.before, entry.after))
        for table, actions in counts.items():
            if +actions:
                note(table, +actions, shown, self._spent_s)
                shown, self._spent_s = [], 0

    def check_deferred_keys(self) -> None:
        self._observer.check_deferred_keys()

    @contextmanager
    def _writing_rows(self, statement: Parsed, probes: Iterable[Probe], row_count: Callable[[], int]) -> Iterator[None]:
        with self._timed():
            target = target_of(statement.text, self._connection.dialect.tokenize)
            table = self._connection.table(target.table) if target else None
            name, coverage = self._observer.coverage(table) if table else ("", Coverage.NOTHING)
            changes = self._observer.follow(table, statement, probes) if table and coverage is Coverage.COUNTS else list
        yield
        with self._timed():
            if coverage is Coverage.COUNTS:
                rows: list[RowChange] = changes()
                self._add_rows(name, rows, coverage, len(rows))
            elif target and coverage is Coverage.NOTHING:
                self._entries.append(_Count(name or target.table, target.action, row_count()))

    @contextmanager
    def _truncating(self, statement: Parsed) -> Iterator[None]:
        """Count the tables' rows first, since TRUNCATE reports none, and sets the tallies back to zero."""
        connection, counts = self._connection, []
        self._add_tallies()
        with self._timed():
            for table in filter(
                None, map(connection.table, truncated_tables(statement.text, connection.dialect.tokenize))
            ):
                [(rows,)] = connection.fetch(f"SELECT count(*) FROM {table.quoted}").rows
                counts.append(_Count(self._observer.coverage(table)[0], "deleted", rows))
        yield
        self._entries += counts
        self._tallies = self._observer.tallies()

    def _add_rows(self, table: str, changes: list[RowChange], coverage: Coverage, written: int) -> None:
        counts = Counter(change.action for change in changes)
        if coverage is Coverage.COUNTS:
            # The tallies have these rows already, but take one that was given the same values again for updated.
            changed = sum(rows for action, rows in counts.items() if action not in _NOT_SHOWN)
            rewritten = min(counts["unchanged"], max(written - changed, 0))
            counts = Counter(unchanged=counts["unchanged"], missing=counts["missing"], updated=-rewritten)
        self._entries += [*(_Count(table, action, rows) for action, rows in counts.items() if rows), *changes]

    def _add_tallies(self) -> None:
        """Enter what the database has counted since it was last asked."""
        if self._connection.is_aborted:
            return
        with self._timed():
            earlier, self._tallies = self._tallies, self._observer.tallies()
            for key, (table, rows) in self._tallies.items():
                if (added := rows - (earlier[key].rows if key in earlier else 0)) > 0:
                    self._entries.append(_Count(table, key[1], added))

    def _unseen_inserts(self) -> Iterator[RowChange]:
        """Yield the inserted rows that were only counted, for each table where the counts prove which they are."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        seen: defaultdict[str, list[RowChange]] = defaultdict(list)
        for entry in self._entries:
            if isinstance(entry, _Count):
                counts[entry.table][entry.action] += entry.rows
            else:
                seen[entry.table].append(entry)
        for table, counted in counts.items():
            unseen = counted - Counter(change.action for change in seen[table])
            if set(unseen) == {"inserted"}:
                known = {repr(change.after) for change in seen[table]}
                rows = [row for row in self._observer.written_rows(table) if repr(row.after) not in known]
                yield from rows if len(rows) == unseen["inserted"] else ()

    def _key_of(self, change: RowChange) -> dict[str, Any]:
        """Identify a row by the key that job code gave to a write helper, if it gave one."""
        row, names = change.before or change.after or {}, self._keys.get(change.table)
        return {name: row[name] for name in names} if names and row.keys() >= set(names) else change.key

    def _place_of(self, savepoint: str) -> int | None:
        return max((place for place, (name, _) in enumerate(self._savepoints) if name == savepoint), default=None)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Measure time that a real run would not spend, so that the estimate can leave it out."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent_s += time.monotonic() - began


def change_of(table: str, key: dict[str, Any], before: dict[str, Any] | None, after: dict[str, Any] | None) -> Change:
    """Describe one row's change from its values before and after. An update keeps only the columns that differ."""
    if before is not None and after is not None:
        differing = [column for column in after if repr(before.get(column)) != repr(after[column])]
        before, after = ({column: row.get(column) for column in differing} for row in (before, after))
        action = "updated" if differing else "unchanged"
    else:
        action = "inserted" if after is not None else "deleted" if before is not None else "missing"
    return Change(table, action, _shown(key) or {}, _shown(before), _shown(after))


def _named(columns: list[Column], values: Cells) -> dict[str, Any]:
    return {column.name: value for column, value in zip(columns, values, strict=True)}


def _fetch_row(connection: Connection, write: Write, key: Cells) -> dict[str, Any] | None:
    dialect = connection.dialect
    tests = (f"{dialect.quote(column.name)} = {dialect.placeholder(n)}" for n, column in enumerate(write.key, 1))
    args = [dialect.bind_column(column, [value])[0] for column, value in zip(write.key, key, strict=True)]
    result = connection.fetch(f"SELECT * FROM {write.table.quoted} WHERE {' AND '.join(tests)} LIMIT 1", args)
    return dict(zip(result.columns, result.rows[0], strict=True)) if result.rows else None


def _shown(row: dict[str, Any] | None) -> dict[str, Any] | None:
    return row if row is None else {column: _cell(value) for column, value in row.items()}


def _cell(cell: Any) -> Any:
    value = cell.value if type(cell) is Carried else plain(cell)
    try:
        shown = values.to_json(value)
    except values.UnstorableValue:
        shown = str(value)
    return bounds.truncate(shown) if isinstance(shown, str) else shown
