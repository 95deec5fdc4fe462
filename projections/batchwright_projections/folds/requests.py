"""The fold that applies events about requests to their blocks, and to the error groups of their job."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event, LedgerError
from batchwright_events.spans import Spans
from batchwright_events.statuses import FAILED, PENDING, RUNNING, SKIPPED
from batchwright_events.types import Failure, Outcomes
from batchwright_projections.folds.blocks import (
    BLOCK_SIZE,
    BLOCKS,
    JOB_ERRORS,
    ErrorGroup,
    OnlyFailure,
    RequestState,
    block_of,
    blocks_of,
    split_by_block,
)
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.threads import THREADS
from batchwright_projections.rows import Rows

_MAX_ERROR_GROUPS = 200
_OTHER_CAUSES = "other"
_FEW_STATES = 20  # A block with this many request states keeps no more `only_failure`, so that its row stays small.


def fold_requests(rows: Rows, event: Event) -> None:
    """Apply an event to the blocks of the requests that it concerns."""
    if event.job is None:
        return
    match event.body:
        case e.RecordsStored() as stored:
            _BlockEdit(rows, event, [(stored.first, stored.first + stored.count - 1)]).store(stored)
        case e.AttemptStarted(thread=int(thread), numbers=numbers) if numbers:
            _BlockEdit(rows, event, numbers, [thread]).start(numbers)
        case e.RequestsEnded(thread=int(thread)) as ended:
            _BlockEdit(rows, event, [*ended.outcomes.numbers, *ended.returned], [thread]).end(ended, thread)
        case e.RequestsDeferred(thread=thread, numbers=numbers):
            _BlockEdit(rows, event, numbers, [thread]).defer(numbers, thread)
        case e.RequestsReopened(numbers=by_thread, forget=forget) if by_thread:
            numbers = [span for part in by_thread.values() for span in part]
            _BlockEdit(rows, event, numbers, list(by_thread)).reopen(numbers, forget=forget)
        case e.InputCorrected(number=number):
            _BlockEdit(rows, event, [(number, number)]).correct(number)
        case e.CallRemembered(number=number):
            _BlockEdit(rows, event, [(number, number)]).remember(number)
        case e.RequestsDetailed(numbers=numbers) | e.ResultsStored(numbers=numbers):
            _BlockEdit(rows, event, numbers).add_details(numbers)


class _BlockEdit:
    """One event's changes to the blocks that it touches."""

    def __init__(self, rows: Rows, event: Event, numbers: Spans, threads: list[int] | None = None) -> None:
        self.rows, self.position, self.at, self.job = rows, event.position, event.at, event.job or ""
        self.blocks = rows.many(BLOCKS, self.job, blocks_of(numbers))
        self.threads = rows.many(THREADS, self.job, threads or [])
        rows.get(JOB_ERRORS, self.job)  # Load the row now, since a fold must read every row before it changes any.
        for index in self.blocks:
            rows.edit(BLOCKS, self.job, index)

    def store(self, stored: e.RecordsStored) -> None:
        for index, block in self.blocks.items():  # Drop whatever a discarded page left behind from request `first` on.
            earlier = block.pages if stored.first > index * BLOCK_SIZE + 1 else []
            block.pages = [*(page for page in earlier if page[0] < stored.first), (stored.first, self.position)]
            block.states = {number: request for number, request in block.states.items() if number < stored.first}
        for number, due in stored.due.items():
            self._state_of(number).due = due

    def start(self, numbers: Spans) -> None:
        self._change_statuses(numbers, PENDING, RUNNING * spans.size(numbers))
        for _, request in self._states_in(numbers):
            request.waiting, request.due = False, None
        self._record_event()

    def end(self, ended: e.RequestsEnded, thread: int) -> None:
        outcomes = ended.outcomes
        self._change_statuses(ended.returned, RUNNING, PENDING * spans.size(ended.returned))
        self._change_statuses(outcomes.numbers, RUNNING, outcomes.statuses)
        self._postpone_blocked(ended, thread)
        first_tries = self._first_tries(outcomes)
        for failure in outcomes.failures:
            self._fail(failure, ended.retry_at, thread)
        self._note_only_failures(outcomes, first_tries)
        for number in spans.unpack(outcomes.called_out):
            self._state_of(number).has_called_out = True
        for number, due in ended.rebuffed.items():
            request = self._state_of(number)
            request.strikes = request.strikes_after_try_later(ended.answered)
            request.try_laters, request.succeeded_by_then = request.try_laters + 1, ended.answered
            request.thread, request.waiting, request.due = thread, True, due
        for number, request in list(self._states_in(outcomes.numbers)):
            if request.group is None and not request.waiting:
                if request.try_laters > self.rows.get(JOB_ERRORS, self.job).most_try_laters_survived:
                    self.rows.edit(JOB_ERRORS, self.job).most_try_laters_survived = request.try_laters
                self._erase_remembered_calls(request)
                del self.blocks[block_of(number)].states[number]
        for number in spans.unpack(outcomes.repeated):
            spans.add(self.blocks[block_of(number)].repeated, number)
        self._record_event()
        if outcomes.failures or outcomes.repeated or SKIPPED in outcomes.statuses:
            self._update_block_lists()

    def defer(self, numbers: Spans, thread: int) -> None:
        for number in spans.unpack(numbers):
            request = self._state_of(number)
            request.thread, request.waiting = thread, True
        self._update_backlogs()

    def reopen(self, numbers: Spans, *, forget: bool) -> None:
        groups = self.rows.edit(JOB_ERRORS, self.job).groups
        for span in numbers:
            self._change_statuses([span], FAILED, PENDING * spans.size([span]))
        for _, request in self._states_in(numbers):
            groups[request.group or 0].count -= 1
            request.group, request.tries, request.waiting, request.only_failure = None, 0, True, None
            if forget:
                self._erase_remembered_calls(request)
        for index, block in self.blocks.items():
            left = {request.group for request in block.states.values()}
            for emptied in (group for place, group in enumerate(groups) if place not in left):
                spans.discard(emptied.blocks, index)
        self._record_event()
        self._update_block_lists()

    def correct(self, number: int) -> None:
        request = self._state_of(number)
        request.corrected_at, request.only_failure = self.position, None
        self._erase_remembered_calls(request)
        self._record_event()

    def remember(self, number: int) -> None:
        self._state_of(number).remembered.append(self.position)

    def add_details(self, numbers: Spans) -> None:
        for _, request in self._states_in(numbers):
            request.only_failure = None
        self._record_event()

    def _first_tries(self, outcomes: Outcomes) -> list[tuple[int, Failure]]:
        """Return the failures of the requests that have no state yet, in blocks where few others have one."""
        found: dict[int, list[tuple[int, Failure]]] = {index: [] for index in self.blocks}
        for failure in outcomes.failures if outcomes.began and outcomes.starts_ms else ():
            for number in spans.unpack(failure.numbers):
                states, listed = self.blocks[block_of(number)].states, found[block_of(number)]
                if number not in states and len(states) + len(listed) < _FEW_STATES:
                    listed.append((number, failure))
        return [pair for listed in found.values() for pair in listed]

    def _note_only_failures(self, outcomes: Outcomes, first_tries: list[tuple[int, Failure]]) -> None:
        place_of = spans.place_of(outcomes.numbers)
        for number, failure in first_tries:
            if outcomes.began and (request := self._state_of(number)).group is not None:
                times = (outcomes.starts_ms[place_of(number)], outcomes.ends_ms[place_of(number)])
                started_at, ended_at = (outcomes.began + timedelta(milliseconds=ms) for ms in times)
                message = outcomes.messages.get(number, failure.message)
                request.only_failure = OnlyFailure(failure.type, message, started_at, ended_at)

    def _erase_remembered_calls(self, request: RequestState) -> None:
        request.has_called_out |= bool(request.remembered)
        while request.remembered:
            position = request.remembered.pop()
            self.rows.erase_payloads(self.job, position, position)

    def _postpone_blocked(self, ended: e.RequestsEnded, thread: int) -> None:
        """Postpone the requests that were blocked, and clear the count of those that no longer are."""
        contention = self.rows.edit(JOBS, self.job).contention
        for number, request in self._states_in(ended.outcomes.numbers) if contention.postponed else ():
            if request.times_blocked and number not in ended.blocked:
                request.times_blocked, request.blocked_since = 0, None
                contention.postponed -= 1
        for number, due in ended.blocked.items():
            request = self._state_of(number)
            contention.postponed += not request.times_blocked
            request.times_blocked, request.blocked_since = request.times_blocked + 1, request.blocked_since or self.at
            request.thread, request.waiting, request.due = thread, True, due

    def _fail(self, failure: Failure, retry_at: dict[int, datetime], thread: int) -> None:
        """Count a failed attempt for each of the failure's requests, and queue it for a retry or add it to a group."""
        groups = self.rows.edit(JOB_ERRORS, self.job).groups
        index = _find_or_add_group(failure, groups)
        group = groups[index]
        for number in spans.unpack(failure.numbers):
            request = self._state_of(number)
            request.thread, request.attempts, request.tries = thread, request.attempts + 1, request.tries + 1
            request.try_laters = request.strikes = 0
            if number in retry_at:
                self._change_statuses([(number, number)], FAILED, PENDING)
                request.waiting, request.due = True, retry_at[number]
                continue
            if not group.count:
                group.example_at, group.example_cause = self.position, failure.cause
            request.group = index
            group.count += 1
            spans.add(group.blocks, block_of(number))

    def _change_statuses(self, numbers: Spans, expected: str, letters: str) -> None:
        """Give the requests their new status `letters`.

        Raise LedgerError unless all had the `expected` status. Every change of status passes through here, so no
        request can get two outcomes or skip a step.
        """
        taken = 0
        for index, first, last in split_by_block(numbers):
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
        for index, first, last in split_by_block(numbers):
            if states := self.blocks[index].states:
                yield from ((number, states[number]) for number in range(first, last + 1) if number in states)

    def _record_event(self) -> None:
        """Add the event's position to each block, and bring the threads' backlogs up to date."""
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

    def _update_block_lists(self) -> None:
        """Update the job's lists of the blocks that hold failed, skipped or repeated requests."""
        errors = self.rows.edit(JOB_ERRORS, self.job)
        for index, block in self.blocks.items():
            if FAILED.encode() in block.statuses:
                spans.add(errors.failed, index)
            else:
                spans.discard(errors.failed, index)
            if SKIPPED.encode() in block.statuses:
                spans.add(errors.skipped, index)
            if block.repeated:
                spans.add(errors.repeated, index)


def _find_or_add_group(failure: Failure, groups: list[ErrorGroup]) -> int:
    """Return the index of the failure's error group. Beyond `_MAX_ERROR_GROUPS`, new causes share one group."""
    causes = [group.cause for group in groups]
    has_own_group = failure.cause in causes or len(groups) < _MAX_ERROR_GROUPS
    cause, error_type = (failure.cause, failure.type) if has_own_group else (_OTHER_CAUSES, "Other")
    if cause not in causes:
        groups.append(ErrorGroup(cause, error_type))
        return len(causes)
    return causes.index(cause)
