"""psycopg's connection and cursors, as job code gets them through `ctx.db.connection`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.sql import Composable

from batchwright.databases.driver_guard import Guarded


class Driver(Guarded, psycopg.Connection[tuple[Any, ...]]):
    """A psycopg connection whose transaction job code cannot end."""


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


class Cursor(psycopg.Cursor[Any]):
    """A psycopg cursor that runs every statement past its connection's watcher."""

    def execute(self, query: Any, *args: Any, **options: Any) -> Any:
        with self._watched(query):
            return super().execute(query, *args, **options)

    def executemany(self, query: Any, *args: Any, **options: Any) -> None:
        with self._watched(query):
            super().executemany(query, *args, **options)

    def stream(self, query: Any, *args: Any, **options: Any) -> Iterator[Any]:
        with self._watched(query):
            yield from super().stream(query, *args, **options)

    @contextmanager
    def copy(self, statement: Any, *args: Any, **options: Any) -> Iterator[psycopg.Copy]:
        with self._watched(statement), super().copy(statement, *args, **options) as copy:
            yield copy

    def _watched(self, query: Any) -> Any:
        driver = self.connection
        assert isinstance(driver, Driver)
        sql = query.as_string(driver) if isinstance(query, Composable) else query
        return driver.watcher.statement(sql.decode() if isinstance(sql, bytes) else str(sql), self)
