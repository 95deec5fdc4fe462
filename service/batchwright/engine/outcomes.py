"""What a report means for each request of a chunk: an outcome, another attempt later, or back to Pending."""

from datetime import datetime, timedelta
from itertools import pairwise

from msgspec import structs

from batchwright.engine.contention import should_halve, times_to_try_again
from batchwright.engine.state import State
from batchwright.protocol.report import Blocked, Failed, GoesOn, Report
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.statuses import FAILED, PENDING, SUCCEEDED
from batchwright_events.types import Failure, Outcomes
from batchwright_projections.folds.blocks import BLOCKS, block_of, blocks_of
from batchwright_projections.folds.job_row import Job

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 1, 300


def end_requests(state: State, job: Job, id: str, report: Report, now: datetime) -> e.RequestsEnded:
    """Build the event that ends an attempt at a chunk or, if it goes on, some of its requests.

    Requests without an outcome go back to Pending. If the attempt failed, those that it had reached either fail with it
    or run again in halves, to find the one that is to blame.
    """
    attempt, outcomes = job.attempts[id], _merge([part.outcomes for part in report.parts])
    halve, end = False, report.end
    returned = end.returned if isinstance(end, GoesOn) else spans.without(attempt.numbers, outcomes.numbers)
    suspects = spans.up_to(returned, report.reached) if report.reached else returned
    if suspects and isinstance(end, Failed) and end.blame != "job":
        halve = spans.size(suspects) > 1 and (end.blame != "chunk" or job.options.isolate)
        if not halve:
            failure = structs.replace(end.failure, numbers=suspects)
            outcomes = _merge([outcomes, Outcomes(suspects, FAILED * spans.size(suspects), {}, [failure])])
            returned = spans.without(returned, suspects)
    blocked = {}
    if suspects and isinstance(end, Blocked) and end.by != "table":
        # A stateful job's requests must run in order, so none is postponed.
        suspects = [(end.request, end.request)] if end.request and not job.spec.stateful else suspects
        if not (halve := should_halve(job, end, suspects)) and not job.spec.stateful:
            blocked = times_to_try_again(state, job, suspects, now)
            outcomes = _merge([outcomes, Outcomes(suspects, PENDING * len(blocked))])
            returned = spans.without(returned, suspects)
    if report.called_out or report.repeated or report.in_doubt:
        outcomes = _with_repeats(outcomes, returned, report)
    if job.options.avoid_requests:
        outcomes = _without_detail(outcomes)
    retry_at = _retry_times(state, job, outcomes.failures, now) if job.options.max_attempts > 1 else {}
    ended = e.RequestsEnded(
        attempt=id, outcomes=outcomes, retry_at=retry_at, returned=returned, halve=halve, blocked=blocked
    )
    ended.goes_on = isinstance(end, GoesOn)
    if job.options.rest_ratio and 0 < len(outcomes.statuses) - outcomes.statuses.count(PENDING) < job.pending:
        ended.rest_ms = round(report.work_ms * job.options.rest_ratio, 1)
    if size := attempt.chunk_size:  # The attempt was a chunk group, and may have stopped partway.
        [(first, last)] = attempt.numbers
        tried = suspects if halve else outcomes.numbers
        reached = tried[-1][1] if tried else first - 1
        ended.chunks = (reached - first) // size + 1
        next_chunk_first = first + ended.chunks * size
        ended.unreached = next_chunk_first if next_chunk_first <= last else None
    return ended


def _with_repeats(outcomes: Outcomes, returned: spans.Spans, report: Report) -> Outcomes:
    """List the requests that will send their calls again, and note the failed ones that would if they ran again."""
    postponed = spans.pack([number for number, letter in outcomes.letters().items() if letter == PENDING])
    pending, failed = spans.union([returned, postponed]), spans.union(each.numbers for each in outcomes.failures)
    repeated = spans.union([outcomes.repeated, report.repeated, spans.intersection(pending, report.called_out)])
    in_doubt = spans.intersection(spans.union([pending, failed]), report.in_doubt)
    undecided = [spans.intersection(failed, report.called_out), in_doubt]
    return structs.replace(outcomes, repeated=repeated, called_out=spans.union(undecided))


