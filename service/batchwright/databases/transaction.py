"""One transaction across a job's databases: which it may write to, when it may call out, and its commit."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, Protocol

from batchwright.authoring.errors import UsageError
from batchwright.databases.changes import IsConverted, StaleRow
from batchwright.databases.dialect import Connection
from batchwright.databases.driver_guard import ENDED
from batchwright.databases.errors import Interruption, SerializationConflict, WriteInRead
from batchwright.databases.history import WriteBack
from batchwright.databases.mode import TransactionMode
from batchwright.databases.participant import Participant
from batchwright.databases.pool import Pool
from batchwright.databases.reads import Reads
from batchwright.databases.recording.recorder import Written
from batchwright.databases.records import Layout
from batchwright.databases.result_origins import find_origins
from batchwright.databases.session import Fetch, Session
from batchwright.databases.sql import Effect, Parsed, Statement, redirects_session
from batchwright.databases.types import Address, Cells, Origin, ReceiptRow, Result

_QUERIES_KEPT = 500

# An ORM is not given a `ctx`, so it finds the transaction of the job code that is calling it here.
current: ContextVar["Transaction | None"] = ContextVar("transaction", default=None)


class Host(Protocol):
    """What a transaction needs from the unit of work that it belongs to."""

    write_backs: set[WriteBack]
    spent: defaultdict[str, float]

    def pool(self, name: str) -> Pool: ...

    def database_at(self, address: Address, preferred: str) -> str | None:
        """Return the name that the settings give this database, or None. Among several, `preferred` comes first."""

    def charge(self, **amounts: float) -> None:
        """Count usage against the governor limits, and raise LimitExceeded if one is passed."""

    def progress(self) -> None: ...

    def check_outside_once(self, action: str) -> None:
        """Stop the job if the caller is within the function of a `ctx.once`, which a rerun would skip."""

    def is_known_to_write(self, pool: Pool) -> bool: ...

    def declare_writes(self, pool: Pool) -> None:
        """Have the ledger record that the job writes to this database, so that recovery looks for receipts there."""

    def without_failed(self, rows: list[Any], key: list[str], is_from_table: Callable[[Layout], bool]) -> list[Any]:
        """Return the rows of a write without those that stand for records which job code has failed."""

    def conversion_of(self, fields: Iterable[str]) -> IsConverted | None:
        """Return a test for values that were merely converted, if these fields are those of the job's Input class."""

    def restart(self) -> NoReturn:
        """Roll the transaction back and run it again."""

    def given_rows(self) -> Iterable[tuple[Layout, list[Cells]]]:
        """Return the database rows among the records that job code is working on."""

    def reject_stale(self, table: str, rows: list[StaleRow]) -> NoReturn:
        """Stop a write that would overwrite later edits of these rows."""


