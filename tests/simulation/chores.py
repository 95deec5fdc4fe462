"""What the service does beside its jobs: a model of the webhooks' delivery, and the real pruning."""

import types
from contextlib import suppress
from datetime import timedelta

from batchwright.engine.commands.outbox import DelayWebhook, EndMessage
from batchwright.refusal import Refusal
from batchwright.runtime import pruning
from batchwright_events import bodies as e
from batchwright_projections.lookup import Missing


class Chores:
    def __init__(self, world):
        self._world, self._chance = world, world.chance
        self._unsent, self._pruning = [], None

    def act(self):
        """Take one step of the pruning, and one try at the oldest webhook. Return whether there was either."""
        has_work = bool(self._pruning or self._unsent)
        self._step_pruning()
        if self._unsent and self._world.injects_faults and self._chance.random() < 0.3:
            self._world.send(DelayWebhook(e.WebhookDelayed(self._unsent[0], "It is down.")))
        elif self._unsent:
            self._world.send(EndMessage(e.WebhookEnded(self._unsent[0])))
        return has_work

    def on_service_crash(self):
        self._pruning = None

    def on_event(self, event):
        if isinstance(event.body, e.WebhookQueued):
            self._unsent.append(event.position)
        elif isinstance(event.body, e.WebhookEnded):
            self._unsent.remove(event.body.queued_at)

    def begin_pruning(self):
        self._pruning = self._pruning or self._prune().__await__()
        self._step_pruning()

    def _step_pruning(self):
        if self._pruning and next(self._pruning, "ended") == "ended":
            self._pruning = None

    async def _prune(self):
        world, pick = self._world, self._chance.choice
        before, only_payloads = world.at - timedelta(seconds=pick([0, 0, 30])), self._chance.random() < 0.25
        with suppress(Refusal, Missing):
            match pick(["by age", "by age", "by name", "changes"]):
                case "by age":
                    await pruning.prune_older(self._execute, world.disk, before, only_payloads=only_payloads)
                case "by name" if world.ids:
                    await pruning.prune_named(self._execute, [pick(world.ids)], only_payloads=only_payloads)
                case "changes":
                    await pruning.erase_changes(self._execute, world.disk, before)

    @types.coroutine
    def _execute(self, command):
        """Send a command and give way until it is answered, so that anything may happen between two commands."""
        self._world.send(command, "user", (answers := []).append)
        while not answers:
            yield
        if answers[0].error:
            raise answers[0].error
        return answers[0].events
