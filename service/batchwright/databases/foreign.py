"""Statements from an ORM or on the driver, which get the same checks and limits as those of `ctx.db`."""

import pickle
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any, NoReturn

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection
from batchwright.databases.recording.recorder import Recorder
from batchwright.databases.session import Fetch, Session
from batchwright.databases.sql import Effect, Parsed, Statement, parse
from batchwright.databases.transaction import Transaction
from batchwright.databases.types import Result

Execute = Callable[[Connection, str], Result]


def run_foreign(transaction: Transaction, session: Session, statement: Statement, execute: Execute) -> Result:
    """Run a statement in the transaction, by calling `execute` with a connection and the SQL. Call it within `using`.

    A query may be executed again later, on another connection, to check that its rows are still the same.
    """
    parsed = statement.parsed
    if parsed.effect is Effect.READS:
        transaction.host.charge(queries=1)
        [result] = transaction.read(session, statement, lambda connection, read: [execute(connection, read.sql)])
        transaction.host.charge(rows_read=len(result.rows))
        return result
    writes = parsed.effect is Effect.WRITES
    connection = transaction.open_to_write(session, parsed) if writes else transaction.open(session, parsed)
    result = run_recorded(session, connection, parsed, statement.sql, execute)
    if writes:
        transaction.host.charge(rows_written=result.changed)
    return result


def run_recorded(session: Session, connection: Connection, parsed: Parsed, sql: str, execute: Execute) -> Result:
    """Run a statement past the session's recorder, which may add a result column for its own use."""
    recorder = session.recorder
    if (marked := recorder.will_run(parsed._replace(text=sql) if parsed.binds else parsed)) is None:
        result = execute(connection, sql)
        recorder.has_run(parsed, result.changed)
        if not (result.rows or result.changed):
            session.note_no_rows()
        return result
    result = execute(connection, marked)
    recorder.has_run(parsed, result.changed, [row[-1] for row in result.rows])
    rows = [row[:-1] for row in result.rows if len(row) > 1]
    return result._replace(columns=result.columns[:-1], rows=rows, sources=result.sources[:-1], is_marked=True)


def spool_pages(transaction: Transaction, session: Session, statement: Statement, fetch: Fetch) -> Iterator[Result]:
    """Read all of a query's pages now, and return them one by one. Call it within `using`.

    The pages wait on disk, so that no cursor is open, and no lock held, while job code goes through them.
    """
    spool, pages = SpooledTemporaryFile(bounds.MB), 0  # noqa: SIM115 - The iterator closes it.
    try:
        transaction.host.charge(queries=1)
        for page in transaction.read(session, statement, fetch, is_long=True):
            transaction.host.charge(rows_read=len(page.rows))
            pickle.dump(page, spool)
            pages += 1
            if transaction.mode.is_read_only and not pages % 16:
                transaction.host.progress()
    except BaseException:
        spool.close()
        raise
    spool.seek(0)
    unspooled = (pickle.load(spool) for _ in range(pages))
    weakref.finalize(unspooled, spool.close)
    return unspooled


class DriverWatcher:
    """A watcher that applies the checks and limits of `ctx.db` to statements from the driver or an ORM."""

    def __init__(self, transaction: Transaction, session: Session) -> None:
        self._transaction, self._session = transaction, session
        self.writes = 0

    @property
    def recorder(self) -> Recorder:
        return self._session.recorder

    @contextmanager
    def statement(self, sql: str, cursor: Any) -> Iterator[str | None]:
        transaction, session = self._transaction, self._session
        parsed = parse(sql, session.dialect.tokenize)
        with transaction.using():
            if parsed.effect is Effect.WRITES:
                self.writes += 1
                connection = transaction.open_to_write(session, parsed)
            else:
                connection = transaction.open(session, parsed)
                transaction.host.charge(queries=parsed.effect is Effect.READS)

            marked = session.recorder.will_run(parsed)
            with connection.translating_errors():
                yield marked
            session.recorder.has_run(parsed, max(cursor.rowcount, 0), getattr(cursor, "marks", ()))
            if cursor.rowcount == 0:
                session.note_no_rows()
            if parsed.effect is Effect.WRITES:
                if has_rows_to_fetch := "returning" in parsed.names:
                    session.recorder.count_later(lambda: cursor.rowcount)
                transaction.host.charge(rows_written=max(cursor.rowcount, has_rows_to_fetch))

    def commit(self) -> NoReturn:
        raise UsageError(
            "Job code cannot commit the connection: Batchwright commits each chunk, with its receipt. "
            "Leave the call out, or use a savepoint (begin_nested)."
        )

    def rollback(self) -> None:
        # An ORM rolls back on its way to raising the database's error, and that error must not be hidden by ours.
        with self._transaction.using():
            if not self._session.is_aborted:
                self._transaction.open(self._session)
            self._session.is_rolled_back = True
