"""The time for which an instance writes the ledger: its engine, attempts and chores, stopped in the right order."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

import anyio
import structlog
from msgspec import Struct

from batchwright import __version__
from batchwright.app.instance import Instance
from batchwright.app.roles import Leader
from batchwright.engine.state import Policy, State
from batchwright.refusal import Unavailable
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.dispatcher import Dispatcher
from batchwright.runtime.log_lines import log_problems, log_routine
from batchwright.runtime.outbox.delivery import delivering
from batchwright.runtime.outbox.senders import senders_for
from batchwright.runtime.pruning import prune_older
from batchwright.settings import Settings
from batchwright.supervisor.pool import Workers
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Draft
from batchwright_events.store import Store
from batchwright_events.tasks import task_group
from batchwright_projections.replay import has_current_rows, rebuild

log = structlog.get_logger()

_PRUNE_EVERY_S = 3600


class _Boot(Struct):
    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [Draft(None, e.ServiceStarted(state.boot, __version__, state.policy.slots))]


@asynccontextmanager
async def leading(
    service: Instance, writer: Store, attempt_workers: Workers, *, runs_all_jobs: bool
) -> AsyncIterator[None]:
    """Leaving the block stops the work gracefully; cancelling it stops it at once, which is safe too."""
    head, settings = await writer.head(), service.settings
    if not await has_current_rows(writer):
        if head.position:
            log.info("rebuilding views")
        await rebuild(writer)
    await service.feeds.catch_up()  # with the last commits of the leader before it
    loop = CommitLoop(writer, head, _policy(settings), service.clock, service.feeds, runs_all_jobs=runs_all_jobs)
    loop.listeners += [log_problems, log_routine] if runs_all_jobs else [log_problems]  # a command shows its own job
    failure: Exception | None = None
    dispatcher = Dispatcher(loop, service.store, attempt_workers, service.role.workers, settings)
    # Stop in reverse order: attempts may still queue messages, and sending one still writes an event.
    async with _committing(service, loop), delivering(loop, service.store, senders_for(settings)), dispatcher.running():
        try:
            await loop.execute(_Boot())
            async with task_group() as chores:
                if settings.retention_days and runs_all_jobs:
                    chores.start_soon(_keep_pruned, service, timedelta(settings.retention_days))
                yield
                chores.cancel_scope.cancel()
        except Exception as error:  # raised below, so that the attempts still get their grace
            failure = error
    if failure:
        raise failure


def _policy(settings: Settings) -> Policy:
    daily = settings.ceilings().get("daily_executions")
    sizes = settings.slots, settings.flex_queue, settings.max_records
    return Policy(*sizes, daily, settings.timezone, settings.outage_pause_s, settings.rate_limits)


@asynccontextmanager
async def _committing(service: Instance, loop: CommitLoop) -> AsyncIterator[None]:
    """Run the commit loop. Nothing waits between here and the boot command, so that makes the loop's first event."""
    with service.acting_as(Leader(service.role.workers, loop)):
        async with task_group() as tasks:
            tasks.start_soon(loop.run)
            yield
            loop.close()


async def _keep_pruned(service: Instance, retention: timedelta) -> None:
    execute = partial(service.execute, actor=SYSTEM)
    while True:
        with suppress(Unavailable):
            await prune_older(execute, service.store, service.clock.now() - retention, only_payloads=False)
        await anyio.sleep(_PRUNE_EVERY_S)
