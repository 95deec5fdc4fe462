"""An event, its stored form, and the hash chain that links it to all before it."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from batchwright_events.bodies import BODY_TYPES, Body

SYSTEM = "system"  # the actor of what the service does by itself


class LedgerError(Exception):
    """The ledger cannot be opened, read or written, or it contradicts itself."""


class LedgerInUse(LedgerError):
    """Another process writes it."""


class LedgerUnreachable(LedgerError):
    """The connection to it is lost, and with that the right to write it."""


class Draft(Struct, frozen=True):
    """An event that has been decided on, and has no place in the ledger yet."""

    job: str | None
    body: Body
    payload: bytes | None = None


class Event(Struct, frozen=True):
    position: int
    job: str | None
    at: datetime
    actor: str
    body: Body
    has_payload: bool = False


class Head(NamedTuple):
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
    data: bytes | None  # None once its job was pruned
    payload_hash: bytes | None
    hash: bytes
    data_hash: bytes | None = None  # stands in for data that was erased

    def event(self) -> Event:
        if self.data is None:
            raise LedgerError(f"The event at position {self.position} was erased when {self.job} was pruned.")
        body = msgspec.json.decode(self.data, type=BODY_TYPES[self.type])
        at = datetime.fromisoformat(self.at)
        return Event(self.position, self.job, at, self.actor, body, self.payload_hash is not None)

    def document(self) -> dict[str, Any]:
        """The public form. `data` stays byte for byte as it was hashed."""
        hashes = {name: _hex(getattr(self, name)) for name in ("payload_hash", "hash", "data_hash")}
        return self._asdict() | {"data": None if self.data is None else msgspec.Raw(self.data)} | hashes


def _hex(digest: bytes | None) -> str | None:
    return None if digest is None else digest.hex()


def hash_of(previous: bytes, entry: Entry) -> bytes:
    """The entry's hash. It covers the data and payload through their hashes, so either can be erased."""
    header = [entry.position, entry.job, entry.type, entry.at, entry.actor]
    hashes = [_hex(entry.data_hash if entry.data is None else sha256(entry.data).digest()), _hex(entry.payload_hash)]
    return sha256(msgspec.json.encode([previous.hex(), *header, *hashes])).digest()


def seal(head: Head, draft: Draft, at: datetime, actor: str) -> tuple[Event, Entry]:
    """Make a draft the event that follows `head`."""
    position = head.position + 1
    stamp = at.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    payload_hash = None if draft.payload is None else sha256(draft.payload).digest()
    entry = Entry(
        position, draft.job, draft.body.TYPE, stamp, actor, msgspec.json.encode(draft.body), payload_hash, b""
    )
    event = Event(position, draft.job, at, actor, draft.body, draft.payload is not None)
    return event, entry._replace(hash=hash_of(head.hash, entry))