class Transaction:
    """One transaction of job code, which may read from several databases and write to one.

    Job code may use it from several threads, so every use of a connection must be within `using`.
    """

    def __init__(self, host: Host, mode: TransactionMode, job: str) -> None:
        self.mode, self.job = mode, job
        self.sessions: dict[str, Session] = {}
        self.participants: dict[str, Participant] = {}
        self.writer: Session | None = None
        self.interruption: BaseException | None = None
        self.request = 0  # This is the number of the request whose statements run within a savepoint, or 0.
        self.has_redirected_session = False
        # Earlier tries met these conflicts. This one then opens at its first read, and locks their rows first.
        self.conflicts: Sequence[SerializationConflict] = ()
        self.lock = threading.RLock()
        self._host: Host | None = host
        self._reader_token = object()
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._reads: tuple[int, Reads] | None = None

    @property
    def host(self) -> Host:
        if self._host is None:
            raise UsageError(ENDED)
        return self._host

    def check_not_ended(self) -> None:
        if self._host is None:
            raise UsageError(ENDED)

    def using(self) -> "_Use":
        """Hold the transaction's lock, and remember any interruption so that job code cannot swallow it."""
        return _Use(self)

    def check(self) -> None:
        """Raise what has interrupted the transaction, even if job code caught it."""
        if self.interruption:
            raise self.interruption

    def session(self, name: str) -> Session:
        if session := self.sessions.get(name):
            return session
        with self.lock:
            if name not in self.sessions:
                pool, mode = self.host.pool(name), self.mode
                will_need_the_lock = self.host.is_known_to_write(pool) and not mode.is_read_only
                opens_early = not mode.is_optimistic and (will_need_the_lock or not pool.dialect.has_one_writer)
                here = [each for each in self.conflicts if each.database == pool.address.identity]
                self.sessions[name] = Session(
                    pool,
                    mode,
                    self.job,
                    partial(_is_holding, self.sessions),
                    opens_early=opens_early or bool(here),
                    conflicts=[each for each in here if each.collision],
                )
            return self.sessions[name]

    def open(self, session: Session, statement: Parsed | None = None) -> Connection:
        """Return the session's connection with its transaction begun, ready to run `statement` if one is given."""
        may_wait = session.connection is not None or not self._other_lock_holders(session)
        connection = session.open(wait=may_wait, in_request=bool(self.request))
        if statement:
            if statement.effect is Effect.WRITES or statement.may_change_settings:
                self.before_write(session, connection)
            connection.will_run(statement)
            session.statements.append(statement)
            self.has_redirected_session |= statement.may_change_settings and redirects_session(statement)
        return connection

    def open_to_write(self, session: Session, statement: Parsed | None = None) -> Connection:
        """Make the session the transaction's one writer, count a write, and return the connection."""
        self.host.check_outside_once("write to a database")
        if self.writer is not session:
            self._become_writer(session)
        self.host.charge(writes=1)
        return self.open(session, statement)

    def before_write(self, session: Session, connection: Connection) -> None:
        """Before a request's or chunk's first write, fetch the current values of its records that may be stale.

        An edit that shows by then is somebody else's, whereas a later one may be the job's own.
        """
        history = session.history
        if not history.has_written and not connection.is_aborted:
            targets = [each for each in list(self.host.write_backs) if each.database == session.pool.name]
            given = self.host.given_rows() if targets else ()
            rows = [group for group in given if history.may_be_stale(group[0], self.request)]
            for target in targets if rows else ():
                history.fetch_current(connection, target, rows, partial(self.origins_in, target.database))
        history.will_write(self.request)

    def read(
        self, session: Session, statement: Statement, fetch: Fetch, *, is_long: bool = False, is_trusted: bool = True
    ) -> Iterator[Result]:
        """Run a query without opening the session where that is safe, and otherwise within the transaction.

        `is_long` marks a streamed query. A query that is not trusted, such as one from a submission, is kept from
        writing.
        """
        mode, is_plain = self.mode, statement.parsed.effect is Effect.READS
        if is_plain and not session.connection and (not session.opens_early or self._other_lock_holders(session)):
            must_hold_nothing = mode.calls_out and session.dialect.has_one_writer
            must_test_repeatability = mode.is_optimistic and not (mode.is_read_only or is_long or must_hold_nothing)
            try:
                if not must_test_repeatability or session.can_repeat(statement, fetch, is_trusted=is_trusted):
                    yield from session.read_briefly(statement, fetch, is_long=is_long, is_trusted=is_trusted)
                    return
            except WriteInRead as error:
                if is_long or not is_trusted:
                    raise UsageError(f"This query can only read: {error}") from None
                if self.writer is not session:
                    self._become_writer(session)
        connection = self.open(session, statement.parsed)
        if is_trusted:
            session.recorder.will_run(statement.parsed)
            yield from fetch(connection, statement)
        else:
            with connection.reading_only():
                pages = list(fetch(connection, statement))
            yield from pages

    @property
    def reads(self) -> Reads:
        """The rows that the current request or chunk was given and has read."""
        if self._reads is None or self._reads[0] != self.request:
            self._reads = self.request, Reads(self.host.given_rows())
        return self._reads[1]

    def layout(self, session: Session, query: Parsed, result: Result) -> Layout:
        """Return the layout for a query's result, which is shared by the same query's results within one request."""
        key = (self.request, session.pool.name, query.text, tuple(result.columns), result.sources)
        if key not in self._layouts:
            if len(self._layouts) > _QUERIES_KEPT:
                self._layouts.clear()
            self._layouts[key] = Layout.of(session.pool.name, query, result, self._reader_token)
            self._layouts[key].request = self.request
        return self._layouts[key]

    def origins(self, layout: Layout) -> list[Origin | None]:
        """Return the table column that each of a query's result columns was selected from.

        The list is empty for rows that job code has kept from an earlier transaction, so all their columns are written.
        """
        if layout.origins is None and layout.query and layout.reader is self._reader_token:
            with self.using():
                session = self.session(layout.database)
                if session.connection:
                    layout.origins = find_origins(session.connection, layout)
                else:
                    with session.borrow() as connection:
                        connection.begin_brief_read()
                        layout.origins = find_origins(connection, layout)
        return (layout.origins or []) if layout.is_stored or layout.reader is self._reader_token else []

    def origins_in(self, database: str, layout: Layout) -> list[Origin | None]:
        """Return the table columns behind a query's result, or an empty list if it was read from another database."""
        return self.origins(layout) if layout.database == database else []

    def check_may_write(self) -> None:
        if self.mode.is_read_only:
            raise UsageError(
                "start, validate, their hooks and throttle can only read: they may run again. Write in before_job."
            )

    def check_may_call(self) -> None:
        """Refuse a call to another service while the transaction holds locks that would keep others waiting."""
        with self.using():
            holds_write_lock = any(each.connection and each.dialect.has_one_writer for each in self.sessions.values())
            if holds_write_lock or self.has_written():
                raise UsageError(
                    "A callout cannot follow a write, a FOR UPDATE, or a use of ctx.db.connection on SQLite, in the "
                    "same transaction: the lock would be held while it waits. Call first, then write."
                )

    def has_written(self) -> bool:
        """Tell whether the transaction has written.

        The database is asked, since a function in a SELECT can write too.
        """
        with self.using():
            connections = (session.connection for session in self.sessions.values())
            return bool(self.writer) or any(each.is_aborted or each.has_written() for each in connections if each)

    @property
    def is_aborted(self) -> bool:
        sessions, participants = self.sessions.values(), self.participants.values()
        return any(each.is_aborted for each in sessions) or any(each.is_aborted for each in participants)

    @property
    def uses_orm(self) -> bool:
        """Whether job code has used an ORM or `ctx.db.connection` in this transaction."""
        return bool(self.participants) or any(session.bridge for session in self.sessions.values())

    @property
    def can_undo_request(self) -> bool:
        """Whether the current request can be rolled back alone.

        It cannot after an interruption, or after an error under SQLite's ON CONFLICT ROLLBACK, which ends the
        transaction.
        """
        connections = (session.connection for session in self.sessions.values())
        return not self.interruption and all(each.is_in_transaction for each in connections if each)

    def flush(self) -> None:
        """Write what an ORM still holds in memory."""
        for participant in list(self.participants.values()):
            participant.flush()
        for session in list(self.sessions.values()):
            if session.bridge and not session.is_aborted:
                session.bridge.flush()

    def end_request(self, *, keep: bool) -> None:
        """Keep or undo the current request's writes in every database."""
        with self.lock:
            for participant in self.participants.values():
                participant.end_request(keep=keep)
            for session in self.sessions.values():
                session.keep_request() if keep else session.undo_request()
                session.history.end_request()
            self.request = 0

    def prepare_to_commit(self) -> Written | None:
        """Return what the transaction has written, or None if it has not. Raise if that must not be committed."""
        with self.using():
            for session in list(self.sessions.values()) if not self.mode.is_read_only else ():
                if session.connection:
                    session.check_usable()
                    if session is not self.writer and session.connection.has_written():
                        self._become_writer(session)
            if not (self.writer and self.writer.connection):
                return None
            self.writer.connection.check_locks(self.writer.statements)
            written = self.writer.recorder.report()
            if not self.mode.commits:
                self.writer.recorder.check_deferred_keys()
            return written

    def commit(self, receipt: Callable[[], ReceiptRow]) -> bool:
        """After `prepare_to_commit`, commit with a receipt if anything was written, and return whether it was."""
        if not self.mode.commits or self.mode.is_read_only:
            return False
        with self.using():
            opened = [(each, each.connection) for each in self.sessions.values() if each.connection]
            writing = self.writer.connection if self.writer else None
            if writing:
                writing.commit(receipt())
            for session, connection in opened:
                if session.connection and session is not self.writer and session.dialect.has_notifications:
                    with suppress(Interruption, connection.DriverError):
                        connection.commit()
            return writing is not None

    def roll_back(self) -> None:
        """Roll back and release every connection. A later use of a database begins a new transaction on it."""
        with self.lock:
            sessions, self.sessions, self.writer, self.interruption = self.sessions, {}, None, None
            for session in sessions.values():
                session.release()

    def end(self) -> None:
        with self.lock:
            # Without this the host and the transaction would keep each other, and the chunk's records, in memory.
            self._host = self._reads = None
            participants, self.participants = self.participants, {}
            try:
                for participant in participants.values():
                    participant.close()
            finally:
                self.roll_back()

    def _become_writer(self, session: Session) -> None:
        """Make the session the transaction's one writer, or raise UsageError if it already has another."""
        self.check_may_write()
        if self.writer:
            raise UsageError(
                f"This transaction wrote to the database {self.writer.pool.name!r}, so it cannot write to "
                f"{session.pool.name!r} too: only one commit can be exactly-once. Enqueue a Queueable for the other."
            )
        if self.mode.commits:
            self.host.declare_writes(session.pool)
        self.writer = session
        for holder in self._other_lock_holders(session):
            holder.release()

    def _other_lock_holders(self, session: Session) -> list[Session]:
        """Return the other sessions that hold a database-wide write lock, if this session needs such a lock too.

        Two workers that each held one such lock and waited for the other would deadlock.
        """
        others = (each for each in self.sessions.values() if each is not session and each.connection)
        return [each for each in others if each.dialect.has_one_writer and session.dialect.has_one_writer]


class _Use:
    """The block of `Transaction.using`. Every statement has one, and a class is much quicker than a generator."""

    __slots__ = ("_transaction",)

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def __enter__(self) -> None:
        transaction = self._transaction
        transaction.lock.acquire()
        if transaction.interruption:
            transaction.lock.release()
            raise transaction.interruption

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Interruption):
            self._transaction.interruption = error
        self._transaction.lock.release()


def _is_holding(sessions: dict[str, Session]) -> bool:
    return any(session.connection for session in sessions.values())
