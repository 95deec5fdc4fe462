"""What follows when other transactions keep an attempt from its rows. No request is charged for that.

A blocked chunk is halved until the request that is in the way stands alone. That one is postponed, and the others go
on. If attempt after attempt is blocked, halving is no use: whole chunks are postponed, and the job slows down.
"""

from datetime import datetime, timedelta

from batchwright.engine.state import State
from batchwright.protocol.report import Blocked
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.options import DEFAULT_LOCK_TIMEOUT_S
from batchwright_events.statuses import Phase
from batchwright_events.types import Wait
from batchwright_projections.folds.blocks import BLOCKS, RequestState, block_of, blocks_of
from batchwright_projections.folds.job_row import Attempt, Job

_HALVINGS_IN_A_ROW = 14  # This is enough to single out a request among 2,000.
_BLOCKED_BEFORE_SLOWING = 24
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.25, 30
_SHORT_LOCK_TIMEOUT_S = 0.05


def should_halve(job: Job, blocked: Blocked, suspects: spans.Spans) -> bool:
    is_worth_it = blocked.by == "conflict" or job.contention.in_a_row < _HALVINGS_IN_A_ROW
    return spans.size(suspects) > 1 and is_worth_it


def times_to_try_again(state: State, job: Job, numbers: spans.Spans, now: datetime) -> dict[int, datetime]:
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(numbers))
    requests = {number: blocks[block_of(number)].states.get(number, RequestState()) for number in spans.unpack(numbers)}
    return {number: now + _delay(request.blocked_since, now) for number, request in requests.items()}


def slow_down_for_locks(job: Job, ended: e.AttemptEnded, blocked: Blocked, now: datetime) -> list[Draft]:
    """Return the event that makes the whole job wait, if no other request is likely to get further."""
    contention = job.contention
    delay = _delay(contention.since if contention.in_a_row else None, now)
    if isinstance(ended, e.RequestsEnded) and (ended.halve or ended.blocked):
        if (excess := contention.in_a_row - _BLOCKED_BEFORE_SLOWING) < 0:
            return []
        # The wait grows slowly, since free rows may follow a long stretch of locked ones.
        delay = min(delay, timedelta(seconds=0.02 * 1.1 ** min(excess, 100)))
    return [Draft(job.id, e.JobSlowed(Wait.for_locks(blocked.by, now + delay)))]


def lock_timeout_for(job: Job, attempt: Attempt) -> float:
    """Return how long an attempt waits for a lock. Soon after meeting a locked row, it prefers other work."""
    timeout_s, until = job.options.lock_timeout_s or DEFAULT_LOCK_TIMEOUT_S, job.contention.impatient_until
    if job.calls_out:  # Every further try would repeat its calls.
        return timeout_s
    has_other_work = attempt.phase is Phase.CHUNK and job.pending > max(job.contention.postponed, 1)
    return min(timeout_s, _SHORT_LOCK_TIMEOUT_S) if until and attempt.at < until and has_other_work else timeout_s


def largest_chunk_with(job: Job, request: RequestState) -> int:
    """Return the largest chunk that may hold a postponed request. While all are blocked, it shrinks with each try."""
    return max(1, job.chunk_size >> request.times_blocked) if job.contention.in_a_row else job.chunk_size


def _delay(since: datetime | None, now: datetime) -> timedelta:
    """Return a quarter of the time for which the work has been blocked, so that a long wait makes few events."""
    blocked_s = (now - since).total_seconds() if since else 0
    return timedelta(seconds=min(max(blocked_s / 4, _SHORTEST_WAIT_S), _LONGEST_WAIT_S))
