"""The recorder for a dry run or an undoable job, which keeps each changed row's values before and after."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

from batchwright import bounds
from batchwright.databases.dialect import Connection
from batchwright.databases.errors import TooManyChanges
from batchwright.databases.mode import TransactionMode
from batchwright.databases.observing.observer import Observed
from batchwright.databases.observing.schema import Schema, TrackedTable
from batchwright.databases.recording import refusals
from batchwright.databases.recording.change_sets import Differences, Statements
from batchwright.databases.recording.recorder import Recorder, Written
from batchwright.databases.recording.samples import sample_of
from batchwright.databases.recording.targets import tables_of_ddl, target_of
from batchwright.databases.sql import Effect, Parsed, parse
from batchwright.databases.types import Write
from batchwright_events.changes import ChangeSet
from batchwright_events.types import RowCounts, add_row_counts


class ChangeRecorder(Recorder):
    """A recorder that has the dialect's observer find each changed row.

    The observer counts what it sees, so the statements' own counts are kept only for other tables.
    """

    def __init__(self, connection: Connection, database: str, mode: TransactionMode) -> None:
        super().__init__(connection)
        began = time.monotonic()
        self._database, self._mode = database, mode
        self._observer = connection.dialect.observer(connection, mode)
        self._statements = Statements()
        self._earlier: list[Observed] = []  # A dry run is observed before each statement that may change the tables.
        # For each savepoint, this has the observer's own position and the length of `_earlier`.
        self._positions: list[tuple[int, int]] = []
        self._spellings: dict[str, str] = {}  # A table is counted as job code first named it to a write helper.
        self._keys: dict[str, list[str]] = {}
        self._is_observed = True
        self._spent_s = time.monotonic() - began

    @property
    def schema(self) -> Schema:
        return self._observer.schema

    def will_run(self, statement: Parsed) -> str | None:
        super().will_run(statement)
        if self._connection.is_aborted or not (statement.effect is Effect.WRITES or statement.may_change_settings):
            return None
        tokenize = self._connection.dialect.tokenize
        if (changed := tables_of_ddl(statement, tokenize)) is not None:
            self._will_change_tables(statement, [self._tracked(name) for name in changed])
            return None
        target = target_of(statement.text, tokenize)
        return self._will_write(statement, self._tracked(target.table) if target else None)

    def has_run(self, statement: Parsed, rows: int, marks: Sequence[str] = ()) -> None:
        if marks:
            self._observer.note_marks(marks)
        if statement.effect is not Effect.WRITES or not self._is_observed:
            super().has_run(statement, rows)

    def count_later(self, rows: Callable[[], int]) -> None:
        if not self._is_observed:
            super().count_later(rows)

    def savepoint(self, name: str) -> None:
        with self._timed():
            self._positions[len(self._savepoints) :] = [(self._observer.savepoint(), len(self._earlier))]
        super().savepoint(name)

    def rolled_back_to(self, name: str) -> None:
        if (place := self._place_of(name)) is not None:
            with self._timed():
                self._observer.rolled_back_to(self._positions[place][0])
            del self._earlier[self._positions[place][1] :]
        super().rolled_back_to(name)

    def report(self) -> Written:
        counts: RowCounts = {}
        by_triggers: dict[str, int] = {}
        with self._timed():
            observed = [*self._earlier, self._observe(is_at_end=True)]
            for each in observed:
                differences = Differences(self.schema, self._statements, each)
                for table, actions in differences.counts.items():
                    add_row_counts(counts, {self._spellings.get(table, table): actions})
            add_row_counts(counts, super().report().rows)
            recorded = None
            if self._mode.is_undoable:  # Its tables cannot change, so it has been observed only once.
                refusals.check_observed(observed[0], differences.keyless)
                refusals.check_triggers(self.schema, observed[0])
                refusals.check_not_contested(differences.contested)
                by_triggers = differences.by_triggers
                if differences.groups and self._mode.commits:
                    recorded = ChangeSet(self._database, observed[0].at_us, differences.groups).encode()
            if self._mode.commits:
                self._observer.finish()
                return Written(counts, by_triggers, (), recorded)
            samples = (
                sample_of(self.schema, images, self._spellings, self._keys)
                for each in observed
                for images in each.images
            )
            shown = list(islice(chain.from_iterable(samples), bounds.CHANGES_SHOWN))
        return Written(counts, by_triggers, shown, None, self._spent_s)

    def check_deferred_keys(self) -> None:
        self._observer.check_deferred_keys()

    def _write(self, table: str, write: Write) -> int:
        tracked = self.schema.tracked(write.table.id)
        if table.lower() == tracked.name.lower():
            self._spellings.setdefault(tracked.name, table)
        if write.key:
            self._keys.setdefault(tracked.name, [column.name for column in write.key])
        return self._connection.dialect.write(self._connection, write, partial(self._run_many, tracked))

    def _run_many(self, table: TrackedTable, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        marks: list[str] = []
        marked = self._will_write(parse(sql, self._connection.dialect.tokenize), table)
        written = self._connection.run_many(marked or sql, rows, marks if marked else None)
        if marks:
            self._observer.note_marks(marks)
        return written

    def _counts_of(self, table: str, write: Write, written: int) -> list[tuple[str, str, int]]:
        return [] if self._is_observed else super()._counts_of(table, write, written)

    def _will_write(self, statement: Parsed, table: TrackedTable | None) -> str | None:
        target = target_of(statement.text, self._connection.dialect.tokenize)
        if self._mode.is_undoable:
            refusals.check_statement(target, table, self._observer.obstacle_in(statement, table))
        if target and table:
            self._statements.add(table, target)
        self._is_observed = table is not None and (table.is_temporary or self._observer.is_counted(table))
        return self._observer.will_run(statement, table)

    def _will_change_tables(self, statement: Parsed, tables: list[TrackedTable | None]) -> None:
        if all(table and table.is_temporary for table in tables) and (tables or refusals.creates_temporary(statement)):
            self._observer.will_run(statement, None)
            return
        if self._mode.is_undoable:
            refusals.refuse_ddl(statement)
        with self._timed():
            self._earlier.append(self._observe(is_at_end=False))
            # TRUNCATE reports no count.
            for table in filter(None, tables) if statement.verb == "TRUNCATE" else ():
                [(rows,)] = self._connection.fetch(f"SELECT count(*) FROM {table.table.quoted}").rows
                self._counts.append((table.name, "deleted", rows))
            self._observer.start_afresh()

    def _observe(self, *, is_at_end: bool) -> Observed:
        try:
            return self._observer.observe(is_at_end=is_at_end)
        except TooManyChanges:
            if self._mode.is_undoable:
                raise
            return Observed([], self._observer.count())

    def _tracked(self, name: str) -> TrackedTable | None:
        table = self._connection.table(name)
        return self.schema.tracked(table.id) if table else None

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Measure time that a plain run would not spend, so that a dry run's estimate can leave it out."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent_s += 0 if self._mode.is_undoable else time.monotonic() - began
