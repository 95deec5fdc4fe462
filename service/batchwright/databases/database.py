"""The `ctx.db` that job code gets: one database, within the transaction of its chunk."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from batchwright.authoring.context import Key, Params, Row
from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import key_columns
from batchwright.databases.baselines import baselines_of, key_of
from batchwright.databases.binding import bind
from batchwright.databases.carrying import carry_binds
from batchwright.databases.changes import Circumstances, plan_changes
from batchwright.databases.dialect import Connection
from batchwright.databases.foreign import DriverWatcher, run_recorded, spool_pages
from batchwright.databases.history import WriteBack, lock_rows
from batchwright.databases.records import Layout, records_of
from batchwright.databases.result_origins import origins_for
from batchwright.databases.session import Session
from batchwright.databases.sql import Effect, Statement, parse
from batchwright.databases.transaction import Transaction
from batchwright.databases.types import Result, Verb, Write
from batchwright.databases.writes import Matched, as_mappings, match_rows

if TYPE_CHECKING:
    import sqlalchemy
    import sqlalchemy.ext.asyncio
    import sqlalchemy.orm

PAGE_ROWS = 250  # Few rows are fetched at once, to bound memory: later rows may be far wider than earlier ones.
_SAVEPOINT_VERBS = ("SAVEPOINT", "RELEASE", "ROLLBACK")


class SqlDatabase:
    """The implementation of the `Database` protocol, which documents the methods.

    `check_open` raises once the job's method that was given this object has ended.
    """

    def __init__(self, transaction: Transaction, name: str, check_open: Callable[[], object]) -> None:
        self._transaction, self._name, self._check_open = transaction, name, check_open
        self._dialect = transaction.session(name).dialect

    def query(self, sql: str, params: Params = None) -> list[Row]:
        with self._using() as session:
            [statement] = self._bind(sql, [params])
            if statement.parsed.effect is Effect.WRITES or statement.parsed.verb in _SAVEPOINT_VERBS:
                return self._records(session, statement, self._write(session, statement))
            self._charge(queries=1)
            [result] = self._transaction.read(session, statement, fetch_whole)
            self._charge(rows_read=len(result.rows))
            return self._records(session, statement, result)

    def stream(self, sql: str, params: Params = None) -> Iterator[Row]:
        if parse(sql, self._dialect.tokenize).effect is not Effect.READS:
            yield from self.query(sql, params)
            return
        with self._using() as session:
            [statement] = self._bind(sql, [params])
            pages = spool_pages(self._transaction, session, statement, _fetch_pages)
        for page in pages:
            with self._using() as session:
                records = self._records(session, statement, page)
            yield from records

    def execute(self, sql: str, params: Params | Sequence[Mapping[str, Any]] = None) -> int:
        every = [params] if params is None or isinstance(params, Mapping) else list(params)
        with self._using() as session:
            statements = self._bind(sql, every)
            if len(statements) < 2:
                return sum(self._write(session, statement).changed for statement in statements)
            connection = self._transaction.open_to_write(session, statements[0].parsed)
            with connection.all_or_nothing():
                if len({statement.sql for statement in statements}) == 1:
                    changed = _run_alike(session, connection, statements)
                else:
                    changed = sum(_run(session, connection, statement).changed for statement in statements)
            self._charge(rows_written=changed)
            return changed

    def insert(self, table: str, rows: Iterable[Any]) -> int:
        return self._write_rows("insert", table, rows, None)

    def update(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        return self._write_rows("update", table, rows, key)

    def upsert(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        return self._write_rows("upsert", table, rows, key)

    def delete(self, table: str, rows: Iterable[Any], *, key: Key) -> int:
        return self._write_rows("delete", table, rows, key)

    @property
    def connection(self) -> "sqlalchemy.Connection":
        from batchwright.databases.orm.sqlalchemy import Bridge  # SQLAlchemy is slow to import.

        with self._using() as session:
            connection = self._transaction.open(session)
            if session.bridge is None:
                connection.lent_to = self._transaction.job
                connection.prepare_to_lend()
                session.bridge = Bridge(connection, DriverWatcher(self._transaction, session))
            lent: sqlalchemy.Connection = session.bridge.connection
            return lent

    @property
    def session(self) -> "sqlalchemy.orm.Session":
        from batchwright.databases.orm.sqlalchemy_sessions import session_of

        with self._using():
            return session_of(
                self._transaction,
                self._name,
                SqlDatabase(self._transaction, self._name, self._transaction.check_not_ended),
            )

    @property
    def async_session(self) -> "sqlalchemy.ext.asyncio.AsyncSession":
        from batchwright.databases.orm.sqlalchemy_sessions import as_async

        return as_async(self.session)

    def commit(self) -> NoReturn:
        raise UsageError(
            "Batchwright commits each chunk itself, with its receipt. Leave the call out; raise to roll back."
        )

    rollback = commit

    @contextmanager
    def _using(self) -> Iterator[Session]:
        """Lock the transaction, check that job code may still use it, and yield this database's session."""
        with self._transaction.using():
            self._check_open()
            yield self._transaction.session(self._name)

    def _charge(self, **amounts: float) -> None:
        self._transaction.host.charge(**amounts)

    def _bind(self, sql: str, every: Sequence[Any]) -> list[Statement]:
        if self._dialect.has_originals and all(isinstance(params, Mapping) for params in every):
            every = carry_binds(self._transaction.reads, every)
        return [bind(sql, params, self._dialect) for params in every]

    def _records(self, session: Session, statement: Statement, result: Result) -> list[Row]:
        layout = self._transaction.layout(session, statement.parsed, result)
        self._transaction.reads.add(layout, result.rows)
        return records_of(layout, result)

    def _write(self, session: Session, statement: Statement) -> Result:
        if statement.parsed.effect is Effect.ADJUSTS:
            return _run(session, self._transaction.open(session, statement.parsed), statement)
        result = _run(session, self._transaction.open_to_write(session, statement.parsed), statement)
        self._charge(rows_written=result.changed)
        return result

    def _write_rows(self, verb: Verb, table: str, rows: Iterable[Any], key: Key | None) -> int:
        if verb != "insert" and not key:
            raise UsageError(f"{verb} needs a key: the column or columns that identify a row.")
        # The rows may come from other threads that use the database, so they are gathered before it is locked.
        listed, transaction = [rows] if isinstance(rows, Mapping) else list(rows), self._transaction
        with self._using() as session:
            wanted = transaction.host.without_failed(listed, key_columns(key), partial(self._is_from, session, table))
            if not (mappings := as_mappings(wanted)):
                return 0
            connection = transaction.open_to_write(session)
            self._charge(rows_written=len(mappings))
            groups = list(match_rows(connection, transaction.reads, verb, table, mappings, key_columns(key)))
            writes = (write for group in groups for write in self._narrowed(session, connection, table, group))
            return session.recorder.write(table, writes)

    def _narrowed(self, session: Session, connection: Connection, table: str, group: Matched) -> list[Write]:
        """Return statements that write only what the job changed in these rows, unless a later edit conflicts."""
        transaction, host, history, write = self._transaction, self._transaction.host, session.history, group.write
        session.statements.append(parse(f"{write.verb} {write.table.quoted}", self._dialect.tokenize))
        origins = origins_for(connection, write.table, partial(transaction.origins_in, self._name))
        baselines = baselines_of(write, group.rows, transaction.reads, origins) if write.key else []
        target = WriteBack(self._name, table, tuple(column.name for column in write.key))
        has_written, was_foreseen = history.has_written, target in host.write_backs
        if any(baselines):
            host.write_backs.add(target)
        transaction.before_write(session, connection)
        if not any(baselines) and not any(column.is_identity for column in write.assigned):
            return [write]
        if write.verb == "upsert":  # Otherwise it would bring back a row that somebody has just deleted.
            lock_rows(connection, write.table, write.key, map(key_of, filter(None, baselines)))
        may_be_stale = partial(history.may_be_stale, request=transaction.request)
        circumstances = Circumstances(
            connection, history, target, has_written, may_be_stale, host.conversion_of(group.rows[0])
        )
        writes, stale = plan_changes(group, baselines or [None] * len(group.rows), circumstances)
        if stale and has_written and not was_foreseen:
            # The edit may be this transaction's own. On the next try, the rows are fetched before its first write,
            # which tells the two apart.
            host.restart()
        if stale:
            host.reject_stale(table, stale)
        return writes

    def _is_from(self, session: Session, name: str, layout: Layout) -> bool:
        """Tell whether the named table is the only one that a query's result columns were selected from."""
        table = self._transaction.open(session).table(name)
        origins = self._transaction.origins_in(self._name, layout)
        tables = {origin.table for origin in origins if origin and origin.is_certain}
        return table is not None and tables == {table.id}


def _run(session: Session, connection: Connection, statement: Statement) -> Result:
    return run_recorded(
        session, connection, statement.parsed, statement.sql, lambda _, sql: connection.run(statement._replace(sql=sql))
    )


def _run_alike(session: Session, connection: Connection, statements: list[Statement]) -> int:
    """Run statements that differ only in their arguments, and return how many rows they changed."""
    parsed, marks = statements[0].parsed, list[str]()
    if marked := session.recorder.will_run(parsed._replace(text=statements[0].sql)):
        changed = connection.run_each([statement._replace(sql=marked) for statement in statements], marks)
    else:
        changed = connection.run_each(statements)
    session.recorder.has_run(parsed, changed, marks)
    return changed


def fetch_whole(connection: Connection, statement: Statement) -> list[Result]:
    return [connection.run(statement)]


def _fetch_pages(connection: Connection, statement: Statement) -> Iterator[Result]:
    return connection.pages(statement, PAGE_ROWS)
