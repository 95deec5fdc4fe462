"""What follows when a dependency says to try later.

A rebuffed request is put off, at no cost to its attempts. What is hard is telling a dependency that is down from a
record that it cannot take, since both give the same answer:

- Rebuffs in a row, with nothing else in between, are an outage. The job waits, and sends one probe at a time.
- A request that is rebuffed again, though others have succeeded meanwhile, gets a strike. It is then a suspect: it
  runs in ever smaller chunks, and its rebuffs say nothing about the dependency. Enough of them fail it: many more
  than any request of the job has outlasted, which is what tells it from bad luck under a tight quota.
- At the end of a job no others are left to succeed. A few stragglers are then judged on the evidence there is; many
  are an outage.
"""

from datetime import datetime, timedelta

from batchwright.engine.state import State
from batchwright.protocol.report import TryLater
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.statuses import FAILED, PENDING, SUCCEEDED, Kind, Status
from batchwright_events.types import Failure, Wait
from batchwright_projections.folds.blocks import BLOCKS, JOB_ERRORS, RequestState, block_of, blocks_of
from batchwright_projections.folds.job_row import BREAKER_THRESHOLD, Job
from batchwright_projections.folds.threads import THREADS

MAX_TRY_LATERS, MAX_STRIKES = 10, 5

_MARGIN = 4
_FIRST_WAIT_S, _REQUEST_WAIT_S, _PROBE_WAIT_S, _LONGEST_WAIT_S = 0.5, 5, 30, 86_400


def postpone_requests(state: State, job: Job, ended: e.RequestsEnded, rebuff: TryLater, now: datetime) -> list[Draft]:
    """Fills in what becomes of the event's rebuffed requests, and returns what that means for the job."""
    outcomes = ended.outcomes
    letters = dict(zip(spans.unpack(outcomes.numbers), outcomes.statuses, strict=True))
    numbers = [number for number, letter in letters.items() if letter == PENDING]
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(spans.pack(numbers)))
    notes = {number: blocks[block_of(number)].states.get(number) or RequestState() for number in numbers}
    ended.answered = job.counts.succeeded + outcomes.statuses.count(SUCCEEDED)
    strikes = {n: note.strikes_after_try_later(ended.answered) for n, note in notes.items()}
    alone = numbers[0] if len(numbers) == 1 and not rebuff.is_blameless else None
    if alone and _is_to_blame(state, job, notes[alone], strikes[alone]):
        message = (
            f"It was rebuffed {notes[alone].try_laters + 1} times, though other requests succeeded. {rebuff.detail}"
        )
        outcomes.statuses = outcomes.statuses.replace(PENDING, FAILED)
        outcomes.failures = [*outcomes.failures, Failure("Rebuffed", "Rebuffed", message, numbers=spans.pack(numbers))]
        outcomes.messages.pop(alone, None)
        return []
    ended.rebuffed = {n: now + _wait(rebuff, note.try_laters, _REQUEST_WAIT_S) for n, note in notes.items()}
    is_blameless = rebuff.is_blameless or (_is_at_end(state, job) and not _are_few(job))
    witnesses = sum(is_blameless or not count for count in strikes.values())
    is_fresh = SUCCEEDED in outcomes.statuses
    count = min(witnesses, 1) if is_fresh or job.spec.kind is not Kind.REQUEST_JOB else witnesses
    return slow_down(state, job, rebuff, count, now, is_fresh=is_fresh)


def slow_down(
    state: State, job: Job, rebuff: TryLater, count: int, now: datetime, *, is_fresh: bool = False
) -> list[Draft]:
    """`count` is how many of the rebuffs speak of the dependency."""
    streak = (
        job.backoff.breaker
        if job.backoff.breaker and job.backoff.breaker.dependency == rebuff.dependency and not is_fresh
        else None
    )
    total = count if streak is None else streak.count + min(count, 1 if job.is_probing else BREAKER_THRESHOLD)
    is_outage = bool(count) and (total >= BREAKER_THRESHOLD or rebuff.is_blameless)
    since = job.backoff.breaker.since if job.backoff.breaker and not is_fresh else now
    if count and not job.stop.requested and (now - since).total_seconds() >= state.policy.outage_pause_s:
        detail = f"{rebuff.detail} That has gone on since {since:%Y-%m-%d %H:%M:%S} UTC. Resume it once that is over."
        return [Draft(job.id, e.StopRequested(Status.PAUSED, "Outage", detail))]
    if is_outage and streak is None:
        total = BREAKER_THRESHOLD
    until = now + _wait(rebuff, max(total - BREAKER_THRESHOLD, 0), _PROBE_WAIT_S)
    until = max(until, job.backoff.wait.until or until) if job.backoff.wait else until
    wait = Wait("dependency", f"Waiting for {rebuff.dependency}. {rebuff.detail}", until)
    slowed = e.JobSlowed(wait if is_outage or rebuff.is_for_all else None, rebuff.dependency if count else None, total)
    return [Draft(job.id, slowed)] if slowed.wait or count else []


def chunk_size_for(job: Job, note: RequestState) -> int:
    if note.try_laters < 2:
        return job.options.batch_size
    return 1 if job.spec.kind is Kind.REQUEST_JOB else max(1, job.options.batch_size >> (note.try_laters - 1))


def _is_to_blame(state: State, job: Job, note: RequestState, strikes: int) -> bool:
    if note.try_laters + 1 < max(MAX_TRY_LATERS, _MARGIN * state.rows.get(JOB_ERRORS, job.id).most_try_laters_survived):
        return False
    if _is_at_end(state, job):
        return _are_few(job) and (strikes > 0 or job.pending == 1 or not job.is_probing)
    return strikes >= MAX_STRIKES


def _is_at_end(state: State, job: Job) -> bool:
    """Whether every request has been tried."""
    threads = state.rows.many(THREADS, job.id, job.threads.open).values()
    return job.threads.assigned == job.records.requests and all(
        thread.cursor > thread.last and not thread.pieces for thread in threads
    )


def _are_few(job: Job) -> bool:
    return job.counts.succeeded > 0 and job.pending <= max(1, job.counts.succeeded // _MARGIN)


def _wait(rebuff: TryLater, earlier: int, most_s: float) -> timedelta:
    backoff = min(_FIRST_WAIT_S * 2 ** min(earlier, 10), most_s)
    asked = backoff if rebuff.after_s is None else rebuff.after_s
    return timedelta(seconds=min(max(asked, backoff / 10), _LONGEST_WAIT_S))  # a wait of 0 must not become a spin
