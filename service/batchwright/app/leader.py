"""What an instance runs while it leads: the commit loop, attempts, message delivery and pruning."""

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
from batchwright.runtime.outbox.senders import deliveries_for
from batchwright.runtime.pruning import erase_changes, prune_older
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
    """The command that records that a service has started."""

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return [Draft(None, e.ServiceStarted(state.boot, __version__, state.policy.slots))]


@asynccontextmanager
async def leading(
    service: Instance, writer: Store, attempt_workers: Workers, *, runs_all_jobs: bool
) -> AsyncIterator[None]:
    """Lead for the length of the block.

    Leaving the block stops the work gracefully; cancelling it stops the work at once, which is safe too.
    """
    head, settings = await writer.head(), service.settings
    if not await has_current_rows(writer):
        if head.position:
            log.info("rebuilding views")
        await rebuild(writer)
    await service.feeds.catch_up()  # The feeds must include the last commits of the previous leader.
    loop = CommitLoop(writer, head, _policy(settings), service.clock, service.feeds, runs_all_jobs=runs_all_jobs)
    # A foreground command shows the progress of its job itself, so it logs only problems.
    loop.listeners += [log_problems, log_routine] if runs_all_jobs else [log_problems]
    failure: Exception | None = None
    dispatcher = Dispatcher(loop, service.store, attempt_workers, service.role.workers, settings)
    # Stop in reverse order: attempts may still queue messages, and sending one still writes an event.
    async with (
        _running_commit_loop(service, loop),
        delivering(service.store, deliveries_for(settings, loop, service.store)),
        dispatcher.running(),
    ):
        try:
            await loop.execute(_Boot())
            await _erase_old_changes(service)
            async with task_group() as pruning:
                if runs_all_jobs:
                    pruning.start_soon(_keep_pruned, service)
                yield
                pruning.cancel_scope.cancel()
        except Exception as error:  # The error is raised below, so that running attempts still get their grace period.
            failure = error
    if failure:
        raise failure


def _policy(settings: Settings) -> Policy:
    daily = settings.ceilings().get("daily_executions")
    sizes = settings.slots, settings.flex_queue, settings.max_records
    webhooks = {webhook.id: webhook.on for webhook in settings.webhooks}
    return Policy(*sizes, daily, settings.timezone, settings.outage_pause_s, settings.rate_limits, webhooks)


@asynccontextmanager
async def _running_commit_loop(service: Instance, loop: CommitLoop) -> AsyncIterator[None]:
    """Run the commit loop, with the instance as leader, for the length of the block.

    The caller must not wait between entering and its boot command, so that the boot is the loop's first event.
    """
    with service.acting_as(Leader(service.role.workers, loop)):
        async with task_group() as tasks:
            tasks.start_soon(loop.run)
            yield
            loop.close()


async def _keep_pruned(service: Instance) -> None:
    execute = partial(service.execute, actor=SYSTEM)
    while True:
        if days := service.settings.retention_days:
            with suppress(Unavailable):
                await prune_older(execute, service.store, service.clock.now() - timedelta(days), only_payloads=False)
        await anyio.sleep(_PRUNE_EVERY_S)
        await _erase_old_changes(service)


async def _erase_old_changes(service: Instance) -> None:
    before = service.clock.now() - timedelta(service.settings.undo_days)
    with suppress(Unavailable):
        await erase_changes(partial(service.execute, actor=SYSTEM), service.store, before)
