"""A RequestJob's chunk: one request at a time, each undone alone if it raises.

Requests share one transaction, with a savepoint each. Where they make callouts, are paced or run side by side,
each has a transaction and a receipt of its own. Either way the attempt ends early, between requests, after about a
second or at a rebuff.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, sleep
from typing import Any

import msgspec

from batchwright.authoring.context import Request
from batchwright.authoring.errors import Retry, Skip
from batchwright.authoring.jobs import AllowsCallouts
from batchwright.databases.troubles import InDoubt, Trouble
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import JobContext
from batchwright.worker.failures import clean, traced_failure_of
from batchwright.worker.fields import to_state
from batchwright.worker.lanes import Lane
from batchwright.worker.parts import BEFORE_CHUNK, WHOLE, Part, chunks_of
from batchwright.worker.rebuffs import rebuff_of
from batchwright.worker.records import load_records
from batchwright.worker.results import Results
from batchwright_events import values

COMMIT_AFTER_MS = 1_000

_HOOK_TRIES, _HOOK_WAIT_S = 10, 30


def run_requests(attempt: Attempt) -> None:
    options = attempt.order.spec.options
    if issubclass(attempt.cls, AllowsCallouts) or options.concurrency > 1 or options.rate_limit:
        _run_apart(attempt)
    else:
        attempt.transact_chunks(_run_together)


def _run_together(ctx: JobContext) -> Part:
    """Its loop runs for every request of the fastest jobs, so it calls nothing that it can do without."""
    attempt, results, transaction, effects = ctx.attempt, ctx.results, ctx.transaction, ctx.effects.items
    report = attempt.report
    report.halve, report.rebuff = False, None
    records = load_records(ctx, attempt.stored(), results)
    attempt.governor.watch_heap()
    ctx.hook("before_chunk")
    stateful, is_limited = attempt.order.spec.stateful, bool(attempt.workplace.setup.ceilings)
    state = to_state(ctx.instance) if stateful else None
    now_ms, began_s = attempt.elapsed_ms(), attempt.began_s
    marks_ms, enough_ms = [now_ms], now_ms + COMMIT_AFTER_MS  # each request ends as the next starts
    for number in attempt.numbers:
        if number in records:
            kept, transaction.in_request = len(effects), True
            try:
                _process(ctx, number, records[number])
                after = to_state(ctx.instance) if stateful else None
                if transaction.sessions:
                    transaction.end_request(keep=True)
                state = after
            except BaseException as error:
                if transaction.is_spoilt:  # with the others' writes in it, so they must run again without this one
                    report.halve = True
                    raise
                _blame(attempt, results, number, error)
                transaction.end_request(keep=False)
                del effects[kept:]
                if stateful:
                    ctx.lane.remember(ctx.instance)
                    ctx.instance = attempt.new_instance(ctx.lane, state)
            if is_limited:
                attempt.governor.request_done()
        marks_ms.append(ended_ms := int((monotonic() - began_s) * 1000))
        if report.rebuff:
            break
        if ended_ms > now_ms:
            now_ms = ended_ms
            if now_ms >= enough_ms or attempt.workplace.link.stop_requested():
                break
    transaction.in_request = False
    ctx.hook("after_chunk")
    report.halve = True  # from here on, what fails is the commit: a deferred constraint, of one request
    numbers = attempt.numbers[: len(marks_ms) - 1]
    results.drop_after(numbers[-1])
    outcomes = results.outcomes(numbers, attempt.called_out.intersection(numbers))
    outcomes.began, outcomes.starts_ms, outcomes.ends_ms = attempt.began, marks_ms[:-1], marks_ms[1:]
    return Part(outcomes=outcomes)


def _run_apart(attempt: Attempt) -> None:
    count = 1 if attempt.order.is_probe else attempt.order.spec.options.concurrency
    lanes = [attempt.workplace.lane(attempt.order, index) for index in range(count)]
    attempt.begin_chunk(chunks_of(attempt.order.chunk.numbers, attempt.order.chunk.size)[WHOLE])
    waiting = deque(attempt.stored().items())
    attempt.governor.watch_heap()
    _run_hook(attempt, lanes[0], "before_chunk", BEFORE_CHUNK)
    enough_ms = attempt.elapsed_ms() + COMMIT_AFTER_MS

    def take_requests(lane: Lane) -> None:
        try:
            while waiting and attempt.wait_for_permit(1) and not attempt.report.rebuff:
                try:
                    number, stored = waiting.popleft()
                except IndexError:
                    return
                _run_alone(attempt, lane, number, values.encode(stored))
                if attempt.elapsed_ms() >= enough_ms or attempt.workplace.link.stop_requested():
                    return
        except BaseException:
            waiting.clear()
            raise

    if len(lanes) == 1:
        take_requests(lanes[0])
    else:
        with ThreadPoolExecutor(len(lanes)) as threads:
            futures = [threads.submit(take_requests, lane) for lane in lanes[: len(waiting)]]
        # A commit in doubt must be settled, whatever else went wrong.
        if errors := [error for future in futures if (error := future.exception())]:
            raise min(errors, key=lambda error: not isinstance(error, InDoubt))
    try:
        _run_after_chunk(attempt, lanes[0])
    except (Exception, Retry) as error:
        # Its requests have committed, so only the job is left to fail.
        attempt.report.failure, attempt.report.fatal = traced_failure_of(error), True


def _run_alone(attempt: Attempt, lane: Lane, number: int, stored: bytes) -> None:
    started_ms, repeated = attempt.elapsed_ms(), set[int]()

    def outcome(results: Results) -> Part:
        outcomes = results.outcomes([number], repeated)
        outcomes.began, outcomes.starts_ms, outcomes.ends_ms = attempt.began, [started_ms], [attempt.elapsed_ms()]
        return Part(id=number, outcomes=outcomes)

    def work(ctx: JobContext) -> Part:
        repeated.update({number} & attempt.called_out)
        for record in load_records(ctx, {number: values.decode(stored)}, ctx.results).values():
            _process(ctx, number, record)
        return outcome(ctx.results)

    try:
        attempt.transact(work, lane, id=number, optimistic=True)
    except BaseException as error:
        _blame(attempt, results := Results(), number, error)
        repeated.update({number} & attempt.called_out if rebuff_of(error) else ())
        attempt.add(outcome(results))
    attempt.called_out.discard(number)
    attempt.governor.request_done()


def _run_after_chunk(attempt: Attempt, lane: Lane) -> None:
    """Its requests cannot be put off any more, so a rebuff is waited out here, for a while."""
    for tries in range(1, _HOOK_TRIES):
        try:
            return _run_hook(attempt, lane, "after_chunk", WHOLE)
        except (Exception, Retry) as error:
            if (rebuff := rebuff_of(error)) is None:
                raise
        attempt.workplace.link.progress()
        sleep(min(tries if rebuff.after_s is None else rebuff.after_s, _HOOK_WAIT_S))
    return _run_hook(attempt, lane, "after_chunk", WHOLE)


def _run_hook(attempt: Attempt, lane: Lane, name: str, id: int) -> None:
    def work(ctx: JobContext) -> Part:
        ctx.hook(name)
        return Part()

    if name in attempt.code.methods:
        attempt.transact(work, lane, id=id, optimistic=True)


def _process(ctx: JobContext, number: int, record: Any) -> None:
    attempt = ctx.attempt
    if past := attempt.order.chunk.pasts.get(number):
        request = Request(record, number, past.attempts + 1, attempt.idempotency_key(number))
    else:
        request = Request(record, number, 1, f"{attempt.key_stem}-{number}")
    ctx.records = {number: record}
    returned = ctx.lane.call(ctx.instance.process, ctx, request)  # type: ignore[attr-defined]
    if ctx.transaction.sessions or ctx.transaction.trouble:
        ctx.transaction.check()
    if returned is not None and (message := clean(_text_of(returned))):
        ctx.results.messages[number] = message


def _text_of(returned: Any) -> str:
    if isinstance(returned, dict | list | tuple | msgspec.Struct):
        return msgspec.json.encode(values.to_json(returned)).decode()
    return str(returned)


def _blame(attempt: Attempt, results: Results, number: int, error: BaseException) -> None:
    """Give the request its outcome, unless the error belongs to the whole attempt."""
    if isinstance(error, Trouble | MemoryError) or error is attempt.governor.breach:
        raise error
    attempt.governor.check()
    if isinstance(error, Skip):
        results.skip(number, str(error))
    elif rebuff := rebuff_of(error):
        attempt.report.rebuff = rebuff
        results.put_off(number, rebuff.detail)
    else:
        results.raised(number, error)
