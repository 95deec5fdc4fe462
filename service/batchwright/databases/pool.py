"""A worker's connections, kept from one attempt to the next."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwright.authoring.errors import UsageError
from batchwright.databases.address import Address
from batchwright.databases.connection import Connection, Patience
from batchwright.databases.sqlite import SqliteConnection
from batchwright.databases.turn import Turn
from batchwright.refusal import suggest
from batchwright.settings import DEFAULT_DATABASE

MAX_CONNECTIONS = 8  # to one database from one worker, whatever the concurrency


class Pool:
    def __init__(self, name: str, address: Address, patience: Patience, locks: Path, lock_timeout_s: float) -> None:
        self.name, self.address, self.patience = name, address, patience
        self._lock_timeout_s = lock_timeout_s
        self._turn = Turn(locks, address.target) if address.dialect == "sqlite" else None
        self._idle: list[Connection] = []
        self._permits = threading.Semaphore(MAX_CONNECTIONS)

    def connect(self) -> Connection:
        if self._turn:
            return SqliteConnection(self.address, self.patience, self._turn)
        from batchwright.databases.postgres import PostgresConnection  # its driver is an extra

        return PostgresConnection(self.address, self.patience, self._lock_timeout_s)

    def take(self) -> Connection:
        self._permits.acquire()
        try:
            try:
                return self._idle.pop()
            except IndexError:
                return self.connect()
        except BaseException:
            self._permits.release()
            raise

    def give_back(self, connection: Connection) -> None:
        try:
            connection.reset()
            if connection.broken:
                self.disconnect()  # the others were cut off too
            else:
                self._idle.append(connection)
        finally:
            self._permits.release()

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        connection = self.take()
        try:
            yield connection
        finally:
            self.give_back(connection)

    def disconnect(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def close(self) -> None:
        self.disconnect()
        if self._turn:
            self._turn.close()


class Pools(dict[str, Pool]):
    def __missing__(self, name: str) -> Pool:
        if name == DEFAULT_DATABASE:
            raise UsageError("No default database is set. Pass --db, or set `db` in batchwright.toml.")
        raise UsageError(f"The settings have no database named {name!r}. {suggest(name, self)}")
