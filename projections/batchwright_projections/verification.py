"""Checking a ledger against itself: its chain, its payloads, its requests, and its stored rows against a replay."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Entry, Head, LedgerError, hash_of
from batchwright_events.export import Damaged, Scope
from batchwright_events.sqlite import open_scratch
from batchwright_events.statuses import FAILED, SKIPPED, SUCCEEDED, Status
from batchwright_events.store import Erasure, RowKey, Store, walk
from batchwright_projections.folds.blocks import BLOCKS
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.pruning import PRUNING, LastPruning
from batchwright_projections.replay import VERSION_ROW, Progress, Replay, has_current_rows, last_pruning
from batchwright_projections.rows import TABLES

_PAGE_ROWS = 200
_MAX_PROBLEMS = 20


class Verification(Struct):
    """The result of checking a ledger. The ledger is intact if `problems` is empty."""

    problems: list[str] = []
    events: int = 0
    jobs: int = 0
    requests: int = 0
    first_position: int = 1
    position: int = 0  # The last intact event is at this position.
    head: str = ""
    earlier_head_at: int | None = None  # The hash given as `earlier_head` was found at this position.
    only_job: str | None = None  # This is set if the export of a single job was checked.


async def verify(
    store: Store, *, earlier_head: bytes | None = None, export: Scope | None = None, progress: Progress | None = None
) -> Verification:
    """Check a ledger, and return the problems found.

    `earlier_head` is a hash from an earlier check, which the log must still contain. Pass `export` if the store was
    loaded from an export, since it then has no stored rows to compare.
    """
    result, pruning = Verification(only_job=export.job if export else None), LastPruning()
    pruning_before = await store.rows(PRUNING.name, "", [0])
    try:
        pruning = await last_pruning(store)
        async with open_scratch() as scratch:
            replay = Replay(store, scratch, pruning.position)
            log = _LogCheck(store, replay, pruning.start, result, earlier_head, export)
            await log.check_new_entries(progress)
            result.problems += [f"The store is damaged: {text}" for text in (await store.damage())[:_MAX_PROBLEMS]]
            # The service may be running, and the log and the rows must be read at the same moment.
            async with store.snapshot():
                await log.check_new_entries(progress)
                result.problems += log.unexplained_gaps()
                await _check_rows(scratch, None if export else store, result)
    except LedgerError as error:
        where = "" if isinstance(error, Damaged) else f"After position {result.position}: "
        result.problems.insert(0, f"{where}{error}")
    if result.problems and await store.rows(PRUNING.name, "", [0]) != pruning_before:
        # The ledger was pruned during the check, which can look like damage, so check again.
        return await verify(store, earlier_head=earlier_head, export=export, progress=progress)
    if earlier_head and result.earlier_head_at is None and not result.problems:
        why = "rewritten, cut short, or pruned past it" if pruning.cut else "rewritten or cut short"
        result.problems.append(f"No event has the hash {earlier_head.hex()}: the log was {why}, or is another one.")
    return result


class _LogCheck:
    """A pass over the log that checks each event's hash and payload, and feeds the event to a replay."""

    def __init__(
        self,
        store: Store,
        replay: Replay,
        start: Head,
        result: Verification,
        earlier_head: bytes | None,
        export: Scope | None,
    ) -> None:
        self._store, self._replay, self._result = store, replay, result
        self._last, self._earlier_head = start, earlier_head
        self._has_payloads = export is None or export.payloads
        # Missing data and payloads are kept here, by job, until a later event explains their erasure.
        self._erased: dict[str | None, int] = {}
        self._without_payload: dict[str | None, spans.Spans] = {}
        result.first_position = start.position + 1
        self._advance_to(start)

    async def check_new_entries(self, progress: Progress | None) -> None:
        """Check the entries that were added since the last call, or all of them on the first call."""
        async for entries in walk(self._store, self._last.position if self._result.events else 0):
            for entry in entries:
                self._check_link(entry)
                has_payload = await self._check_payload(entry)
                self._track_gaps(entry, await self._replay.apply(entry), has_payload)
                self._result.events += 1
                self._advance_to(Head(entry.position, entry.hash))
            await self._replay.save()
            if progress:
                progress(self._last.position)

    def unexplained_gaps(self) -> list[str]:
        """Describe the missing data and payloads that no event has erased."""
        lost = [(position, "data") for position in self._erased.values()]
        lost += [(missing[0][0], "payload") for missing in self._without_payload.values()]
        return [
            f"The {part} of the event at position {at} is gone, and no event erased it."
            for at, part in sorted(lost)[:_MAX_PROBLEMS]
        ]

    def _advance_to(self, head: Head) -> None:
        self._last, self._result.position, self._result.head = head, head.position, head.hash.hex()
        # The hash at the point where the log was cut proves nothing, since its event is gone.
        if head.hash == self._earlier_head and self._result.events:
            self._result.earlier_head_at = head.position

    def _check_link(self, entry: Entry) -> None:
        if self._result.only_job:  # Loading the export has already checked each event's own link.
            return
        if entry.position != self._last.position + 1:
            raise Damaged(f"The event at position {self._last.position + 1} is missing: the next has {entry.position}.")
        if hash_of(self._last.hash, entry) != entry.hash or (entry.data is None) == (entry.data_hash is None):
            raise Damaged(
                f"The event at position {entry.position} does not match its hash: it was changed, added or moved."
            )

    async def _check_payload(self, entry: Entry) -> bool:
        """Raise Damaged if the entry's payload does not match its hash. Return whether the payload is there."""
        payload = await self._store.payload(entry.position) if entry.payload_hash else None
        if payload is not None and sha256(payload).digest() != entry.payload_hash:
            raise Damaged(f"The payload of the event at position {entry.position} does not match its hash.")
        return payload is not None

    def _track_gaps(self, entry: Entry, erasures: list[Erasure], has_payload: bool) -> None:
        """Remember what this entry lacks, and forget the earlier gaps that it explains."""
        for job, first, last in erasures:
            if missing := spans.without(self._without_payload.pop(job, []), [(first, last)]):
                self._without_payload[job] = missing
        if entry.data is None:
            self._erased.setdefault(entry.job, entry.position)
        elif entry.payload_hash and not has_payload and self._has_payloads:
            spans.add(self._without_payload.setdefault(entry.job, []), entry.position)
        if entry.type == e.LedgerPruned.TYPE and isinstance(body := entry.event().body, e.LedgerPruned):
            for id in body.jobs:
                self._erased.pop(id, None)


