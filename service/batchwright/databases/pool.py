"""A worker's connections, kept from one attempt to the next."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection, ConnectionOptions
from batchwright.databases.errors import OwnLockBusy, TooManyConnections
from batchwright.databases.registry import dialect_named
from batchwright.databases.types import Address
from batchwright.refusal import suggest
from batchwright.settings import DEFAULT_DATABASE

MAX_CONNECTIONS = 8  # A worker opens at most this many to one database, whatever the concurrency.
_HOLDING_WAIT_S = 0.5
# Once the database has refused a connection for lack of room, a worker makes do with one for this long.
_SCARCE_FOR_S = 30
_WAIT_FOR_ROOM_S = 10


class Pool:
    """A worker's connections to one database. `options` are those of the order that it is carrying out."""

    def __init__(self, name: str, address: Address, options: ConnectionOptions) -> None:
        self.name, self.address, self.dialect = name, address, dialect_named(address.dialect)
        self.is_repeatable: dict[str, bool] = {}  # A query's text maps to whether it gives the same rows twice.
        self.options = options
        self._idle: list[Connection] = []
        self._changed, self._taken, self._scarce_until = threading.Condition(), 0, 0.0

    def take(self, job: str = "", *, is_holding: bool = False) -> Connection:
        """Return an idle or new connection. One whose driver another job's code has used directly is never reused.

        `is_holding` says that the caller already has a connection to some database. Such a caller soon gets OwnLockBusy
        instead of waiting, since two of them might be waiting for each other.
        """
        began = time.monotonic()
        while True:
            self._take_turn(is_holding=is_holding)
            try:
                return self._idle_or_new(job)
            except BaseException as error:
                self._end_turn()
                if not isinstance(error, TooManyConnections) or time.monotonic() > began + _WAIT_FOR_ROOM_S:
                    raise
            self._scarce_until = time.monotonic() + _SCARCE_FOR_S
            if is_holding and time.monotonic() > began + _HOLDING_WAIT_S:
                raise OwnLockBusy
            with self.options.heartbeat.waiting():
                time.sleep(random.uniform(0.02, 0.1))

    def give_back(self, connection: Connection) -> None:
        """Roll the connection back, and keep it for reuse if that is safe."""
        is_sound = False
        try:
            connection.rollback()
            is_sound = connection.is_reusable and not connection.is_retired
        finally:
            if is_sound and not (self._is_scarce and (self._idle or self._taken > 1)):
                self._idle.append(connection)
            else:
                connection.close()
            if not is_sound:  # Whatever broke this connection, or changed its tables, affects the idle ones too.
                self.disconnect()
            self._end_turn()

    def trim(self) -> None:
        """Between attempts, close the connections that other workers or programs may need."""
        while len(self._idle) > (0 if self._is_scarce else 1):
            self._idle.pop(0).close()
        for connection in self._idle:
            connection.drop_read_ahead()

    @property
    def _is_scarce(self) -> bool:
        return time.monotonic() < self._scarce_until

    def _take_turn(self, *, is_holding: bool) -> None:
        with self._changed:
            # The wait is bounded, since the caller itself may have that connection.
            if self._taken and self._is_scarce:
                self._changed.wait_for(lambda: not self._taken, _HOLDING_WAIT_S)
            if not self._changed.wait_for(
                lambda: self._taken < MAX_CONNECTIONS, _HOLDING_WAIT_S if is_holding else None
            ):
                raise OwnLockBusy
            self._taken += 1

    def _end_turn(self) -> None:
        with self._changed:
            self._taken -= 1
            self._changed.notify_all()

    def _idle_or_new(self, job: str) -> Connection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self.dialect.connect(self.address, self.options)
            if connection.lent_to in (None, job):
                if connection.options is not self.options:
                    connection.serve(self.options)
                return connection
            connection.close()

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
