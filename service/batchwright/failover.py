"""Several instances on one ledger: each follows until it is its turn to lead, and again if it loses the lead."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import structlog

from batchwright.refusal import Unavailable
from batchwright.service import Service
from batchwright_events.event import LedgerError, LedgerInUse
from batchwright_events.export import Damaged
from batchwright_events.store import Store
from batchwright_events.tasks import task_group

log = structlog.get_logger()

_FOLLOW_EVERY_S = 0.02
Lead = Callable[[Store], AbstractAsyncContextManager[None]]


@asynccontextmanager
async def taking_turns(service: Service, lead: Lead) -> AsyncIterator[None]:
    """The block is entered once the instance leads or follows."""
    has_a_part, stopping, waiting = anyio.Event(), anyio.Event(), anyio.CancelScope()
    shared = service.shared
    assert shared is not None

    async def follow() -> None:
        if service.engine is None:
            await service.feeds.catch_up()
        await anyio.sleep(_FOLLOW_EVERY_S)

    async def take_turns() -> None:
        with waiting:
            while not stopping.is_set():
                try:
                    async with shared.lead(service.url, wait=has_a_part.is_set()) as writer, lead(writer):
                        log.info("leading")
                        has_a_part.set()
                        await stopping.wait()
                except* LedgerInUse:
                    log.info("following")
                except* Damaged:
                    raise
                except* (LedgerError, Unavailable) as trouble:
                    log.warning("not leading", error=str(trouble.exceptions[0]))
                    await anyio.sleep(1)
                has_a_part.set()

    async with task_group() as followers:
        followers.start_soon(shared.on_changes, follow)
        async with task_group() as turns:
            turns.start_soon(take_turns)
            await has_a_part.wait()
            yield
            stopping.set()
            if service.engine is None:
                waiting.cancel()
        followers.cancel_scope.cancel()
