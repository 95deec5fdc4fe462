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
_ANSWER_S, _LONG_S = 10, 600
_DEPOSED = "BW001"


class Link:
    """A link that holds something, such as a lock or a snapshot, is `pinned`: it never connects again."""

    def __init__(self, url: str) -> None:
        self._url, self._turn = url, anyio.Lock(fast_acquire=True)
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self.pinned = False

    async def run(self, sql: str, params: Sequence[Any] = (), *, is_long: bool = False) -> list[Any]:
        async with self._turn:
            timeout_s, began = _LONG_S if is_long else _ANSWER_S, anyio.current_time()
            try:
                return await self._run(sql, params, timeout_s)
            except LedgerUnreachable:
                if self.pinned or anyio.current_time() - began > 1:
                    raise
                return await self._run(sql, params, timeout_s)  # the server may have restarted since the last use

    async def connection(self) -> psycopg.AsyncConnection[Any]:
        if self._connection is None or (self._connection.closed and not self.pinned):
            with self.errors():
                settings: dict[str, Any] = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(self._url)
                self._connection = await psycopg.AsyncConnection.connect(
                    autocommit=True, cursor_factory=psycopg.AsyncRawCursor, **settings
                )
            self._connection.adapters.register_dumper(list, ListBinaryDumper)  # as text, bytes are escaped in Python
        return self._connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).strip().partition("\n")[0].removesuffix(".")
            if self._connection is None or self._connection.closed or error.sqlstate == _DEPOSED:
                raise LedgerUnreachable(f"The ledger cannot be reached: {cause}.") from None
            raise LedgerError(f"The ledger cannot be read or written: {cause}.") from None

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _run(self, sql: str, params: Sequence[Any], timeout_s: float) -> list[Any]:
        connection = await self.connection()
        with self.errors(), anyio.CancelScope(shield=True):  # cancelled halfway, the connection would be of no use
            timer = asyncio.get_running_loop().call_later(timeout_s, _hang_up, connection.pgconn.socket)
            try:
                cursor = await connection.execute(sql.encode(), params or None, binary=True)
            finally:
                timer.cancel()
        return await cursor.fetchall() if cursor.description else []


def _hang_up(descriptor: int) -> None:
    """On a server that is frozen, whose kernel still answers keep-alives."""
    with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as line:
        line.shutdown(socket.SHUT_RDWR)


@asynccontextmanager
async def open_link(url: str) -> AsyncIterator[Link]:
    link = Link(url)
    try:
        await link.connection()
        yield link
    finally:
        with anyio.CancelScope(shield=True):
            await link.close()
