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

from batchwright_events import bodies as e
from batchwright_events.event import Entry, LedgerError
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
