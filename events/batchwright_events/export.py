"""The ledger as JSON Lines: one event a line, each with what it takes to check its hash."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import IO

import msgspec
from msgspec import Raw, Struct

from batchwright_events.event import GENESIS, Entry, Head, LedgerError, hash_of
from batchwright_events.store import FORMAT, Commit, Store, walk

CHECKPOINT = "ledger.pruned"

_COMMIT_BYTES = 4 * 2**20


class Damaged(LedgerError):
    """The log is not as it was written."""


class Scope(Struct, forbid_unknown_fields=True):
    """What an export holds. Its last line has this, so one that was cut short shows it."""

    format: int
    job: str | None
    payloads: bool


class Line(Struct, omit_defaults=True, forbid_unknown_fields=True):
    position: int
    job: str | None
    type: str
    at: str
    actor: str
    data: Raw
    payload_hash: str | None
    hash: str
    data_hash: str | None
    previous_hash: str | None = None  # where the event before it in the ledger is not the line before it
    follows: int | None = None  # and then, the position on the line before it
    payload: bytes | None = None
    export: Scope | None = None

    def entry(self) -> Entry:
        payload_hash, data_hash = (
            bytes.fromhex(text) if text else None for text in (self.payload_hash, self.data_hash)
        )
        header = self.position, self.job, self.type, self.at, self.actor
        data = None if self.data == Raw(b"null") else bytes(self.data)
        return Entry(*header, data, payload_hash, bytes.fromhex(self.hash), data_hash)


async def export(store: Store, target: IO[bytes], scope: Scope, start: Head, progress: Callable[[int], None]) -> int:
    """Returns how many events it wrote. `start` is where the log was cut, or else its genesis."""
    last: Line | None = None
    count = 0
    async for entry, previous_hash in _chained(store, scope.job, start):
        line = Line(**entry.document())
        line.data = Raw(entry.data or b"null")
        if entry.position != (follows := last.position if last else 0) + 1:
            line.previous_hash, line.follows = previous_hash.hex(), follows
        if entry.payload_hash and (scope.payloads or entry.type == CHECKPOINT):
            line.payload = await store.payload(entry.position)
        if last:
            target.write(msgspec.json.encode(last) + b"\n")
        last, count = line, count + 1
        progress(entry.position)
    if last:
        last.export = scope
        target.write(msgspec.json.encode(last) + b"\n")
    return count


async def _chained(store: Store, job: str | None, start: Head) -> AsyncIterator[tuple[Entry, bytes]]:
    """The last stretch is read at one moment, so that every payload that is gone has the event that erased it."""
    last = start

    async def onwards() -> AsyncIterator[tuple[Entry, bytes]]:
        nonlocal last
        async for entries in walk(store, last.position, job):
            hashes = {last.position: last.hash} | {entry.position: entry.hash for entry in entries}
            others = [entry.position - 1 for entry in entries if entry.position - 1 not in hashes]
            hashes |= {entry.position: entry.hash for entry in await store.entries_at(others)}
            for entry in entries:
                if entry.position - 1 not in hashes:
                    raise Damaged(f"The event at position {entry.position - 1} is missing.")
                yield entry, hashes[entry.position - 1]
            last = Head(entries[-1].position, entries[-1].hash)

    async for pair in onwards():
        yield pair
    async with store.snapshot():
        async for pair in onwards():
            yield pair


async def load(lines: Iterable[bytes], store: Store) -> Scope:
    """Fill an empty store from an export, checking every link. Raises Damaged, naming the line."""
    commit, size, scope = Commit(), 0, None
    for line in _checked(lines):
        commit.entries.append(line.entry())
        if line.payload is not None:
            commit.payloads.append((line.position, line.payload))
        scope, size = line.export, size + 200 + len(line.data) + len(line.payload or b"")
        if size > _COMMIT_BYTES or scope:
            await store.commit(commit)
            commit, size = Commit(), 0
    assert scope is not None
    return scope


def _checked(lines: Iterable[bytes]) -> Iterator[Line]:
    last, number, scope, jobs = GENESIS, 0, None, set[str | None]()
    for number, text in enumerate(lines, 1):
        if scope and not text.strip():
            continue
        where = f"Line {number}, after position {last.position},"
        try:
            line = msgspec.json.decode(text := text.rstrip(b"\r\n"), type=Line)
            entry, previous = line.entry(), bytes.fromhex(line.previous_hash or last.hash.hex())
        except (ValueError, RecursionError) as error:
            raise Damaged(f"{where} is not an event: {error}.") from None
        if scope or (line.position - 1 if line.follows is None else line.follows) != last.position:
            raise Damaged(f"{where} has position {line.position}: an event is missing, added or out of order.")
        hashes = "".join(filter(None, (line.hash, line.payload_hash, line.data_hash, line.previous_hash)))
        is_verbatim = msgspec.json.encode(line) == text and bytes.fromhex(hashes).hex() == hashes
        if not is_verbatim or hash_of(previous, entry) != entry.hash:
            raise Damaged(f"Line {number}, the event at position {line.position}, does not match its hash.")
        last, scope = Head(entry.position, entry.hash), line.export
        jobs = jobs if len(jobs) > 1 else jobs | {line.job}
        yield line
    if scope is None:
        raise Damaged(f"The export is cut short after line {number}, position {last.position}.")
    if not 1 <= scope.format <= FORMAT or (scope.job and jobs != {scope.job}):
        raise Damaged(
            f"Line {number} calls this an export of {scope.job or 'a ledger'} "
            f"in format {scope.format}, which this version cannot confirm."
        )
