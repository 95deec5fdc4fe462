"""psycopg's connection and cursors, as job code gets them through `ctx.db.connection`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg._preparing import Prepare
from psycopg.adapt import AdaptersMap
from psycopg.pq.abc import PGresult
from psycopg.rows import dict_row
from psycopg.sql import Composable

from batchwright.databases.driver_guard import Guarded
from batchwright.databases.errors import Collision, SerializationConflict


class Driver(Guarded, psycopg.Connection[tuple[Any, ...]]):
    """A psycopg connection whose transaction job code cannot end."""

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        """Tell the change recorder of the block's savepoint, which psycopg sets without a cursor."""
        recorder, name, is_kept = getattr(self.watcher, "recorder", None), "psycopg's block", False
        if recorder:
            recorder.savepoint(name)
        try:
            with super().transaction(savepoint_name, force_rollback) as block:
                yield block
                is_kept = not force_rollback
        finally:
            if recorder and not is_kept and self.pgconn.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                recorder.rolled_back_to(name)
            if recorder:
                recorder.released(name)


class SecondDriver(Guarded, psycopg.Connection[Any]):
    """A second psycopg connection on the session of a `Driver`, with adapters and a cursor class of its own."""

    @classmethod
    def on(cls, first: psycopg.Connection[Any], adapters: AdaptersMap | None) -> "SecondDriver":
        session = first.pgconn
        handlers = session.notice_handler, session.notify_handler
        second = cls(session)
        session.notice_handler, session.notify_handler = handlers
        second.lock, second.prepare_threshold = first.lock, None
        second._adapters, second._autocommit = AdaptersMap(adapters or psycopg.adapters), True
        return second

    def __del__(self, *_: Any) -> None:
        """Do not warn that the session is open, since it belongs to the first connection."""


class _PreparingOnce(psycopg.Cursor[Any]):
    """A cursor whose `executemany` has the server plan its statement once.

    The statement is prepared without a name. So it lasts only until the next one, and is safe behind a pooler.
    """

    _is_repeating = False
    _prepared_types: tuple[int, ...] | None = None

    def executemany(self, query: Any, params_seq: Any, *, returning: bool = False) -> None:
        self._is_repeating, self._prepared_types = True, None
        try:
            super().executemany(query, params_seq, returning=returning)
        finally:
            self._is_repeating = False

    def _get_prepared(self, pgq: Any, prepare: bool | None = None) -> tuple[Prepare, bytes]:
        if not self._is_repeating:
            return Prepare.NO, b""
        earlier, self._prepared_types = self._prepared_types, pgq.types
        return Prepare.YES if earlier == pgq.types else Prepare.SHOULD, b""


class OwnCursor(_PreparingOnce, psycopg.RawCursor[Any]):
    """The cursor for Batchwright's own statements, which have numbered placeholders."""


class Cursor(_PreparingOnce):
    """A psycopg cursor that runs every statement past its connection's watcher.

    The watcher may add a result column to the statement, which job code must not see.
    """

    marks: Sequence[str] = ()
    _hides_last_column = False
    _row_count: int | None = None

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        with self._watched(query, [params]) as marked:
            super().execute(marked or query, params, **options)
            self.marks = take_marks(self._results) if marked else ()
        return self

    def executemany(self, query: Any, params_seq: Any, *, returning: bool = False) -> None:
        with self._watched(query, params_seq if isinstance(params_seq, Sequence) else ()) as marked:
            super().executemany(marked or query, params_seq, returning=returning or bool(marked))
            self.marks = take_marks(self._results) if marked else ()
            self._row_count = len(self.marks) if marked and not returning else None

    def stream(self, query: Any, *args: Any, **options: Any) -> Iterator[Any]:
        with self._watched(query):
            self._hides_last_column = False
            yield from super().stream(query, *args, **options)

    @contextmanager
    def copy(self, statement: Any, *args: Any, **options: Any) -> Iterator[psycopg.Copy]:
        with self._watched(statement), super().copy(statement, *args, **options) as copy:
            yield copy

    @property
    def description(self) -> list[psycopg.Column] | None:
        columns = super().description
        return (columns[:-1] or None) if columns and self._hides_last_column else columns

    @property
    def rowcount(self) -> int:
        return super().rowcount if self._row_count is None else self._row_count

    def _make_row_maker(self) -> Any:
        make_row = super()._make_row_maker()
        if not self._hides_last_column:
            return make_row
        # Some row factories take their names from the result itself, and so expect a value for the mark.
        if self.row_factory is dict_row:
            names = [column.name for column in self.description or ()]
            return lambda values: dict(zip(names, values, strict=False))
        return lambda values: make_row(values[:-1])

    @contextmanager
    def _watched(self, query: Any, arguments: Sequence[Any] = ()) -> Iterator[bytes | None]:
        driver = self.connection
        assert isinstance(driver, Driver)
        sql = query.as_string(driver) if isinstance(query, Composable) else query
        self.marks, self._row_count = (), None
        text = sql.decode() if isinstance(sql, bytes) else str(sql)
        try:
            with driver.watcher.statement(text, self) as marked:
                self._hides_last_column = marked is not None
                yield marked.encode() if marked else None
        except SerializationConflict as conflict:
            conflict.collision = conflict.collision or Collision(text, arguments, has_numbered_placeholders=False)
            raise


def take_marks(results: list[PGresult]) -> list[str]:
    """Return the last column of all the results."""
    return [
        bytes(result.get_value(row, result.nfields - 1) or b"").decode()
        for result in results
        for row in range(result.ntuples)
    ]
