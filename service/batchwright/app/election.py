"""Several instances on one ledger: each follows until it is elected leader, and follows again if it loses the lead."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import structlog

from batchwright.app.instance import Instance
from batchwright.app.roles import Follower
from batchwright.refusal import Unavailable
from batchwright_events.event import LedgerError, LedgerInUse
from batchwright_events.export import Damaged
from batchwright_events.store import Store
from batchwright_events.tasks import task_group

log = structlog.get_logger()

_FOLLOW_EVERY_S = 0.02
Lead = Callable[[Store], AbstractAsyncContextManager[None]]


@asynccontextmanager
async def standing_for_election(service: Instance, follower: Follower, lead: Lead) -> AsyncIterator[None]:
    """Take part in leader election for the length of the block, which is entered once the instance leads or follows."""
    has_role, stopping, candidacy = anyio.Event(), anyio.Event(), anyio.CancelScope()
    shared = follower.ledger

    async def follow() -> None:
        if service.role is follower:
            await service.feeds.catch_up()
        await anyio.sleep(_FOLLOW_EVERY_S)

    async def lead_when_elected() -> None:
        with candidacy:
            while not stopping.is_set():
                try:
                    async with shared.lead(follower.own_url, wait=has_role.is_set()) as writer, lead(writer):
                        log.info("leading")
                        has_role.set()
                        await stopping.wait()
                except* LedgerInUse:
                    log.info("following")
                except* Damaged:
                    raise
                except* (LedgerError, Unavailable) as errors:
                    log.warning("not leading", error=str(errors.exceptions[0]))
                    await anyio.sleep(1)
                has_role.set()

    async with task_group() as following:
        following.start_soon(shared.on_changes, follow)
        async with task_group() as election:
            election.start_soon(lead_when_elected)
            await has_role.wait()
            yield
            stopping.set()
            if service.role is follower:
                candidacy.cancel()
        following.cancel_scope.cancel()
