"""Seeing a transaction's changes on PostgreSQL, where a trigger of ours would lock other programs out of the table.

Each INSERT, UPDATE and DELETE returns the keys of its rows (`marking.py`), and foreign keys lead from those to what
they cascaded to. At the end the rows are read twice, as they were and as they are (`schema.py`). The server counts
every write to each table, which shows whatever was missed.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from batchwright import bounds
from batchwright.databases.dialect import RECEIPTS
from batchwright.databases.dialects.postgres.connection import PostgresConnection
from batchwright.databases.dialects.postgres.marking import Marked, with_marks
from batchwright.databases.dialects.postgres.schema import DECLARE_PAST, PostgresSchema
from batchwright.databases.dialects.postgres.written_rows import Marks, Tallies, WrittenRows
from batchwright.databases.errors import TooManyChanges
from batchwright.databases.mode import TransactionMode
from batchwright.databases.observing.observer import Observed, Observer, Unseen
from batchwright.databases.observing.schema import TrackedTable
from batchwright.databases.recording.targets import has_nested_write, target_of
from batchwright.databases.sql import Parsed

_TALLIES = f"""
SELECT oid::text, coalesce(pg_partition_root(oid), oid)::oid::text, relnatts,
    (extract(epoch FROM clock_timestamp()) * 1000000)::int8,
    pg_stat_get_xact_tuples_inserted(oid), pg_stat_get_xact_tuples_updated(oid), pg_stat_get_xact_tuples_deleted(oid)
FROM pg_class WHERE oid >= 16384 AND relkind = 'r' AND relpersistence <> 't' AND relname <> '{RECEIPTS}'
    AND pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
        + pg_stat_get_xact_tuples_deleted(oid) > 0
"""
# Deferred triggers may write, and job code may have changed how values are turned into text.
_AT_END = (
    "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; "
    "SET LOCAL extra_float_digits = 1; "
)
# DDL within a function shows in the locks that it has taken. A table that was dropped has no name any more.
_ALTERED = """
SELECT coalesce(relname, 'a table') FROM pg_locks LEFT JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode = 'AccessExclusiveLock'
    AND (relpersistence <> 't' OR relname IS NULL AND pg_my_temp_schema() = 0) LIMIT 1
