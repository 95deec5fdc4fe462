"""Delivering one receiver's webhooks in order. Each is tried until it is a day old, and later ones wait behind it."""

from contextlib import suppress
from datetime import timedelta
from typing import Protocol

import anyio
import structlog

from batchwright.engine.commands.outbox import DelayWebhook, EndMessage
from batchwright.refusal import Unavailable
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.outbox.delivery import PAGE_MESSAGES, Backoff, Message, NotSentYet, Undeliverable, message_of
from batchwright_events import bodies as e
from batchwright_events.event import Entry, Event
from batchwright_events.store import Store
from batchwright_projections.folds.outbox import OUTBOX

log = structlog.get_logger()

_GIVE_UP_AFTER = timedelta(days=1)
_LAST_PAUSES_S = (0.25, 1)  # A process that is stopping pauses this long between its last tries.


class ReceiverSender(Protocol):
    def takes(self, receiver: str) -> bool:
        """Return whether the webhooks for this receiver are this sender's."""

    async def send(self, message: Message) -> None:
        """Send the message, or raise Undeliverable or NotSentYet."""


class DeliveryInOrder:
    def __init__(self, loop: CommitLoop, store: Store, sender: ReceiverSender) -> None:
        self._loop, self._store, self._sender = loop, store, sender
        self._wakeup, self._closing = anyio.Event(), anyio.Event()
        self._last_pauses_s = list(_LAST_PAUSES_S)
        loop.listeners.append(self._wake_for)

    def close(self) -> None:
        self._closing.set()
        self._wakeup.set()

    async def run(self) -> None:
        after = 0
        while True:
            self._wakeup, is_last = anyio.Event(), self._closing.is_set()
            while positions := list(await self._store.scan(OUTBOX.name, e.WebhookQueued.KIND, after, PAGE_MESSAGES)):
                for entry in sorted(await self._store.entries_at(positions), key=lambda entry: entry.position):
                    if self._is_mine(entry.event()) and not await self._deliver(entry):
                        return
                after = positions[-1]
            if is_last:
                return
            await self._wakeup.wait()

    def _is_mine(self, event: Event) -> bool:
        return isinstance(event.body, e.WebhookQueued) and self._sender.takes(event.body.receiver)

    async def _wake_for(self, event: Event) -> None:
        if self._is_mine(event):
            self._wakeup.set()

    async def _deliver(self, entry: Entry) -> bool:
        """Try until the webhook has left the outbox. Return False if the process stops first."""
        backoff, ended = Backoff(), None
        while True:
            with suppress(Unavailable):  # While the ledger cannot be written, only the record is tried again.
                if ended := ended or await self._try(entry):
                    await self._loop.execute(EndMessage(ended))
                    return True
            if not self._closing.is_set():
                backoff = backoff.longer()
                with anyio.CancelScope(deadline=backoff.due_s):
                    await self._closing.wait()
            elif self._last_pauses_s:
                await anyio.sleep(self._last_pauses_s.pop(0))
            else:
                return False

    async def _try(self, entry: Entry) -> e.WebhookEnded | None:
        """Send the webhook once. Return its end, or None if it is to be tried again."""
        try:
            await self._sender.send(await message_of(self._store, entry))
        except Undeliverable as reason:
            return e.WebhookEnded(entry.position, str(reason))
        except NotSentYet as problem:
            if self._loop.clock.now() - entry.event().at >= _GIVE_UP_AFTER:
                return e.WebhookEnded(entry.position, f"{problem} It was given up after a day.")
            if await self._loop.execute(DelayWebhook(e.WebhookDelayed(entry.position, str(problem)))):
                log.warning("webhook not sent yet", job=entry.job, error=str(problem))
            return None
        return e.WebhookEnded(entry.position)
