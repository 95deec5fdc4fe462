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

MAX_CONNECTIONS = 8  # A worker opens at most this many to one database, whatever the concurrency.
_HOLDING_WAIT_S = 0.5


class Pool:
    """A worker's connections to one database."""

    def __init__(self, name: str, address: Address, options: ConnectionOptions) -> None:
        self.name, self.address, self.dialect = name, address, dialect_named(address.dialect)
        self.is_repeatable: dict[str, bool] = {}  # A query's text maps to whether it gives the same rows twice.
        self._options = options
        self._idle: list[Connection] = []
        self._free_slots = threading.Semaphore(MAX_CONNECTIONS)

    def take(self, job: str = "", *, is_holding: bool = False) -> Connection:
        """Return an idle or new connection. One whose driver another job's code has used directly is never reused.

        `is_holding` says that the caller already has a connection to some database. Such a caller soon gets LockTimeout
        instead of waiting, since two of them might be waiting for each other.
        """
        if not self._free_slots.acquire(timeout=_HOLDING_WAIT_S if is_holding else None):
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
            self._free_slots.release()
            raise

    def give_back(self, connection: Connection) -> None:
        """Roll the connection back, and keep it for reuse if that is safe."""
        is_kept = False
        try:
            connection.rollback()
            is_kept = connection.is_reusable and not connection.is_retired
        finally:
            if is_kept:
                self._idle.append(connection)
            else:  # Whatever broke this connection, or changed its tables, affects the idle ones too.
                connection.close()
                self.disconnect()
            self._free_slots.release()

    @contextmanager
    def borrow(self, job: str = "", *, is_holding: bool = False) -> Iterator[Connection]:
        connection = self.take(job, is_holding=is_holding)
        try:
            yield connection
        finally:
            self.give_back(connection)

    def disconnect(self) -> None:
        """Close the idle connections."""
        idle, self._idle = self._idle, []
        self.is_repeatable.clear()
        for connection in idle:
            connection.close()


class Pools(dict[str, Pool]):
    """The pools by database name. Looking up an unknown name raises UsageError."""

    def __missing__(self, name: str) -> Pool:
        if name == DEFAULT_DATABASE:
            raise UsageError("No default database is set. Pass --db, or set `db` in batchwright.toml.")
        raise UsageError(f"The settings have no database named {name!r}. {suggest(name, self)}")
