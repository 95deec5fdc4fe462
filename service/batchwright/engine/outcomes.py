"""What a report means for each request of a chunk: an outcome, another attempt later, or back to Pending."""

from datetime import datetime, timedelta

from msgspec import structs

from batchwright.engine.state import State
from batchwright.worker.protocol import Report
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.facts import Failure, Outcomes
from batchwright_events.spans import Spans
from batchwright_events.statuses import FAILED, SUCCEEDED
from batchwright_projections.blocks import BLOCKS, block_of, blocks_of
from batchwright_projections.jobs import Job

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 1, 300


def end_requests(state: State, job: Job, id: str, report: Report, now: datetime) -> e.RequestsEnded:
    outcomes = _merge([part.outcomes for part in report.parts])
    returned, halve = spans.without(job.attempts[id].numbers, outcomes.numbers), False
    if returned and report.failure and not report.fatal:
        halve = spans.size(returned) > 1 and (report.halve or job.options.isolate)
        if not halve:
            failure = structs.replace(report.failure, numbers=returned)
            outcomes, returned = (
                _merge([outcomes, Outcomes(returned, FAILED * spans.size(returned), {}, [failure])]),
                [],
            )
    if report.called_out and returned:  # they will run again, and what they did outside cannot be taken back
        again = [number for number in spans.unpack(returned) if spans.contains(report.called_out, number)]
        outcomes = structs.replace(outcomes, repeated=spans.pack(sorted({*spans.unpack(outcomes.repeated), *again})))
    if job.options.avoid_requests:
        outcomes = _without_detail(outcomes)
    retry_at = _retries(state, job, outcomes.failures, now) if job.options.max_attempts > 1 else {}
    return e.RequestsEnded(attempt=id, outcomes=outcomes, retry_at=retry_at, returned=returned, halve=halve)


def _retries(state: State, job: Job, failures: list[Failure], now: datetime) -> dict[int, datetime]:
    # An input that cannot be converted will not convert later either.
    failed = [span for failure in failures if failure.type != "InvalidInput" for span in failure.numbers]
    blocks = state.rows.many(BLOCKS, job.id, blocks_of(failed))
    retry_at = {}
    for number in spans.unpack(failed):
        note = blocks[block_of(number)].notes.get(number)
        if (tries := note.tries if note else 0) + 1 < job.options.max_attempts:
            retry_at[number] = now + timedelta(seconds=min(_FIRST_BACKOFF_S * 2**tries, _MAX_BACKOFF_S))
    return retry_at


def _merge(parts: list[Outcomes]) -> Outcomes:
    parts = [part for part in parts if part.statuses]
    if len(parts) < 2:
        return parts[0] if parts else Outcomes()
    columns: dict[int, tuple[str, int, int]] = {}
    messages: dict[int, str] = {}
    failures: dict[str, Failure] = {}
    for part in parts:
        untimed = [0] * len(part.statuses)
        rows = zip(part.statuses, part.starts_ms or untimed, part.ends_ms or untimed, strict=True)
        columns.update(zip(spans.unpack(part.numbers), rows, strict=True))
        for failure in part.failures:
            first = failures.get(failure.cause, failure)
            failures[failure.cause] = structs.replace(first, numbers=_union([first.numbers, failure.numbers]))
            if failure.message != first.message or min(failure.numbers) < min(first.numbers):
                messages |= {n: first.message for n in spans.unpack(first.numbers) if n not in messages}
                messages |= dict.fromkeys(spans.unpack(failure.numbers), failure.message)
        messages |= part.messages
    for failure in failures.values():  # a cause's message is that of its first request, which is shown as its example
        failure.message = messages.get(failure.numbers[0][0], failure.message)
    numbers = sorted(columns)
    statuses, starts_ms, ends_ms = zip(*map(columns.__getitem__, numbers), strict=True)
    merged = Outcomes(spans.pack(numbers), "".join(statuses), messages, list(failures.values()))
    merged.repeated = _union([part.repeated for part in parts])
    if began := next((part.began for part in parts if part.began), None):
        merged.began, merged.starts_ms, merged.ends_ms = began, list(starts_ms), list(ends_ms)
    return merged


def _union(sets: list[Spans]) -> Spans:
    return spans.pack(sorted({number for each in sets for number in spans.unpack(each)}))


def _without_detail(outcomes: Outcomes) -> Outcomes:
    letters = dict(zip(spans.unpack(outcomes.numbers), outcomes.statuses, strict=True)) if outcomes.messages else {}
    messages = {number: message for number, message in outcomes.messages.items() if letters[number] != SUCCEEDED}
    return structs.replace(outcomes, messages=messages, began=None, starts_ms=[], ends_ms=[])