def _retry_times(state: State, job: Job, failures: list[Failure], now: datetime) -> dict[int, datetime]:
    """Return when to try each failed request again, for those that have attempts left."""
    # An input that cannot be converted will not convert later either.
    failed = [span for failure in failures if failure.type != "InvalidInput" for span in failure.numbers]
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(failed))
    retry_at = {}
    for number in spans.unpack(failed):
        request = blocks[block_of(number)].states.get(number)
        tries = request.tries if request else 0
        if tries + 1 < job.options.max_attempts:
            retry_at[number] = now + timedelta(seconds=min(_FIRST_BACKOFF_S * 2**tries, _MAX_BACKOFF_S))
    return retry_at


def _merge(parts: list[Outcomes]) -> Outcomes:
    """Combine the outcomes of an attempt's transactions, in request order and with one failure for each cause."""
    parts = [part for part in parts if part.statuses]
    if len(parts) < 2:
        return parts[0] if parts else Outcomes()
    is_in_order = all(a.numbers[-1][1] < b.numbers[0][0] for a, b in pairwise(parts))
    merged = _concatenate(parts) if is_in_order else _interleave(parts)
    merged.repeated = spans.union(part.repeated for part in parts)
    by_cause: dict[str, list[Failure]] = {}
    for failure in sorted((each for part in parts for each in part.failures), key=lambda each: each.numbers[0]):
        by_cause.setdefault(failure.cause, []).append(failure)
    # A failure takes the message of its first request, because that request is shown as its example.
    for first, *others in by_cause.values():
        for other in (each for each in others if each.message != first.message):
            merged.messages |= dict.fromkeys(spans.unpack(other.numbers), other.message)
        numbers = spans.union(each.numbers for each in (first, *others))
        traceback = next(filter(None, (each.traceback for each in (first, *others))), "")
        merged.failures.append(structs.replace(first, numbers=numbers, traceback=traceback))
    for part in parts:
        merged.messages |= part.messages
    return merged


def _interleave(parts: list[Outcomes]) -> Outcomes:
    """Combine the statuses and times of outcomes that are in any order."""
    columns: dict[int, tuple[str, int, int]] = {}
    for part in parts:
        untimed = [0] * len(part.statuses)
        rows = zip(part.statuses, part.starts_ms or untimed, part.ends_ms or untimed, strict=True)
        columns.update(zip(spans.unpack(part.numbers), rows, strict=True))
    numbers = sorted(columns)
    statuses, starts_ms, ends_ms = zip(*map(columns.__getitem__, numbers), strict=True)
    merged = Outcomes(spans.pack(numbers), "".join(statuses))
    if began := next((part.began for part in parts if part.began), None):
        merged.began, merged.starts_ms, merged.ends_ms = began, list(starts_ms), list(ends_ms)
    return merged


def _concatenate(parts: list[Outcomes]) -> Outcomes:
    """Combine the statuses and times of outcomes that are already in order, without looping over the requests."""
    joined = Outcomes(spans.union(part.numbers for part in parts), "".join(part.statuses for part in parts))
    joined.began = next((part.began for part in parts if part.began), None)
    for part in parts if joined.began else ():
        joined.starts_ms += part.starts_ms or [0] * len(part.statuses)
        joined.ends_ms += part.ends_ms or [0] * len(part.statuses)
    return joined


def _without_detail(outcomes: Outcomes) -> Outcomes:
    """Drop the timings, and the messages of requests that succeeded, as the option avoid_requests asks."""
    letters = outcomes.letters() if outcomes.messages else {}
    messages = {number: message for number, message in outcomes.messages.items() if letters[number] != SUCCEEDED}
    return structs.replace(outcomes, messages=messages, began=None, starts_ms=[], ends_ms=[])
