"""The election of the one instance that writes the ledger.

The leader is the instance that holds an advisory lock. It writes on the connection that holds the lock, so it cannot
write once it has lost the lock. Each election also begins a new *term*, which every commit must name.

A leader that dies loses its connection, but one that freezes does not. So the leader sends a heartbeat on that
connection every second, and a waiting instance has the server close the connection after five seconds of silence.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from batchwright_events.event import LedgerError, LedgerInUse
from batchwright_events.postgres.link import Link, open_link
from batchwright_events.postgres.schema import migrate
from batchwright_events.postgres.store import PostgresStore
from batchwright_events.tasks import task_group

_LOCK = 0x42574C44
_HEARTBEAT_S, _SILENCE_S, _TRY_EVERY_S = 1, 5, 0.25
_LOCK_HOLDER = f"""
SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LOCK} AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_TERMINATE_SILENT_LEADER = f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid IN ({_LOCK_HOLDER}) AND wait_event_type = 'Client' AND state_change < now() - interval '{_SILENCE_S} s'
"""


class SharedLedger:
    """One instance's access to a PostgreSQL ledger. It can always read, and can write while it leads."""

    def __init__(self, url: str, link: Link) -> None:
        self._url, self._link = url, link
        self.reader = PostgresStore(link)

    async def leader(self) -> str | None:
        """Return the URL of the current leader, or None if no instance leads or the leader has no URL."""
        rows = await self._link.run(f"SELECT leader FROM batchwright.ledger WHERE EXISTS ({_LOCK_HOLDER})")
        return rows[0][0] if rows else None

    async def admin_token(self, proposed: str) -> str:
        """Return the admin token that all instances share. Store `proposed` as that token if there is none yet."""
        sql = "UPDATE batchwright.ledger SET admin_token = coalesce(admin_token, $1) RETURNING admin_token"
        token: str = (await self._link.run(sql, [proposed]))[0][0]
        return token

    @asynccontextmanager
    async def lead(self, url: str | None, *, wait: bool) -> AsyncIterator[PostgresStore]:
        """Become the leader, reachable at `url`, and yield a store that can write.

        If another instance leads, wait for it to go, or raise LedgerInUse if `wait` is false. If leadership is lost
        later, the block is cancelled and LedgerUnreachable is raised.
        """
        async with open_link(self._url) as link:
            link.pinned = True
            while await link.run(f"SELECT pg_try_advisory_lock({_LOCK})") != [(True,)]:
                if not wait:
                    raise LedgerInUse(
                        f"The ledger is in use by {await self.leader() or 'another command'}. "
                        "Stop every instance, or send the work there with `batchwright submit`."
                    )
                await link.run(_TERMINATE_SILENT_LEADER)
                await anyio.sleep(_TRY_EVERY_S)
            if await link.run("SHOW synchronous_commit") == [("off",)]:
                await link.run("SET synchronous_commit = on")
            [(term,)] = await link.run(
                "UPDATE batchwright.ledger SET term = term + 1, leader = $1 RETURNING term", [url]
            )
            async with task_group() as tasks:
                tasks.start_soon(_send_heartbeats, link)
                yield PostgresStore(link, term)
                tasks.cancel_scope.cancel()

    async def on_changes(self, callback: Callable[[], Awaitable[None]]) -> None:
        """Call `callback` whenever the ledger may have grown, until cancelled. Reconnect if the server goes away."""
        while True:
            with suppress(LedgerError):
                async with open_link(self._url) as link:
                    link.pinned = True
                    await link.run("LISTEN batchwright")
                    while True:
                        await callback()
                        with link.errors():
                            async for _ in (await link.connection()).notifies(timeout=60, stop_after=1):
                                pass
            await anyio.sleep(_TRY_EVERY_S)


async def _send_heartbeats(link: Link) -> None:
    while True:
        await anyio.sleep(_HEARTBEAT_S)
        await link.run("SELECT")


@asynccontextmanager
async def open_shared(url: str, *, create: bool) -> AsyncIterator[SharedLedger]:
    """Connect to a PostgreSQL ledger and migrate it. With `create`, make the ledger if the database has none."""
    async with open_link(url) as link:
        with link.errors():
            await migrate(await link.connection(), create=create)
        yield SharedLedger(url, link)
