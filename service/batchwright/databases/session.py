"""The `ctx.db` that job code gets: one database, within a transaction.

A session reaches its database in one of two ways:

- *locked*: the transaction begins with the first statement. On SQLite that takes the write lock; on PostgreSQL,
  REPEATABLE READ refuses to overwrite a row that has changed since.
- *optimistic*: each read is on its own and holds nothing afterwards. The first write begins the transaction and repeats
  the reads; if one gives something else, the work runs again. This is for callouts, and for SQLite jobs that have not
  written yet.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import repeat
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

from batchwright.authoring.context import Key, Params, Row
from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import key_columns
from batchwright.databases import rehearsal, writes
from batchwright.databases.connection import Connection, Result
from batchwright.databases.pool import Pool
from batchwright.databases.sql import Effect, Statement, bind, effect_of
from batchwright.databases.troubles import Collision, Trouble

if TYPE_CHECKING:
    import sqlalchemy

    from batchwright.databases.transaction import Transaction

Read = Callable[[Connection], Iterable[Result]]

SAVEPOINT = "batchwright_request"
ENDED = "This ctx.db belongs to a transaction that has ended. Use the ctx that the method is given."


class Session:
    def __init__(self, transaction: "Transaction", pool: Pool) -> None:
        self._transaction, self._host, self._pool = transaction, transaction.host, pool
        self._reads: list[tuple[Read, bytes]] = []
        self._locked = self._host.is_locked(pool)
        self.dialect = pool.address.dialect
        self.open: Connection | None = None
        self.in_savepoint = self.ended = False

    def query(self, sql: str, params: Params = None) -> list[Row]:
        statement = bind(sql, params, self.dialect)
        if statement.effect is not Effect.READS:
            return records_of(self._run(statement), statement.spellings)
        self._host.charge(queries=1)
        result = self.read(lambda connection: connection.fetch(statement.sql, statement.args))
        self._host.charge(rows_read=len(result.rows))
        return records_of(result, statement.spellings)

    def stream(self, sql: str, params: Params = None) -> Iterator[Row]:
        statement = bind(sql, params, self.dialect)
        if statement.effect is not Effect.READS:
            yield from self.query(sql, params)
            return
        self._host.charge(queries=1)
        # The rows wait on disk, so that no cursor is open, and no lock held, while job code goes through them.
        with SpooledTemporaryFile(2**20) as spool:
            pages = 0
            for page in self._read_pages(lambda connection: connection.pages(statement), long=True):
                self._host.charge(rows_read=len(page.rows))
                pickle.dump(page, spool)
                pages += 1
                if self._transaction.read_only:
                    self._pool.patience.progress()
            spool.seek(0)
            for _ in range(pages):
                yield from records_of(pickle.load(spool), statement.spellings)

    def execute(self, sql: str, params: Params | Sequence[Mapping[str, Any]] = None) -> int:
        if params is None or isinstance(params, Mapping):
            return self._run(bind(sql, params, self.dialect)).changed
        statements = [bind(sql, each, self.dialect) for each in params]
        if len({statement.sql for statement in statements}) != 1:
            return sum(self._run(statement).changed for statement in statements)
        changed = self._write().run_many(statements[0].sql, [statement.args for statement in statements])
        self._wrote(statements[0].sql, changed)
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
        return self._begin().alchemy(self._notice)

    def commit(self) -> None:
        raise UsageError(
            "Batchwright commits each chunk itself, with its receipt. Leave the call out; raise to roll back."
        )

    rollback = commit

    def read(self, read: Callable[[Connection], Result]) -> Result:
        [result] = self._read_pages(lambda connection: [read(connection)], long=False)
        return result

    def become_writer(self) -> None:
        transaction = self._transaction
        if transaction.writer is self:
            return
        if transaction.writer:
            raise UsageError(
                f"This transaction wrote to the database {transaction.writer._pool.name!r}, so it cannot write to "
                f"{self._pool.name!r} too: only one commit can be exactly-once. Enqueue a Queueable for the other."
            )
        with self._remembering_trouble():
            self._host.will_write(self._pool)
        transaction.writer = self
        for other in self._rivals():
            other.release()

    def release(self) -> None:
        connection, self.open, self._locked, self.in_savepoint = self.open, None, False, False
        if connection:
            self._pool.give_back(connection)

    def _rivals(self) -> list["Session"]:
        """Other SQLite sessions that hold a turn. Two workers that each held one and waited for another would hang."""
        others = (each for each in self._transaction.sessions.values() if each is not self and each.open)
        return [other for other in others if other.dialect == self.dialect == "sqlite"]

    def _write_rows(self, verb: writes.Verb, table: str, rows: Iterable[Any], key: Key | None) -> int:
        if verb != "insert" and not key:
            raise UsageError(f"{verb} needs a key: the column or columns that identify a row.")
        listed = [rows] if isinstance(rows, Mapping) else list(rows)
        mappings = writes.as_rows(self._host.writable(listed, key_columns(key)))
        if not mappings:
            return 0
        connection = self._write()
        self._host.charge(rows_written=len(mappings))
        planned = list(writes.plan(connection, verb, table, mappings, key_columns(key)))
        if not self._host.dry_run:
            return sum(writes.run(connection, write) for write in planned)
        observed = [rehearsal.observe(connection, table, write) for write in planned]
        for each in observed:
            self._host.would_write(table, each.counts, each.changes, each.looking_s)
        return sum(each.changed for each in observed)

    def _wrote(self, sql: str, rows: int) -> None:
        self._host.charge(rows_written=rows)
        if self._host.dry_run and rows:
            table, action = rehearsal.target_of(sql)
            self._host.would_write(table, {action: rows})

    def _run(self, statement: Statement) -> Result:
        if statement.effect is Effect.ADJUSTS:
            return self._begin().fetch(statement.sql, statement.args)
        result = self._write().fetch(statement.sql, statement.args)
        self._wrote(statement.sql, result.changed)
        return result

    def _notice(self, sql: str, rows: int) -> None:
        """SQLAlchemy is about to run this."""
        effect = effect_of(sql, self.dialect)
        if effect is Effect.WRITES:
            self._write()
            self._wrote(sql, rows)
        else:
            self._begin()
            self._host.charge(queries=effect is Effect.READS)

    def _write(self) -> Connection:
        self.become_writer()
        self._host.charge(writes=1)
        return self._begin()

    def _begin(self) -> Connection:
        with self._remembering_trouble():
            if self.open is None:
                self.open = self._pool.take()
                self.open.begin(write=not self._transaction.read_only, wait=not self._rivals())
                if any(_digest(read(self.open)) != digest for read, digest in self._reads):
                    raise Collision(
                        "what it read had changed by the time it wrote, as a query of now() or random() always has"
                    )
            elif self.dialect == "sqlite":  # what followed a rollback would commit at once, with no receipt
                self.open.check_usable()
            if self._transaction.in_request and not self.in_savepoint:
                self.open.fetch(f"SAVEPOINT {SAVEPOINT}")
                self.in_savepoint = True
            return self.open

    def _read_pages(self, read: Read, *, long: bool) -> Iterator[Result]:
        if self.open or (self._locked and not self._rivals()):
            yield from read(self._begin())
            return
        digest = blake2b()
        with self._remembering_trouble(), self._pool.borrow() as connection:
            if self.dialect == "postgres" or (long and self._transaction.read_only):
                connection.begin(write=False)
            for page in read(connection):
                digest.update(repr(page.rows).encode())
                yield page
        self._reads.append((read, digest.digest()))

    @contextmanager
    def _remembering_trouble(self) -> Iterator[None]:
        if self.ended:
            raise UsageError(ENDED)
        self._transaction.check()
        try:
            yield
        except Trouble as trouble:
            self._transaction.trouble = trouble
            raise


def records_of(result: Result, spellings: Mapping[str, str]) -> list[Row]:
    names = [spellings.get(column.lower(), column) for column in result.columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"The query returns two columns named {twice}. Rename one with AS.")
    return list(map(dict, map(zip, repeat(names), result.rows)))


def _digest(pages: Iterable[Result]) -> bytes:
    digest = blake2b()
    for page in pages:
        digest.update(repr(page.rows).encode())
    return digest.digest()