async def _check_rows(replayed: Store, stored: Store | None, result: Verification) -> None:
    """Compare the replayed rows with the stored ones, if there are any, and check each job's counts."""
    if stored and not await has_current_rows(stored):
        result.problems.append("The stored views are from another version, or half rebuilt. Run `batchwright rebuild`.")
        stored = None
    async with aclosing(_side_by_side(replayed, stored or replayed)) as pairs:
        async for key, expected, found in pairs:
            if expected != found and key != VERSION_ROW:
                result.problems += _differences(key, expected, found)
            if key[0] == JOBS.name and expected:
                job = JOBS.decode(expected)
                result.jobs, result.requests = result.jobs + 1, result.requests + job.records.requests
                result.problems += await _check_counts(replayed, job)
            if len(result.problems) >= _MAX_PROBLEMS:
                return


async def _side_by_side(left: Store, right: Store) -> AsyncGenerator[tuple[RowKey, bytes | None, bytes | None]]:
    """Yield every row key of either store, in order, with the row from each side or None."""
    after: RowKey = ("", "", -1)
    while any(pages := [await side.all_rows(after, _PAGE_ROWS) for side in (left, right)]):
        after = min(max(page) for page in pages if page)
        for key in sorted(key for key in {*pages[0], *pages[1]} if key <= after):
            yield key, pages[0].get(key), pages[1].get(key)


async def _check_counts(store: Store, job: Job) -> list[str]:
    """Count the statuses of a job's requests, and report a problem if they do not match the job's totals.

    The fold has already refused any second outcome for a request.
    """
    found, after = Counter[str](), None
    while job.threads.started and (blocks := await store.scan(BLOCKS.name, job.id, after, _PAGE_ROWS)):
        after = max(blocks)
        letters = b"".join(BLOCKS.decode(data).statuses for data in blocks.values())
        found.update({letter: letters.count(letter.encode()) for letter in (SUCCEEDED, FAILED, SKIPPED)})
    counted = [job.counts.succeeded, job.counts.failed, job.counts.skipped]
    completed_too_soon = job.status is Status.COMPLETED and job.pending
    if [found[SUCCEEDED], found[FAILED], found[SKIPPED]] == counted and job.pending >= 0 and not completed_too_soon:
        return []
    return [
        f"{job.id} counts {counted} of {job.records.requests} requests as succeeded, failed and skipped, "
        f"and has {list(found.values())}."
    ]


def _differences(key: RowKey, expected: bytes | None, found: bytes | None) -> Iterator[str]:
    """Describe each field in which a stored row differs from the replayed one."""
    name, scope, number = key
    place = f"{scope or 'The ledger'}, {name}{f' {number}' if number else ''}"
    try:
        table = TABLES[name]
        rows = [table.decode(data) if data else table.blank() if table.blank else None for data in (expected, found)]
    except (KeyError, ValueError):
        yield f"{place}: the stored row cannot be read."
        return
    for path, replayed, stored in _differing_fields("", *rows):
        yield f"{place}: {path or 'the row'} is stored as {stored!r:.80}, and the log gives {replayed!r:.80}."


def _differing_fields(path: str, left: Any, right: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted path and both values of each innermost field that differs."""
    if isinstance(left, Struct) and type(left) is type(right):
        left, right = msgspec.structs.asdict(left), msgspec.structs.asdict(right)
    if isinstance(left, dict) and isinstance(right, dict):
        for name in left | right:
            yield from _differing_fields(f"{path}.{name}".lstrip("."), left.get(name), right.get(name))
    elif left != right:
        yield path, left, right
