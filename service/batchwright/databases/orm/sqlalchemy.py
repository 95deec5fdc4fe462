"""A SQLAlchemy connection on the chunk's transaction, and the sessions that job code binds to it.

Batchwright commits, so job code has no reason to. But a Session drops what it has not flushed when it is closed or
forgotten. So every Session on our connection is flushed before it closes, and before its method ends.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy
from sqlalchemy import event
from sqlalchemy.orm import Session

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection
from batchwright.databases.driver_guard import Refusing, Unwatched, Watcher

_bridges: dict[Any, "Bridge"] = {}  # Each open bridge is listed under its engine.


class Bridge:
    """A SQLAlchemy connection on a chunk's transaction, which tracks the ORM sessions that use it."""

    def __init__(self, connection: Connection, watcher: Watcher) -> None:
        self._driver, self._watcher = connection.driver, watcher
        self._sessions: dict[Session, int] = {}  # Each maps to the count of writes when its transaction last began.
        self._driver.watcher = Unwatched()
        try:
            self.connection: sqlalchemy.Connection = engine_of(connection).connect()
            self.connection.begin()
        except BaseException:
            self._driver.watcher = Refusing()
            raise
        self._driver.watcher = watcher
        _bridges[self.connection.engine] = self

    def watch(self, session: Session, *, is_beginning: bool) -> None:
        """Track a session, and wrap its `close` to keep its pending changes unless an error is closing it."""
        is_known = session in self._sessions
        if not is_known or is_beginning:
            self._sessions[session] = self._watcher.writes
        if is_known:
            return
        being_handled = sys.exception()

        def close() -> None:
            try:
                if sys.exception() in (None, being_handled) and session.is_active:  # No new error is propagating.
                    _keep(session)
                elif session.in_transaction() and self._sessions.get(session) != self._watcher.writes:
                    session.rollback()  # Its flushed writes must not stay, even if job code catches the error.
            finally:
                self._sessions.pop(session, None)
                vars(session).pop("close", None)
                session.close()

        vars(session)["close"] = close

    def flush(self) -> None:
        for session in list(self._sessions):
            session.flush()

    def forget_changes(self) -> None:
        """Drop what the sessions hold of a request that has failed, and make the connection usable again."""
        self._driver.watcher = Unwatched()
        try:
            for session in list(self._sessions):
                session.rollback()
            if not self.connection.closed:
                self.connection.rollback()
            else:
                del _bridges[self.connection.engine]
                self.connection = self.connection.engine.connect()
                _bridges[self.connection.engine] = self
            self.connection.begin()
        finally:
            self._driver.watcher = self._watcher

    def close(self) -> None:
        self._driver.watcher = Refusing()
        del _bridges[self.connection.engine]
        for session in self._sessions:
            vars(session).pop("close", None)
        # A savepoint that was left open cannot be rolled back to any more, and ends with the transaction.
        for close in (*(session.close for session in self._sessions), self.connection.close):
            with suppress(UsageError, sqlalchemy.exc.SQLAlchemyError):
                close()


def _keep(session: Session) -> None:
    """Flush a session, and release any savepoint that it took. Its objects stay usable, as they do after a close."""
    expires, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expires


@contextmanager
def unwatched(connection: Connection) -> Iterator[None]:
    """Let statements reach the driver uncounted, because they are SQLAlchemy's own or have been checked already."""
    watcher, connection.driver.watcher = connection.driver.watcher, Unwatched()
    try:
        yield
    finally:
        connection.driver.watcher = watcher


def engine_of(connection: Connection) -> sqlalchemy.Engine:
    """Return the connection's engine, which has made its first connection and so knows the server."""
    if "engine" not in connection.cache:
        with unwatched(connection), connection.translating_errors():
            try:
                with _engine_on(connection).connect() as first:
                    connection.cache["engine"] = first.engine
            except sqlalchemy.exc.DBAPIError as error:  # Only the driver's own error can be recognised as an outage.
                raise error.orig or error from None
    engine: sqlalchemy.Engine = connection.cache["engine"]
    return engine


def _engine_on(connection: Connection) -> sqlalchemy.Engine:
    """Create a SQLAlchemy engine whose only connection is the given one."""
    dialect, driver = connection.dialect, connection.driver
    engine = sqlalchemy.create_engine(
        dialect.sqlalchemy_url,
        creator=lambda: driver,
        poolclass=sqlalchemy.StaticPool,
        pool_reset_on_return=None,
        **dialect.sqlalchemy_options,
    )

    @event.listens_for(engine, "engine_connect")
    def refuse_a_second(opened: sqlalchemy.Connection) -> None:
        if opened.engine in _bridges:
            raise UsageError(
                "Job code cannot open another connection or transaction on ctx.db.connection.engine, since its work "
                "must commit with the chunk. Use ctx.db.connection itself, with begin_nested for a savepoint."
            )

    return engine


def _watch(session: Session, bind: Any, *, is_beginning: bool = False) -> None:
    if isinstance(bind, sqlalchemy.Connection) and (bridge := _bridges.get(bind.engine)):
        bridge.watch(session, is_beginning=is_beginning)


@event.listens_for(Session, "after_transaction_create")
def _watch_when_first_used(session: Session, transaction: Any) -> None:
    for bind in (session.bind, *session.binds.values()) if hasattr(session, "binds") else (session.bind,):
        _watch(session, bind, is_beginning=transaction.parent is None)


@event.listens_for(Session, "after_begin")
def _watch_when_connected(session: Session, _transaction: Any, connection: sqlalchemy.Connection) -> None:
    _watch(session, connection)
