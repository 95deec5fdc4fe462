"""An event, its stored form, and the hash chain that links it to all earlier events."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from batchwright_events.bodies import BODY_TYPES, Body

SYSTEM = "system"  # The service records its own actions under this actor.


class LedgerError(Exception):
    """The ledger cannot be opened, read or written, or it contradicts itself."""


class LedgerInUse(LedgerError):
    """Another process is writing the ledger."""


class LedgerUnreachable(LedgerError):
    """The connection to the ledger is lost, and with it the right to write."""


class Draft(Struct, frozen=True):
    """An event that has been decided on, and has no place in the ledger yet."""

    job: str | None
    body: Body
    payload: bytes | None = None


class Event(Struct, frozen=True):
    """A decoded event, with its position in the ledger."""

    position: int
    job: str | None
    at: datetime
    actor: str
    body: Body
    has_payload: bool = False


class Head(NamedTuple):
    """The position and hash of the last event in a log."""

    position: int
    hash: bytes


GENESIS = Head(0, bytes(32))


class Entry(NamedTuple):
    """An event as it is stored and hashed."""

    position: int
    job: str | None
    type: str
    at: str
    actor: str
    data: bytes | None  # The data is None once the event's job has been pruned.
    payload_hash: bytes | None
    hash: bytes
    data_hash: bytes | None = None  # Once the data is erased, its hash keeps the chain checkable.

    def event(self) -> Event:
        """Decode the entry. Raise LedgerError if pruning has erased its data."""
        if self.data is None:
            raise LedgerError(f"The event at position {self.position} was erased when {self.job} was pruned.")
        body = msgspec.json.decode(self.data, type=BODY_TYPES[self.type])
        at = datetime.fromisoformat(self.at)
        return Event(self.position, self.job, at, self.actor, body, self.payload_hash is not None)

    def document(self) -> dict[str, Any]:
        """Return the entry in its public JSON form, with `data` byte for byte as it was hashed."""
        hashes = {name: _hex(getattr(self, name)) for name in ("payload_hash", "hash", "data_hash")}
        return self._asdict() | {"data": None if self.data is None else msgspec.Raw(self.data)} | hashes


def _hex(digest: bytes | None) -> str | None:
    return None if digest is None else digest.hex()


def hash_of(previous: bytes, entry: Entry) -> bytes:
    """Return the hash that chains `entry` to the `previous` hash.

    It covers the data and the payload through their own hashes, so either can be erased without breaking the chain.
    """
    header = [entry.position, entry.job, entry.type, entry.at, entry.actor]
    hashes = [_hex(entry.data_hash if entry.data is None else sha256(entry.data).digest()), _hex(entry.payload_hash)]
    return sha256(msgspec.json.encode([previous.hex(), *header, *hashes])).digest()


def seal(head: Head, draft: Draft, at: datetime, actor: str) -> tuple[Event, Entry]:
    """Turn a draft into the event that follows `head`, and return that event with its stored form."""
    position = head.position + 1
    stamp = at.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    payload_hash = None if draft.payload is None else sha256(draft.payload).digest()
    entry = Entry(
        position, draft.job, draft.body.TYPE, stamp, actor, msgspec.json.encode(draft.body), payload_hash, b""
    )
    event = Event(position, draft.job, at, actor, draft.body, draft.payload is not None)
    return event, entry._replace(hash=hash_of(head.hash, entry))
