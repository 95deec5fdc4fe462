"""The SQLAlchemy session that job code gets as `ctx.db.session`. A transaction has one for each database."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

import sqlalchemy
from sqlalchemy.orm import Session, SessionTransaction

from batchwright.authoring.errors import UsageError
from batchwright.databases.orm.sqlalchemy_reads import open_reader
from batchwright.databases.sql import Effect, parse
from batchwright.databases.transaction import Transaction

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession


class Lender(Protocol):
    @property
    def connection(self) -> sqlalchemy.Connection:
        """Open the database's transaction, and return a SQLAlchemy connection on it."""


def session_of(transaction: Transaction, name: str, lender: Lender) -> Session:
    """Return the transaction's session on the named database. Call it within `using`."""
    if (key := f"sqlalchemy {name}") not in transaction.participants:
        transaction.participants[key] = _SessionParticipant(transaction, name, lender)
    participant = transaction.participants[key]
    assert isinstance(participant, _SessionParticipant)
    return participant.session


def as_async(session: Session) -> "AsyncSession":
    """Return the one AsyncSession that wraps this session."""
    try:
        import greenlet  # type: ignore[import-untyped,unused-ignore]  # noqa: F401
    except ImportError:
        raise UsageError("ctx.db.async_session needs greenlet: pip install 'sqlalchemy[asyncio]'.") from None
    from batchwright.databases.orm.sqlalchemy_async import AsyncJobSession

    assert isinstance(session, JobSession)
    if session.wrapper is None:
        session.wrapper = AsyncJobSession(session)
    return session.wrapper


class JobSession(Session):
    """A session that lasts as long as the transaction, and opens a connection only when it first needs one."""

    def __init__(self, bind_for: Callable[[Any], sqlalchemy.Connection], count_writes: Callable[[], int]) -> None:
        super().__init__()
        self._bind_for, self._count_writes = bind_for, count_writes
        self.known_writes = count_writes()  # The instances reflect this many of the transaction's writes.
        self.wrapper: AsyncSession | None = None

    def get_bind(self, mapper: Any = None, *, clause: Any = None, bind: Any = None, **_: Any) -> Any:
        return bind or self._bind_for(clause)

    def exec(self, statement: Any, *, params: Any = None, **options: Any) -> Any:
        """Run a statement as SQLModel's session does, which gives scalars for a select of one thing."""
        result = self.execute(statement, params, **options)
        sqlmodel = sys.modules.get("sqlmodel.sql.expression")
        return result.scalars() if sqlmodel and isinstance(statement, sqlmodel.SelectOfScalar) else result

    def flush(self, objects: Any = None) -> None:
        before = self._count_writes()
        super().flush(objects)
        self.known_writes += self._count_writes() - before

    def begin(self, nested: bool = False) -> SessionTransaction:
        # Loading the chunk has begun the session's transaction, which job code cannot know.
        if not nested and self.in_transaction() and not self.in_nested_transaction():
            self.commit()
        return super().begin(nested)

    def close(self) -> None:
        """Stay open. Closing would detach the chunk's records, and later changes to them would be lost."""

    reset = close

    def __exit__(self, type_: Any, value: Any, traceback: Any) -> None:
        self.rollback() if type_ else self.commit()


class _SessionParticipant:
    """The implementation of `Participant` for one session."""

    def __init__(self, transaction: Transaction, name: str, lender: Lender) -> None:
        self._transaction, self._name, self._lender = transaction, name, lender
        self._reader: sqlalchemy.Connection | None = None
        self.session = JobSession(self._bind_for, self._count_writes)

    @property
    def is_aborted(self) -> bool:
        return not self.session.is_active

    def flush(self) -> None:
        session = self.session
        self._transaction.check()
        self._transaction.session(self._name).check_usable()
        if not session.is_active:
            raise UsageError(
                "ctx.db.session gave up its transaction after an error that job code caught. Let the error propagate, "
                "call ctx.fail for its record, or put what may fail in a savepoint (begin_nested)."
            )
        session.flush()
        while savepoint := session.get_nested_transaction():
            savepoint.commit()

    def end_request(self, *, keep: bool) -> None:
        if not keep:
            if bridge := self._transaction.session(self._name).bridge:
                bridge.forget_changes()
            self.session.rollback()
        elif begun := self.session.get_transaction():
            # A later request's rollback must not make the session forget what this one added or deleted. A commit
            # would see to that too, but would fire the application's after_commit listeners before the real commit.
            for remembered in (begun._new, begun._deleted, begun._key_switches):
                remembered.clear()
        # A statement that was no flush may have changed a later request's row, whose instance would overwrite that.
        if not keep or self.session.known_writes != self._count_writes():
            self.session.expire_all()
            self.session.known_writes = self._count_writes()

    def after_commit(self) -> list[Callable[[], object]]:
        return []

    def close(self) -> None:
        # A savepoint that was left open cannot be rolled back to any more, and ends with the transaction.
        with suppress(UsageError, sqlalchemy.exc.SQLAlchemyError):
            Session.close(self.session)
        self.session.autobegin = False  # A session that job code has kept now refuses changes, which would be lost.
        if self._reader:
            self._reader.close()

    def _count_writes(self) -> int:
        return int(self._transaction.host.spent.get("writes", 0))

    def _bind_for(self, clause: Any) -> sqlalchemy.Connection:
        self._transaction.check_not_ended()
        if self.session.in_nested_transaction() or not self._is_query(clause):
            # A flush asks this for every instance, so a connection that is lent already is returned directly.
            bridge = self._transaction.session(self._name).bridge
            lent: sqlalchemy.Connection = bridge.connection if bridge else self._lender.connection
            return lent
        if self._reader is None or self._reader.invalidated:
            self._reader = open_reader(self._transaction, self._name)
        return self._reader

    def _is_query(self, clause: Any) -> bool:
        if isinstance(clause, sqlalchemy.TextClause):
            return parse(clause.text, self._transaction.session(self._name).dialect.tokenize).effect is Effect.READS
        return bool(getattr(clause, "is_select", False))
