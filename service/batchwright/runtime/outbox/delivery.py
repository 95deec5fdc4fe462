"""Delivering the outbox's messages at least once, each with retries of its own.

Every receiver has its own sender and its own loop, so one that is down holds up no other.
"""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import NamedTuple, Protocol

import anyio
import structlog

from batchwright.engine.commands.outbox import EndMessage
from batchwright.refusal import Unavailable
from batchwright.runtime.commit_loop import CommitLoop
from batchwright_events import bodies as e
from batchwright_events.event import Entry, Event, LedgerError
from batchwright_events.store import Store
from batchwright_events.tasks import task_group
from batchwright_projections.folds.outbox import OUTBOX

log = structlog.get_logger()

_LAST_ROUND_S = 10
_MAX_BACKOFF_S = 300
PAGE_MESSAGES = 100
_MOST_COUNTED = 100_000


class Message(NamedTuple):
    id: str  # The id is the same on every try, so that a receiver can drop a message that it gets twice.
    queued_at: datetime
    payload: bytes


class Undeliverable(Exception):
    """The message can never be sent, so it leaves the outbox with this error."""


class NotSentYet(Exception):
    """The message may go on a later try."""


class ReceiverDown(NotSentYet):
    """No message of this kind can be sent just now, so the others are not tried either."""


class Sender(Protocol):
    @property
    def ended(self) -> type[e.MessageEnded]:
        """The event type that records the end of this sender's messages. Its KIND says which messages it sends."""

    async def send(self, message: Message) -> None:
        """Send the message, or raise Undeliverable, NotSentYet or ReceiverDown."""


class Backoff(NamedTuple):
    tries: int = 0
    due_s: float = -math.inf

    def longer(self) -> "Backoff":
        return Backoff(self.tries + 1, anyio.current_time() + min(2 ** min(self.tries, 10), _MAX_BACKOFF_S))


class Delivery(Protocol):
    """A loop that delivers messages of one kind."""

    async def run(self) -> None:
        """Deliver messages as they come, until it is closed."""

    def close(self) -> None:
        """Have `run` make a last round and return."""


async def message_of(store: Store, entry: Entry) -> Message:
    if (payload := await store.payload(entry.position)) is None:
        raise Undeliverable("Its text was erased before it could be sent.")
    return Message(entry.hash.hex()[:32], entry.event().at, payload)


@asynccontextmanager
async def delivering(store: Store, deliveries: Sequence[Delivery]) -> AsyncIterator[None]:
    """Deliver messages for the length of the block, and try those that are left once more at its end."""
    async with task_group() as tasks:
        for delivery in deliveries:
            tasks.start_soon(delivery.run)
        yield
        for delivery in deliveries:
            delivery.close()
        tasks.cancel_scope.deadline = anyio.current_time() + _LAST_ROUND_S
    with suppress(LedgerError):
        for kind, jobs in (await jobs_of_unsent(store)).items():
            log.warning(f"{kind}s left in the outbox", count=len(jobs), remedy="The next `run` or `serve` tries again.")


async def jobs_of_unsent(store: Store) -> dict[str, list[str]]:
    """Return, for each kind that has messages in the outbox, the id of every message's job."""
    found = {}
    for queued in e.MessageQueued.__subclasses__():  # A kind may have messages though the settings have no sender.
        if rows := await store.scan(OUTBOX.name, queued.KIND, 0, _MOST_COUNTED):
            found[queued.KIND] = [OUTBOX.decode(row) for row in rows.values()]
    return found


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
