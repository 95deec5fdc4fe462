"""A worker's connections, kept from one attempt to the next."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection, ConnectionOptions
from batchwright.databases.errors import LockTimeout
from batchwright.databases.registry import dialect_named
from batchwright.databases.types import Address
from batchwright.refusal import suggest
from batchwright.settings import DEFAULT_DATABASE

MAX_CONNECTIONS = 8  # One worker opens at most this many to one database, whatever the concurrency.
_HOLDING_WAIT_S = 0.5


class Pool:
    def __init__(self, name: str, address: Address, options: ConnectionOptions) -> None:
        self.name, self.address, self.dialect = name, address, dialect_named(address.dialect)
        self.is_repeatable: dict[str, bool] = {}  # This says of some queries whether they give the same rows twice.
        self._options = options
        self._idle: list[Connection] = []
        self._rate_limiter = threading.Semaphore(MAX_CONNECTIONS)

    def take(self, job: str = "", *, is_holding: bool = False) -> Connection:
        """Those who hold another database's connection do not wait long, since they may be waiting for each other."""
        if not self._rate_limiter.acquire(timeout=_HOLDING_WAIT_S if is_holding else None):
            raise LockTimeout
        try:
            while True:
                try:
                    connection = self._idle.pop()
                except IndexError:
                    return self.dialect.connect(self.address, self._options)
                if connection.lent_to in (None, job):
                    return connection
                connection.close()
        except BaseException:
            self._rate_limiter.release()
            raise

    def give_back(self, connection: Connection) -> None:
        is_kept = False
        try:
            connection.rollback()
            is_kept = connection.is_reusable
        finally:
            if is_kept:
                self._idle.append(connection)
            else:  # What cut this one off, or changed its tables, has reached the others too.
                connection.close()
                self.disconnect()
            self._rate_limiter.release()

    @contextmanager
    def borrow(self, job: str = "", *, is_holding: bool = False) -> Iterator[Connection]:
        connection = self.take(job, is_holding=is_holding)
        try:
            yield connection
        finally:
            self.give_back(connection)

    def disconnect(self) -> None:
        idle, self._idle = self._idle, []
        self.is_repeatable.clear()
        for connection in idle:
            connection.close()


class Pools(dict[str, Pool]):
    def __missing__(self, name: str) -> Pool:
        if name == DEFAULT_DATABASE:
            raise UsageError("No default database is set. Pass --db, or set `db` in batchwright.toml.")
        raise UsageError(f"The settings have no database named {name!r}. {suggest(name, self)}")
