"""The state of a job's requests, stored in blocks of `BLOCK_SIZE`.

A block has one status letter for each request, more detail for those that have failed or are waiting, and the positions
of their events and records in the ledger.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct, field

from batchwright_events.spans import Spans
from batchwright_events.statuses import PENDING
from batchwright_projections.rows import Table

BLOCK_SIZE = 1_000


class OnlyFailure(Struct, array_like=True, gc=False):
    """How a request failed at its first try. With it, a list of failures need not read a large event for each."""

    type: str
    message: str
    started_at: datetime
    ended_at: datetime


class RequestState(Struct, array_like=True, gc=False):
    """The details of a request that has failed or is waiting. They are deleted once it succeeds or is skipped."""

    thread: int = 0
    attempts: int = 0
    tries: int = 0  # Counts the attempts since the request was last reopened. `max_attempts` limits this count.
    group: int | None = None  # While the request is Failed, this is its index in `JobErrors.groups`.
    waiting: bool = False  # A waiting request is in its thread's backlog.
    due: datetime | None = None
    corrected_at: int | None = None  # The payload at this position is the request's corrected input.
    try_laters: int = 0  # Counts how often a dependency has told the request to try later.
    strikes: int = 0  # Counts the "try later" answers that came after other requests had succeeded in between.
    succeeded_by_then: int = 0  # This many of the job's requests had succeeded at this request's last "try later".
    times_blocked: int = 0  # Other transactions have been in its way this often, the first time at `blocked_since`.
    blocked_since: datetime | None = None
    has_called_out: bool = False  # It failed after a call, so it is listed as repeated once it runs again.
    remembered: list[int] = []  # The payloads at these positions have its `ctx.once` values and org writes.
    only_failure: OnlyFailure | None = None  # This is kept only while few requests of its block have details.

    def strikes_after_try_later(self, succeeded: int) -> int:
        """Return the request's strikes after one more "try later", given how many requests have `succeeded` by now.

        The request gets a strike if others have succeeded since its last "try later". That suggests that the fault lies
        with the request, and not with the dependency.
        """
        return self.strikes + (self.try_laters > 0 and succeeded > self.succeeded_by_then)


class Block(Struct, omit_defaults=True):
    """The state of `BLOCK_SIZE` consecutive requests of one job."""

    # This stays empty until the first request of the block starts.
    statuses: bytearray = field(default_factory=bytearray)
    pages: list[tuple[int, int]] = []  # Each pair is a page's first request and the position of its payload.
    positions: list[int] = []  # The events at these positions changed a request of the block.
    states: dict[int, RequestState] = {}
    repeated: Spans = []  # The outside effects of these requests may have happened more than once.

    def letters(self) -> str:
        """Return the status letter of every request in the block."""
        return self.statuses.decode() or PENDING * BLOCK_SIZE


class ErrorGroup(Struct):
    """The failed requests of a job that share one cause."""

    cause: str
    type: str
    count: int = 0
    example_at: int = 0  # The event at this position has an example of the failure.
    example_cause: str = ""
    blocks: Spans = []  # These blocks hold its requests.


class JobErrors(Struct):
    """A job's error groups, and the indexes of the blocks that hold failed, skipped or repeated requests."""

    groups: list[ErrorGroup] = []
    failed: Spans = []
    skipped: Spans = []
    repeated: Spans = []
    # No request was told to try later more often than this and then succeeded or was skipped.
    most_try_laters_survived: int = 0


BLOCKS = Table("blocks", Block, blank=Block, prefetch=16)
JOB_ERRORS = Table("exceptions", JobErrors, blank=JobErrors)


def block_of(number: int) -> int:
    """Return the index of the block that holds a request. Requests count from 1, and blocks from 0."""
    return (number - 1) // BLOCK_SIZE


def blocks_of(numbers: Spans) -> list[int]:
    return list(dict.fromkeys(index for index, _, _ in split_by_block(numbers)))


def split_by_block(numbers: Spans) -> Iterator[tuple[int, int, int]]:
    """Cut the spans at block boundaries, and yield each piece as (block index, first request, last request)."""
    for first, last in numbers:
        for index in range(block_of(first), block_of(last) + 1):
            yield index, max(first, index * BLOCK_SIZE + 1), min(last, (index + 1) * BLOCK_SIZE)
