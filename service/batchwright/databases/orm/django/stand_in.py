"""What Django takes for its connection within a job: one that is always inside an atomic block.

`atomic` therefore makes a savepoint, `on_commit` waits for the chunk's commit, and `commit` is refused.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from batchwright import forks
from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection
from batchwright.databases.driver_guard import Refusing
from batchwright.databases.errors import RestartTransaction
from batchwright.databases.foreign import DriverWatcher
from batchwright.databases.orm.django.backend import backend_class
from batchwright.databases.orm.django.cursor import Cursor
from batchwright.databases.session import Session
from batchwright.databases.sql import Parsed
from batchwright.databases.transaction import Transaction

_TURN_WAIT_S = 30


class _JobThread(threading.local):
    is_current = False  # This is true in a thread that calls the job's methods, and false in those that they start.


job_thread = _JobThread()


class JoinedDatabase:
    """One of Django's databases within one transaction. `name` is what Batchwright's settings call it."""

    def __init__(self, transaction: Transaction, alias: str, name: str) -> None:
        self._transaction, self._alias, self._name = transaction, alias, name
        self._forks = forks.depth
        self._lent: Connection | None = None
        # A thread that job code has started holds this within an atomic block, whose rollback would otherwise undo
        # other threads' writes. The job's own thread does not, since it may be waiting for those threads.
        self.turn = threading.RLock()
        self.names_written: set[str] = set()  # These are the words of its writes, among them the tables' names.
        self.other_threads_writes, self.has_undone_other_threads = 0, False
        transaction.session(name)

    def use(self, work: Callable[..., Any], *args: Any) -> Any:
        if forks.depth != self._forks:
            raise UsageError("A process that job code has forked cannot use the chunk's transaction. Use threads.")
        transaction = self._transaction
        self.take_turn()
        try:
            with transaction.using():
                return work(transaction, transaction.session(self._name), *args)
        finally:
            self.turn.release()

    def take_turn(self) -> None:
        if not (self.turn.acquire(False) or self.turn.acquire(timeout=_TURN_WAIT_S)):
            raise UsageError(
                f"Another thread has been in an atomic block for {_TURN_WAIT_S} seconds, and a chunk has only one "
                "transaction. Do not wait for other threads within the block."
            )

    def note_write(self, statement: Parsed) -> None:
        self.names_written |= statement.names
        self.other_threads_writes += not job_thread.is_current

    def backend_on(self, connection: Connection) -> Any:
        if (backend := connection.orm_connections.get(self._alias)) is None:
            # The connection was opened before Django was set up, so the work must run again on a new one.
            connection.is_retired = True
            raise RestartTransaction
        return backend

    def lend_backend(self) -> Any:
        def lend(transaction: Transaction, session: Session) -> Any:
            connection = transaction.open(session)
            backend = self.backend_on(connection)
            if self._lent is not connection:
                self._lent, connection.lent_to = connection, transaction.job
                connection.prepare_to_lend()
                backend.connection.watcher = DriverWatcher(transaction, session)
            return backend

        return self.use(lend)

    def close(self) -> None:
        if self._lent:
            self.backend_on(self._lent).connection.watcher = Refusing()


class _Driver:
    """Stands for the driver's connection, and opens the transaction only if something is asked of it."""

    def __init__(self, database: JoinedDatabase) -> None:
        self._database = database

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database.lend_backend().connection, name)


class _Savepoint(NamedTuple):
    """How much had happened when a savepoint was made."""

    commit_hooks: int
    other_threads_writes: int
    holds_turn: bool


class StandIn:
    """A mixin for Django's DatabaseWrapper. An instance belongs to one thread, and serves one transaction at a time."""

    queries_logged = False  # With DEBUG on, Django would run a second statement to log each one.
    needs_rollback: bool
    rollback_exc: BaseException | None

    def join(self, database: JoinedDatabase, commit_hooks: list[Any]) -> None:
        self._database, self._commit_hooks = database, commit_hooks
        self.connection = _Driver(database)
        self.in_atomic_block = True
        self._savepoints: dict[str, _Savepoint] = {}
        self.begin_afresh()

    def begin_afresh(self) -> None:
        self.savepoint_ids: list[str | None] = []
        self.atomic_blocks: list[Any] = []
        self.needs_rollback, self.rollback_exc = False, None

    def on_commit(self, func: Callable[[], object], robust: bool = False) -> None:
        if not callable(func):
            raise TypeError("on_commit()'s callback must be a callable.")
        self._commit_hooks.append(func)

    def create_cursor(self, name: str | None = None) -> Cursor:
        return Cursor(self._database, is_streamed=name is not None)

    def chunked_cursor(self) -> Any:
        return self._cursor(name="streamed")  # type: ignore[attr-defined]

    def ensure_connection(self) -> None:
        """Do nothing, since a statement gets its connection from the transaction."""

    def close(self) -> None:
        """Do nothing, since code such as `close_old_connections` must not end the chunk's transaction."""

    close_if_unusable_or_obsolete = close

    def is_usable(self) -> bool:
        return True

    def validate_no_broken_transaction(self) -> None:
        if self.needs_rollback:
            cause = f" ({self.rollback_exc!r:.200})" if self.rollback_exc else ""
            raise UsageError(
                f"Django gave up the transaction, after set_rollback or an error that job code caught{cause}. "
                "Put what may fail in `with transaction.atomic():`, or call ctx.fail for its record."
            )

    def validate_no_atomic_block(self) -> None:
        raise UsageError(
            "Job code cannot commit, roll back or set autocommit: Batchwright commits each chunk, with its receipt. "
            "Use transaction.atomic for a savepoint."
        )

    def _savepoint(self, sid: str) -> None:
        database, holds_turn = self._database, not job_thread.is_current
        if holds_turn:
            database.take_turn()
        self._savepoints[sid] = _Savepoint(len(self._commit_hooks), database.other_threads_writes, holds_turn)
        try:
            super()._savepoint(sid)  # type: ignore[misc]
        except BaseException:
            self._forget(sid)
            raise

    def _savepoint_rollback(self, sid: str) -> None:
        if before := self._savepoints.get(sid):
            del self._commit_hooks[before.commit_hooks :]
        try:
            super()._savepoint_rollback(sid)  # type: ignore[misc]
        except BaseException:
            self._forget(sid)
            raise
        if before and not before.holds_turn and before.other_threads_writes != self._database.other_threads_writes:
            self._database.has_undone_other_threads = True

    def _savepoint_commit(self, sid: str) -> None:
        try:
            super()._savepoint_commit(sid)  # type: ignore[misc]
        finally:
            self._forget(sid)

    def _forget(self, sid: str) -> None:
        if (savepoint := self._savepoints.pop(sid, None)) and savepoint.holds_turn:
            self._database.turn.release()


@cache
def stand_in_class(alias: str) -> Any:
    return type("DatabaseWrapper", (StandIn, backend_class(alias)), {})
