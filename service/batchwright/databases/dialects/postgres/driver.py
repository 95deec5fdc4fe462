"""psycopg's connection and cursors, as job code gets them through `ctx.db.connection`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg._preparing import Prepare
from psycopg.adapt import AdaptersMap
from psycopg.sql import Composable

from batchwright.databases.driver_guard import Guarded
from batchwright.databases.observer import Probe
from batchwright.databases.recorder import NO_RECORDER


class Driver(Guarded, psycopg.Connection[tuple[Any, ...]]):
    """A psycopg connection whose transaction job code cannot end."""

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        """Tell the change recorder of the block's savepoint, which psycopg sets without a cursor."""
        recorder, name, is_kept = getattr(self.watcher, "recorder", NO_RECORDER), "psycopg's block", False
        recorder.savepoint(name)
        try:
            with super().transaction(savepoint_name, force_rollback) as block:
                yield block
                is_kept = not force_rollback
        finally:
            if not is_kept and self.pgconn.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                recorder.rolled_back_to(name)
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

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> None:
        self._is_repeating, self._prepared_types = True, None
        try:
            super().executemany(query, params_seq, **options)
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
    """A psycopg cursor that runs every statement past its connection's watcher."""

    probes: Iterable[Probe] = ()  # The change recorder may use these before the statement runs.

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        with self._watched(query, [params]):
            return super().execute(query, params, **options)

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> None:
        # An iterator can be read only once, and the statement needs it.
        with self._watched(query, params_seq if isinstance(params_seq, list | tuple) else ()):
            super().executemany(query, params_seq, **options)

    def stream(self, query: Any, *args: Any, **options: Any) -> Iterator[Any]:
        with self._watched(query):
            yield from super().stream(query, *args, **options)

    @contextmanager
    def copy(self, statement: Any, *args: Any, **options: Any) -> Iterator[psycopg.Copy]:
        with self._watched(statement), super().copy(statement, *args, **options) as copy:
            yield copy

    def _watched(self, query: Any, every: Iterable[Any] = ()) -> Any:
        driver = self.connection
        self.probes = (partial(_probe, driver, params) for params in every)
        assert isinstance(driver, Driver)
        sql = query.as_string(driver) if isinstance(query, Composable) else query
        return driver.watcher.statement(sql.decode() if isinstance(sql, bytes) else str(sql), self)


def _probe(driver: psycopg.Connection[Any], params: Any, query: str) -> list[Any]:
    with psycopg.Cursor(driver) as cursor:
        return cursor.execute(query.encode(), params).fetchall()
