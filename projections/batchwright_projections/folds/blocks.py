"""Requests, kept in blocks: a letter for each, states for the exceptions, and where their events and records are."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct, field

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event, LedgerError
from batchwright_events.spans import Spans
from batchwright_events.statuses import FAILED, PENDING, RUNNING, SKIPPED
from batchwright_events.types import Failure
from batchwright_projections.folds.threads import THREADS
from batchwright_projections.rows import Rows, Table

BLOCK_SIZE = 1_000
MAX_ERROR_GROUPS = 200
OTHER_CAUSES = "other"


class RequestState(Struct, array_like=True, gc=False):
    """What must be known about a request that has failed or is waiting. It goes when the request is done."""

    thread: int = 0
    attempts: int = 0
    tries: int = 0  # attempts since it was last reopened, which max_attempts limits
    group: int | None = None  # its error group, while it is Failed
    waiting: bool = False  # in its thread's backlog
    due: datetime | None = None
    corrected_at: int | None = None
    try_laters: int = 0  # This counts how often a dependency has told the request to try later.
    strikes: int = 0
    succeeded_by_then: int = 0  # This many of the job's requests had succeeded at its last "try later".

    def strikes_after_try_later(self, succeeded: int) -> int:
        """Return its strikes once it has again been told to try later, when `succeeded` requests have succeeded.

        It gets a strike if others have succeeded since the last time, since that points at the request itself.
        """
        return self.strikes + (self.try_laters > 0 and succeeded > self.succeeded_by_then)


class Block(Struct, omit_defaults=True):
    statuses: bytearray = field(default_factory=bytearray)  # empty while every request is Pending
    pages: list[tuple[int, int]] = []  # each page's first request, and the position of its payload
    positions: list[int] = []  # of the events that changed a request here
    states: dict[int, RequestState] = {}
    repeated: Spans = []

    def letters(self) -> str:
        return self.statuses.decode() or PENDING * BLOCK_SIZE


class ErrorGroup(Struct):
    cause: str
    type: str
    count: int = 0
    example_at: int = 0  # the position of an event with such a failure
    example_cause: str = ""


class JobErrors(Struct):
    """A job's error groups, and which of its blocks hold requests that people look for."""

    groups: list[ErrorGroup] = []
    failed: Spans = []
    skipped: Spans = []
    repeated: Spans = []
    most_try_laters_survived: int = 0  # the most that a request has had, and yet been answered


BLOCKS = Table("blocks", Block, blank=Block, ahead=16)
JOB_ERRORS = Table("exceptions", JobErrors, blank=JobErrors)


def block_of(number: int) -> int:
    return (number - 1) // BLOCK_SIZE


def blocks_of(numbers: Spans) -> list[int]:
    return list(dict.fromkeys(index for index, _, _ in _by_block(numbers)))


def fold_requests(rows: Rows, event: Event) -> None:
    if event.job is None:
        return
    match event.body:
        case e.RecordsStored() as stored:
            _Edit(rows, event, [(stored.first, stored.first + stored.count - 1)]).store(stored)
        case e.AttemptStarted(thread=int(thread), numbers=numbers) if numbers:
            _Edit(rows, event, numbers, [thread]).start(numbers)
        case e.RequestsEnded(thread=int(thread)) as ended:
            _Edit(rows, event, [*ended.outcomes.numbers, *ended.returned], [thread]).end(ended, thread)
        case e.RequestsDeferred(thread=thread, numbers=numbers):
            _Edit(rows, event, numbers, [thread]).defer(numbers, thread)
        case e.RequestsReopened(numbers=by_thread) if by_thread:
            numbers = [span for part in by_thread.values() for span in part]
            _Edit(rows, event, numbers, list(by_thread)).reopen(numbers)
        case e.InputCorrected(number=number):
            _Edit(rows, event, [(number, number)]).correct(number)