"""
_UNFOLLOWED = ("CALL", "DO", "COPY", "MERGE", "EXECUTE", "EXPLAIN")
_ACTIONS = ("inserted", "updated", "deleted")


class _Beginning(NamedTuple):
    past: str  # This cursor sees the rows as they were.


class PostgresObserver(Observer):
    def __init__(self, connection: PostgresConnection, mode: TransactionMode) -> None:
        self._connection, self._mode = connection, mode
        # The notes are in order, so that a savepoint's can be cut off the end. None follows a change of the tables.
        self._notes: list[_Beginning | Marks | Tallies | None] = []
        self._totals: dict[tuple[str, str], int] = {}
        self._marking: Marks | None = None
        self._suspect = ""  # This names the latest statement, if it may have written rows that it did not mark.
        self._has_called_function = False
        self._marked_rows = self._cursors = self._at_us = 0
        self._begin()

    @property
    def schema(self) -> PostgresSchema:
        cache, key = self._connection.cache, ("schema", self._mode.is_undoable)
        if key not in cache:
            cache[key] = PostgresSchema(self._connection, takes_nullable_keys=self._mode.is_undoable)
        schema: PostgresSchema = cache[key]
        return schema

    def is_counted(self, table: TrackedTable) -> bool:
        return "foreign table" not in table.obstacle and "track_counts" not in table.obstacle

    def obstacle_in(self, statement: Parsed, table: TrackedTable | None) -> str:
        if has_nested_write(statement.text, self._connection.dialect.tokenize):
            return "follow a write within WITH"
        if table and not table.is_temporary and not table.obstacle and not self._marked(statement, table):
            return "follow MERGE" if "merge" in statement.names else "follow a change of key with RETURNING *"
        return ""

    def will_run(self, statement: Parsed, table: TrackedTable | None) -> str | None:
        if self._notes[-1] is None:
            self._begin()
        marked = self._marked(statement, table) if table and not (table.obstacle or table.is_temporary) else None
        functions = self.schema.writing_functions & statement.names if statement.may_change_settings else None
        suspect = f"{min(functions)}()" if functions else statement.verb if statement.verb in _UNFOLLOWED else ""
        self._has_called_function |= bool(suspect)
        if self._suspect or (suspect and not marked):
            self._add_tallies()
        self._suspect = "" if marked else suspect
        if not (marked and table):
            return None
        self._marking = Marks(table.table.id, marked.assigned, marked.may_move, [])
        return marked.sql

    def note_marks(self, marks: Sequence[str]) -> None:
        self._marked_rows += len(marks)
        if self._marking and self._marked_rows <= bounds.CHANGED_ROWS:
            self._notes.append(self._marking._replace(marks=marks))

    def savepoint(self) -> int:
        if self._notes[-1] is not None and not self._connection.is_aborted:
            self._add_tallies()
        return len(self._notes)

    def rolled_back_to(self, savepoint: int) -> None:
        del self._notes[savepoint:]
        self._marked_rows = sum(len(note.marks) for note in self._notes if isinstance(note, Marks))
        self._suspect = ""
        self._read_tallies()  # The server goes on counting the writes that were undone.

    def observe(self, *, is_at_end: bool) -> Observed:
        if self._notes[-1] is None:
            self._begin()
        self._add_tallies(_AT_END if is_at_end else "")
        if self._marked_rows > bounds.CHANGED_ROWS:
            raise TooManyChanges
        past, marks, tallies = self._since_beginning()
        rows = WrittenRows(
            self.schema,
            past,
            marks,
            tallies,
            has_called_function=self._has_called_function,
            needs_whole_rows=not self._mode.commits,
        )
        altered = self._connection.fetch(_ALTERED).rows if self._has_called_function and self._mode.is_undoable else []
        by_ddl = [Unseen(table, {}, "TRUNCATE or DDL in a function") for (table,) in altered]
        return Observed(rows.images, [*by_ddl, *rows.unseen()], self._at_us)

    def count(self) -> list[Unseen]:
        return [
            Unseen(self.schema.tracked(id).name, counts)
            for tallies in self._since_beginning()[2]
            for id, counts in tallies.counts.items()
        ]

    def start_afresh(self) -> None:
        self._notes.append(None)
        self._marked_rows = 0

    def finish(self) -> None:
        if self._connection.is_borrowed:
            self._connection.fetch(f"CLOSE {self._since_beginning()[0]}")

    def _begin(self) -> None:
        self._cursors += 1
        past = f"batchwright_past_{self._cursors}"
        self._read_tallies(f"{DECLARE_PAST.format(past)}; ")
        self._notes.append(_Beginning(past))

    def _since_beginning(self) -> tuple[str, list[Marks], list[Tallies]]:
        start, past = max((at, note.past) for at, note in enumerate(self._notes) if isinstance(note, _Beginning))
        notes = self._notes[start:]
        return past, [each for each in notes if isinstance(each, Marks)], [e for e in notes if isinstance(e, Tallies)]

    def _marked(self, statement: Parsed, table: TrackedTable) -> Marked | None:
        dialect = self._connection.dialect
        target = target_of(statement.text, dialect.tokenize)
        return with_marks(statement.text, target, table, dialect) if target and target.action != "changed" else None

    def _add_tallies(self, first: str = "") -> None:
        """Note what the server has counted since it was last asked."""
        if counts := self._read_tallies(first):
            self._notes.append(Tallies(counts, self._suspect))
        self._suspect = ""

    def _read_tallies(self, first: str = "") -> dict[str, Counter[str]]:
        """Run the statements in `first`, and return how the server's counts have grown, by table id and action."""
        earlier, self._totals = self._totals, {}
        added: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for own, root, width, at_us, *counts in self._connection.fetch_each(first + _TALLIES)[0].rows:
            self._at_us = at_us
            # Another program may have added a column or a partition.
            if root in self.schema.widths and self.schema.widths.get(own) != width:
                self._connection.forget_tables()
            for action, total in zip(_ACTIONS, counts, strict=True):
                self._totals[own, action] = total
                if (rows := total - earlier.get((own, action), 0)) > 0:
                    added[root][action] += rows
        return added
