"""Delivering messages whose order does not matter, such as emails. One that must wait holds up no other."""

import math

import anyio
import structlog

from batchwright.engine.commands.outbox import EndMessage
from batchwright.refusal import Unavailable
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.outbox.delivery import (
    PAGE_MESSAGES,
    Backoff,
    NotSentYet,
    ReceiverDown,
    Sender,
    Undeliverable,
    message_of,
)
from batchwright_events import bodies as e
from batchwright_events.event import Entry, Event
from batchwright_events.store import Store
from batchwright_projections.folds.outbox import OUTBOX

log = structlog.get_logger()


class DeliveryInAnyOrder:
    """The loop that delivers one kind of message.

    Back-offs are kept only in memory, so after a restart every message is tried at once.
    """

    def __init__(self, loop: CommitLoop, store: Store, sender: Sender) -> None:
        self._loop, self._store, self._sender, self.kind = loop, store, sender, sender.ended.KIND
        self._backoffs: dict[int, Backoff] = {}  # The key is the message's position in the ledger.
        self._receiver_backoff = Backoff()
        self._wakeup, self._is_closing = anyio.Event(), False
        loop.listeners.append(self._wake_for)

    def close(self) -> None:
        self._is_closing = True
        self._wakeup.set()

    async def run(self) -> None:
        while True:
            self._wakeup, is_last = anyio.Event(), self._is_closing
            next_round_s = await self._send_what_is_due(math.inf if is_last else anyio.current_time())
            if is_last:
                return
            with anyio.CancelScope(deadline=next_round_s):
                await self._wakeup.wait()

    async def _wake_for(self, event: Event) -> None:
        if isinstance(event.body, e.MessageQueued) and self.kind == event.body.KIND:
            self._wakeup.set()

    async def _send_what_is_due(self, now_s: float) -> float:
        """Go through the outbox once, and return the time at which to do so again."""
        after = 0
        while positions := list(await self._store.scan(OUTBOX.name, self.kind, after, PAGE_MESSAGES)):
            due = [position for position in positions if self._backoffs.get(position, Backoff()).due_s <= now_s]
            for entry in await self._store.entries_at(due):
                try:
                    await self._send(entry)
                except (NotSentYet, Unavailable) as problem:
                    log.warning(f"{self.kind} not sent yet", job=entry.job, error=str(problem))
                    if isinstance(problem, ReceiverDown | Unavailable):
                        self._receiver_backoff = self._receiver_backoff.longer()
                        return self._receiver_backoff.due_s
                    self._backoffs[entry.position] = self._backoffs.get(entry.position, Backoff()).longer()
                else:
                    self._backoffs.pop(entry.position, None)
                    self._receiver_backoff = Backoff()
            after = positions[-1]
        self._receiver_backoff = Backoff()
        return min((backoff.due_s for backoff in self._backoffs.values()), default=math.inf)

    async def _send(self, entry: Entry) -> None:
        """Send one message and take it out of the outbox, unless it may still go on a later try."""
        error = None
        try:
            await self._sender.send(await message_of(self._store, entry))
        except Undeliverable as reason:
            error = str(reason)
        await self._loop.execute(EndMessage(self._sender.ended(entry.position, error)))