class _Edit:
    """One event's changes to the blocks that it touches."""

    def __init__(self, rows: Rows, event: Event, numbers: Spans, threads: list[int] | None = None) -> None:
        self.rows, self.position, self.job = rows, event.position, event.job or ""
        self.blocks = rows.many(BLOCKS, self.job, blocks_of(numbers))
        self.threads = rows.many(THREADS, self.job, threads or [])
        rows.get(JOB_ERRORS, self.job)
        for index in self.blocks:
            rows.edit(BLOCKS, self.job, index)

    def store(self, stored: e.RecordsStored) -> None:
        for index, block in self.blocks.items():  # what a discarded page left from `first` on is dropped
            earlier = block.pages if stored.first > index * BLOCK_SIZE + 1 else []
            block.pages = [*(page for page in earlier if page[0] < stored.first), (stored.first, self.position)]
            block.states = {number: request for number, request in block.states.items() if number < stored.first}
        for number, due in stored.due.items():
            self._state_of(number).due = due

    def start(self, numbers: Spans) -> None:
        self._move(numbers, PENDING, RUNNING * spans.size(numbers))
        for _, request in self._states_in(numbers):
            request.waiting, request.due = False, None
        self._conclude()

    def end(self, ended: e.RequestsEnded, thread: int) -> None:
        outcomes = ended.outcomes
        self._move(ended.returned, RUNNING, PENDING * spans.size(ended.returned))
        self._move(outcomes.numbers, RUNNING, outcomes.statuses)
        for failure in outcomes.failures:
            self._fail(failure, ended.retry_at, thread)
        for number, due in ended.rebuffed.items():
            request = self._state_of(number)
            request.strikes = request.strikes_after_try_later(ended.answered)
            request.try_laters, request.succeeded_by_then = request.try_laters + 1, ended.answered
            request.thread, request.waiting, request.due = thread, True, due
        for number, request in list(self._states_in(outcomes.numbers)):
            if request.group is None and not request.waiting:
                if request.try_laters > self.rows.get(JOB_ERRORS, self.job).most_try_laters_survived:
                    self.rows.edit(JOB_ERRORS, self.job).most_try_laters_survived = request.try_laters
                del self.blocks[block_of(number)].states[number]
        for number in spans.unpack(outcomes.repeated):
            spans.add(self.blocks[block_of(number)].repeated, number)
        self._conclude()
        if outcomes.failures or outcomes.repeated or SKIPPED in outcomes.statuses:
            self._mark()

    def defer(self, numbers: Spans, thread: int) -> None:
        for number in spans.unpack(numbers):
            request = self._state_of(number)
            request.thread, request.waiting = thread, True
        self._update_backlogs()

    def reopen(self, numbers: Spans) -> None:
        groups = self.rows.edit(JOB_ERRORS, self.job).groups
        for span in numbers:
            self._move([span], FAILED, PENDING * spans.size([span]))
        for _, request in self._states_in(numbers):
            groups[request.group or 0].count -= 1
            request.group, request.tries, request.waiting = None, 0, True
        self._conclude()
        self._mark()

    def correct(self, number: int) -> None:
        self._state_of(number).corrected_at = self.position
        self._conclude()

    def _fail(self, failure: Failure, retry_at: dict[int, datetime], thread: int) -> None:
        groups = self.rows.edit(JOB_ERRORS, self.job).groups
        index = _group_of(failure, groups)
        group = groups[index]
        for number in spans.unpack(failure.numbers):
            request = self._state_of(number)
            request.thread, request.attempts, request.tries = thread, request.attempts + 1, request.tries + 1
            request.try_laters = request.strikes = 0
            if number in retry_at:
                self._move([(number, number)], FAILED, PENDING)
                request.waiting, request.due = True, retry_at[number]
                continue
            if not group.count:
                group.example_at, group.example_cause = self.position, failure.cause
            request.group = index
            group.count += 1

    def _move(self, numbers: Spans, expected: str, letters: str) -> None:
        """Every change of a request's status passes here, so none can get two outcomes or skip a step."""
        taken = 0
        for index, first, last in _by_block(numbers):
            block, size = self.blocks[index], last - first + 1
            block.statuses = block.statuses or bytearray(PENDING * BLOCK_SIZE, "ascii")
            place = slice((first - 1) % BLOCK_SIZE, (last - 1) % BLOCK_SIZE + 1)
            replacement = letters[taken : taken + size].encode()
            if block.statuses[place] != expected.encode() * size or len(replacement) != size:
                raise LedgerError(f"Event {self.position} does not fit requests {first} to {last} of {self.job}.")
            block.statuses[place] = replacement
            taken += size

    def _state_of(self, number: int) -> RequestState:
        return self.blocks[block_of(number)].states.setdefault(number, RequestState())

    def _states_in(self, numbers: Spans) -> Iterator[tuple[int, RequestState]]:
        for index, first, last in _by_block(numbers):
            if states := self.blocks[index].states:
                yield from ((number, states[number]) for number in range(first, last + 1) if number in states)

    def _conclude(self) -> None:
        for block in self.blocks.values():
            block.positions.append(self.position)
        self._update_backlogs()

    def _update_backlogs(self) -> None:
        for thread in self.threads.values():
            backlog = self.rows.edit(THREADS, self.job, thread.id).backlog
            for index, block in self.blocks.items():
                dues = [
                    request.due for request in block.states.values() if request.waiting and request.thread == thread.id
                ]
                if not dues:
                    backlog.pop(index, None)
                else:
                    backlog[index] = None if None in dues else min(due for due in dues if due)

    def _mark(self) -> None:
        exceptions = self.rows.edit(JOB_ERRORS, self.job)
        for index, block in self.blocks.items():
            (spans.add if FAILED.encode() in block.statuses else spans.discard)(exceptions.failed, index)
            if SKIPPED.encode() in block.statuses:
                spans.add(exceptions.skipped, index)
            if block.repeated:
                spans.add(exceptions.repeated, index)


def _group_of(failure: Failure, groups: list[ErrorGroup]) -> int:
    causes = [group.cause for group in groups]
    known = failure.cause in causes or len(groups) < MAX_ERROR_GROUPS
    cause, error_type = (failure.cause, failure.type) if known else (OTHER_CAUSES, "Other")
    if cause not in causes:
        groups.append(ErrorGroup(cause, error_type))
        return len(causes)
    return causes.index(cause)


def _by_block(numbers: Spans) -> Iterator[tuple[int, int, int]]:
    for first, last in numbers:
        for index in range(block_of(first), block_of(last) + 1):
            yield index, max(first, index * BLOCK_SIZE + 1), min(last, (index + 1) * BLOCK_SIZE)
