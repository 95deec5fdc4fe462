"""What follows when a dependency answers "try later".

The request is postponed, at no cost to its attempts. The hard part is telling a dependency that is down from a record
that it cannot take, since both get the same answer:

- Three such answers in a row, with no success in between, are an outage and open the job's circuit breaker. The job
  waits, and sends one probe at a time.
- A request that gets the answer again, though others have succeeded meanwhile, gets a strike. From then on its answers
  are not held against the dependency, and it runs in ever smaller chunks. It fails once it has had many more such
  answers than any request of the job has survived, which rules out bad luck under a tight quota.
- At the end of a job no other requests are left to succeed. If only a few remain, they are judged on the evidence so
  far. If many remain, that is an outage.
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

_MARGIN = 4  # "Many more" means this many times as many, and "a few" this many times fewer.
_FIRST_BACKOFF_S = 0.5
_MAX_REQUEST_BACKOFF_S = 5
_MAX_PROBE_BACKOFF_S = 30
_MAX_DELAY_S = 86_400


def postpone_requests(state: State, job: Job, ended: e.RequestsEnded, reason: TryLater, now: datetime) -> list[Draft]:
    """Postpone the requests that were told to try later, or fail a single one that is itself to blame.

    That decision is written into `ended`. The events that are returned slow down or pause the job as a whole.
    """
    outcomes = ended.outcomes
    numbers = [
        number for number, letter in outcomes.letters().items() if letter == PENDING and number not in ended.blocked
    ]
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(spans.pack(numbers)))
    requests = {number: blocks[block_of(number)].states.get(number) or RequestState() for number in numbers}
    ended.answered = job.counts.succeeded + outcomes.statuses.count(SUCCEEDED)
    strikes = {number: request.strikes_after_try_later(ended.answered) for number, request in requests.items()}
    suspect = numbers[0] if len(numbers) == 1 and not (reason.is_blameless or ended.blocked) else None
    if suspect and _is_to_blame(state, job, requests[suspect], strikes[suspect]):
        times = requests[suspect].try_laters + 1
        message = f"It was told to try later {times} times, though other requests succeeded. {reason.detail}"
        _fail(ended, [suspect], message)
        return []
    limit = job.options.max_try_later
    if at_limit := [number for number, request in requests.items() if limit and request.try_laters + 1 >= limit]:
        _fail(ended, at_limit, f"It was told to try later as often as max_try_later allows, {limit}. {reason.detail}")
        for number in at_limit:
            del requests[number], strikes[number]
        if not requests:
            return []
    ended.rebuffed = {
        number: now + _delay(reason, request.try_laters, _MAX_REQUEST_BACKOFF_S) for number, request in requests.items()
    }
    is_blameless = reason.is_blameless or (_has_tried_every_request(state, job) and not _few_are_left(job))
    against_dependency = sum(is_blameless or not count for count in strikes.values())
    had_success = SUCCEEDED in outcomes.statuses
    if had_success or job.spec.kind is not Kind.REQUEST_JOB:
        against_dependency = min(against_dependency, 1)
    return slow_down(state, job, reason, against_dependency, now, had_success=had_success)


def _fail(ended: e.RequestsEnded, numbers: list[int], message: str) -> None:
    outcomes = ended.outcomes
    outcomes.statuses = "".join((outcomes.letters() | dict.fromkeys(numbers, FAILED)).values())
    outcomes.failures = [*outcomes.failures, Failure("Rebuffed", "Rebuffed", message, numbers=spans.pack(numbers))]
    for number in numbers:
        outcomes.messages.pop(number, None)


def slow_down(
    state: State, job: Job, reason: TryLater, count: int, now: datetime, *, had_success: bool = False
) -> list[Draft]:
    """Count "try later" answers in the job's circuit breaker, and make the job wait or pause if they call for it.

    `count` is how many of the answers are held against the dependency and not against a request. `had_success` says
    that the same attempt also had a request succeed, which starts the count afresh.
    """
    breaker = None if had_success else job.backoff.breaker
    streak = breaker if breaker and breaker.dependency == reason.dependency else None
    total = count if streak is None else streak.count + min(count, 1 if job.is_probing else BREAKER_THRESHOLD)
    is_outage = bool(count) and (total >= BREAKER_THRESHOLD or reason.is_blameless)
    since = breaker.since if breaker else now
    if count and not job.stop.requested and (now - since).total_seconds() >= state.policy.outage_pause_s:
        detail = f"{reason.detail} That has gone on since {since:%Y-%m-%d %H:%M:%S} UTC. Resume it once that is over."
        return [Draft(job.id, e.StopRequested(Status.PAUSED, "Outage", detail))]
    if is_outage and streak is None:
        total = BREAKER_THRESHOLD
    until = now + _delay(reason, max(total - BREAKER_THRESHOLD, 0), _MAX_PROBE_BACKOFF_S)
    if job.backoff.wait and job.backoff.wait.until:
        until = max(until, job.backoff.wait.until)
    detail = f"Waiting for {reason.dependency}. {reason.detail}"
    if is_outage and not reason.is_blameless and 0 < job.pending <= job.chunk_size:
        detail += " If the requests that are left are the cause, set the option max_try_later to fail them and end."
    wait = Wait("dependency", detail, until)
    slowed = e.JobSlowed(wait if is_outage or reason.is_for_all else None, reason.dependency if count else None, total)
    return [Draft(job.id, slowed)] if slowed.wait or count else []


def chunk_size_for(job: Job, request: RequestState) -> int:
    """Return the largest chunk that may hold the request. Repeated "try later" answers shrink it, to single one out."""
    if request.try_laters < 2:
        return job.chunk_size
    return 1 if job.spec.kind is Kind.REQUEST_JOB else max(1, job.chunk_size >> (request.try_laters - 1))


def _is_to_blame(state: State, job: Job, request: RequestState, strikes: int) -> bool:
    """Decide whether a request has been told to try later so often that it must be the cause, and should fail."""
    most_survived = state.rows.get(JOB_ERRORS, job.id).most_try_laters_survived
    if request.try_laters + 1 < max(MAX_TRY_LATERS, _MARGIN * most_survived):
        return False
    if _has_tried_every_request(state, job):
        return _few_are_left(job) and (strikes > 0 or job.pending == 1 or not job.is_probing)
    return strikes >= MAX_STRIKES


def _has_tried_every_request(state: State, job: Job) -> bool:
    threads = state.rows.many(THREADS, job.id, job.threads.open).values()
    return job.threads.assigned == job.records.requests and all(
        thread.cursor > thread.last and not thread.pieces for thread in threads
    )


def _few_are_left(job: Job) -> bool:
    """Return whether the Pending requests are few beside those that have succeeded."""
    return job.counts.succeeded > 0 and job.pending <= max(1, job.counts.succeeded // _MARGIN)


def _delay(reason: TryLater, earlier_tries: int, max_backoff_s: float) -> timedelta:
    """Return the delay that the dependency asked for, or an exponential back-off if it named none."""
    backoff_s = min(_FIRST_BACKOFF_S * 2 ** min(earlier_tries, 10), max_backoff_s)
    asked_s = backoff_s if reason.after_s is None else reason.after_s
    # The lower bound keeps a requested delay of 0 from becoming a busy loop.
    return timedelta(seconds=min(max(asked_s, backoff_s / 10), _MAX_DELAY_S))
