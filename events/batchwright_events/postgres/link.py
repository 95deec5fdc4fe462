"""One connection to the ledger's database."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import psycopg
from psycopg.types.array import ListBinaryDumper

from batchwright_events.event import LedgerError, LedgerUnreachable

_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "application_name": "batchwright ledger",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_TIMEOUT_S, _LONG_TIMEOUT_S = 10, 600
_NOT_LEADER = "BW001"  # `batchwright.append` raises this SQLSTATE when the writer's term is over.


class Link:
    """A connection that runs one statement at a time, and reconnects when it has been closed.

    Set `pinned` while the connection holds a lock or a snapshot. A pinned link never reconnects, since a new connection
    would not have them.
    """

    def __init__(self, url: str) -> None:
        self._url, self._lock = url, anyio.Lock(fast_acquire=True)
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self.pinned = False

    async def run(self, sql: str, params: Sequence[Any] = (), *, is_long: bool = False) -> list[Any]:
        """Run a statement and return its rows. With `is_long`, allow it minutes instead of seconds."""
        async with self._lock:
            timeout_s, began = _LONG_TIMEOUT_S if is_long else _TIMEOUT_S, anyio.current_time()
            try:
                return await self._run(sql, params, timeout_s)
            except LedgerUnreachable:
                if self.pinned or anyio.current_time() - began > 1:
                    raise
                # A quick failure may only mean that the server has restarted since the last use.
                return await self._run(sql, params, timeout_s)

    async def connection(self) -> psycopg.AsyncConnection[Any]:
        if self._connection is None or (self._connection.closed and not self.pinned):
            with self.errors():
                settings: dict[str, Any] = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(self._url)
                self._connection = await psycopg.AsyncConnection.connect(
                    autocommit=True, cursor_factory=psycopg.AsyncRawCursor, **settings
                )
            # Send lists in binary, because the text format escapes bytes slowly, in Python.
            self._connection.adapters.register_dumper(list, ListBinaryDumper)
        return self._connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn psycopg's errors into LedgerError, or into LedgerUnreachable if the connection or leadership is lost."""
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).strip().partition("\n")[0].removesuffix(".")
            if self._connection is None or self._connection.closed or error.sqlstate == _NOT_LEADER:
                raise LedgerUnreachable(f"The ledger cannot be reached: {cause}.") from None
            raise LedgerError(f"The ledger cannot be read or written: {cause}.") from None

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _run(self, sql: str, params: Sequence[Any], timeout_s: float) -> list[Any]:
        connection = await self.connection()
        # Cancelling a statement halfway would leave the connection unusable.
        with self.errors(), anyio.CancelScope(shield=True):
            timer = asyncio.get_running_loop().call_later(timeout_s, _shut_down_socket, connection.pgconn.socket)
            try:
                cursor = await connection.execute(sql.encode(), params or None, binary=True)
            finally:
                timer.cancel()
        return await cursor.fetchall() if cursor.description else []


def _shut_down_socket(descriptor: int) -> None:
    """Break the connection, so that a statement that has timed out fails.

    Keep-alives cannot detect a frozen server, because its kernel still answers them.
    """
    with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


@asynccontextmanager
async def open_link(url: str) -> AsyncIterator[Link]:
    link = Link(url)
    try:
        await link.connection()
        yield link
    finally:
        with anyio.CancelScope(shield=True):
            await link.close()
