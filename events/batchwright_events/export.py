"""The ledger as JSON Lines. Each line holds one event, and everything needed to check its hash."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import IO

import msgspec
from msgspec import Raw, Struct

from batchwright_events.event import GENESIS, Entry, Head, LedgerError, hash_of
from batchwright_events.store import FORMAT, Commit, Store, walk

CHECKPOINT = "ledger.pruned"  # A replay needs this event's payload, so every export includes it.

_COMMIT_BYTES = 4 * 2**20


class Damaged(LedgerError):
    """The log is not as it was written."""


class Scope(Struct, forbid_unknown_fields=True):
    """What an export holds. Only the last line carries it, so a truncated export can be recognised."""

    format: int
    job: str | None
    payloads: bool


class Line(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One line of an export."""

    position: int
    job: str | None
    type: str
    at: str
    actor: str
    data: Raw
    payload_hash: str | None
    hash: str
    data_hash: str | None
    # The next two fields are set only if the ledger's previous event is not on the previous line.
    previous_hash: str | None = None  # This is the hash of the ledger's previous event.
    follows: int | None = None  # The event on the previous line has this position.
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
    """Write the events in `scope` to `target`, and return how many were written.

    `start` is the point where pruning cut the log, or GENESIS if the log was never cut.
    """
    last: Line | None = None
    count = 0
    async for entry, previous_hash in _entries_with_previous_hash(store, scope.job, start):
        line = Line(**entry.document())
        line.data = Raw(entry.data or b"null")
        follows = last.position if last else 0
        if entry.position != follows + 1:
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


async def _entries_with_previous_hash(store: Store, job: str | None, start: Head) -> AsyncIterator[tuple[Entry, bytes]]:
    """Yield each entry after `start`, with the hash of the event before it in the ledger.

    The final entries are read in one snapshot, so that every missing payload comes with the event that erased it.
    """
    last = start

    async def read_new_entries() -> AsyncIterator[tuple[Entry, bytes]]:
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

    async for pair in read_new_entries():
        yield pair
    async with store.snapshot():
        async for pair in read_new_entries():
            yield pair


async def load(lines: Iterable[bytes], store: Store) -> Scope:
    """Fill an empty store from an export, and return its scope. Raise Damaged, naming the line, if a check fails."""
    commit, size, scope = Commit(), 0, None
    for line in _checked_lines(lines):
        commit.entries.append(line.entry())
        if line.payload is not None:
            commit.payloads.append((line.position, line.payload))
        scope, size = line.export, size + 200 + len(line.data) + len(line.payload or b"")
        if size > _COMMIT_BYTES or scope:
            await store.commit(commit)
            commit, size = Commit(), 0
    assert scope is not None
    return scope


def _checked_lines(lines: Iterable[bytes]) -> Iterator[Line]:
    """Decode the lines of an export, checking their order, their hashes, and that the last line is there."""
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
        if len(jobs) < 2:  # Two are enough to show that this is not the export of one job.
            jobs.add(line.job)
        yield line
    if scope is None:
        raise Damaged(f"The export is cut short after line {number}, position {last.position}.")
    if not 1 <= scope.format <= FORMAT or (scope.job and jobs != {scope.job}):
        raise Damaged(
            f"Line {number} calls this an export of {scope.job or 'a ledger'} "
            f"in format {scope.format}, which this version cannot confirm."
        )
