"""Which instance writes the ledger.

The leader is whoever holds an advisory lock, and it writes on the very connection that holds it. So losing the lock is
losing the means to write. Each election also begins a new *term*, which every commit must name.

A leader that dies loses its connection. One that freezes does not, so it shows life on that connection every second,
and whoever is waiting has the server end it after five silent ones.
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
_BEAT_S, _SILENCE_S, _TRY_EVERY_S = 1, 5, 0.25
_HOLDER = f"""
SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LOCK} AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_DEPOSE = f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid IN ({_HOLDER}) AND wait_event_type = 'Client' AND state_change < now() - interval '{_SILENCE_S} s'
"""


class SharedLedger:
    def __init__(self, url: str, link: Link) -> None:
        self._url, self._link = url, link
        self.reader = PostgresStore(link)

    async def leader(self) -> str | None:
        """Where it listens, if there is one."""
        rows = await self._link.run(f"SELECT leader FROM batchwright.ledger WHERE EXISTS ({_HOLDER})")
        return rows[0][0] if rows else None

    async def admin_token(self, proposed: str) -> str:
        """The first that was proposed, so that every instance has the same."""
        sql = "UPDATE batchwright.ledger SET admin_token = coalesce(admin_token, $1) RETURNING admin_token"
        token: str = (await self._link.run(sql, [proposed]))[0][0]
        return token

    @asynccontextmanager
    async def lead(self, url: str | None, *, wait: bool) -> AsyncIterator[PostgresStore]:
        """When the lead is lost, the block is cancelled and LedgerUnreachable is raised."""
        async with open_link(self._url) as link:
            link.pinned = True
            while await link.run(f"SELECT pg_try_advisory_lock({_LOCK})") != [(True,)]:
                if not wait:
                    raise LedgerInUse(
                        f"The ledger is in use by {await self.leader() or 'another command'}. "
                        "Stop every instance, or send the work there with `batchwright submit`."
                    )
                await link.run(_DEPOSE)
                await anyio.sleep(_TRY_EVERY_S)
            if await link.run("SHOW synchronous_commit") == [("off",)]:
                await link.run("SET synchronous_commit = on")
            [(term,)] = await link.run(
                "UPDATE batchwright.ledger SET term = term + 1, leader = $1 RETURNING term", [url]
            )
            async with task_group() as tasks:
                tasks.start_soon(_show_life, link)
                yield PostgresStore(link, term)
                tasks.cancel_scope.cancel()

    async def on_changes(self, react: Callable[[], Awaitable[None]]) -> None:
        """For ever: calls it whenever the ledger may have grown, and rides out the server's absence."""
        while True:
            with suppress(LedgerError):
                async with open_link(self._url) as link:
                    link.pinned = True
                    await link.run("LISTEN batchwright")
                    while True:
                        await react()
                        with link.errors():
                            async for _ in (await link.connection()).notifies(timeout=60, stop_after=1):
                                pass
            await anyio.sleep(_TRY_EVERY_S)


async def _show_life(link: Link) -> None:
    while True:
        await anyio.sleep(_BEAT_S)
        await link.run("SELECT")


@asynccontextmanager
async def open_shared(url: str, *, create: bool) -> AsyncIterator[SharedLedger]:
    async with open_link(url) as link:
        with link.errors():
            await migrate(await link.connection(), create=create)
        yield SharedLedger(url, link)
