"""A RequestJob's chunk: one request at a time, each undone alone if it raises.

Requests share one transaction, with a savepoint each. Where they make callouts or run side by side, each has a
transaction and a receipt of its own. Either way the attempt ends early, between requests, after about a second.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from batchwright.authoring.context import Request
from batchwright.authoring.errors import Skip
from batchwright.authoring.jobs import AllowsCallouts
from batchwright.databases.troubles import InDoubt, Trouble
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import JobContext
from batchwright.worker.failures import clean
from batchwright.worker.fields import to_state
from batchwright.worker.lanes import Lane
from batchwright.worker.protocol import BEFORE_CHUNK, WHOLE, Part, Past
from batchwright.worker.records import Item, load_items
from batchwright.worker.results import Results
from batchwright_events import values
from batchwright_events.statuses import SUCCEEDED

COMMIT_AFTER_MS = 1_000

_NO_PAST = Past()


def run_requests(attempt: Attempt) -> None:
    if issubclass(attempt.cls, AllowsCallouts) or attempt.order.spec.options.concurrency > 1:
        _run_apart(attempt)
    else:
        attempt.transact(_run_together, attempt.workplace.lane(attempt.order, 0))


def _run_together(ctx: JobContext) -> Part:
    attempt, results, transaction = ctx.attempt, ctx.results, ctx.transaction
    attempt.report.halve = False
    items = load_items(ctx, attempt.stored(), results)
    attempt.governor.watch_heap()
    ctx.hook("before_chunk")
    stateful = attempt.order.spec.stateful
    state = to_state(ctx.instance) if stateful else None
    ended_ms = attempt.elapsed_ms()
    enough_ms = ended_ms + COMMIT_AFTER_MS
    for item in items:
        started_ms, effects, transaction.in_request = ended_ms, len(ctx.effects.items), True
        try:
            message = _process(ctx, item)
            after = to_state(ctx.instance) if stateful else None
            transaction.end_request(keep=True)
        except BaseException as error:
            transaction.check()
            _blame(attempt, results, item.number, error)
            transaction.end_request(keep=False)
            del ctx.effects.items[effects:]
            if stateful:
                ctx.lane.remember(ctx.instance)
                ctx.instance = attempt.new_instance(ctx.lane, state)
        else:
            _succeed(results, item.number, message)
            state = after
        attempt.governor.request_done()
        ended_ms = attempt.elapsed_ms()
        results.times_ms[item.number] = started_ms, ended_ms
        if ended_ms >= enough_ms or (ended_ms > started_ms and attempt.workplace.link.stop_requested()):
            break
    ctx.hook("after_chunk")
    attempt.report.halve = True  # from here on, what fails is the commit: a deferred constraint, of one request
    return Part(outcomes=results.outcomes(attempt.began, set()))


def _run_apart(attempt: Attempt) -> None:
    lanes = [attempt.workplace.lane(attempt.order, index) for index in range(attempt.order.spec.options.concurrency)]
    waiting = deque(attempt.stored().items())
    attempt.governor.watch_heap()
    _run_hook(attempt, lanes[0], "before_chunk", BEFORE_CHUNK)
    enough_ms = attempt.elapsed_ms() + COMMIT_AFTER_MS

    def take_requests(lane: Lane) -> None:
        try:
            while True:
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
        _run_hook(attempt, lanes[0], "after_chunk", WHOLE)
    except Exception:
        attempt.report.fatal = True  # its requests have committed, so only the job is left to fail
        raise


def _run_alone(attempt: Attempt, lane: Lane, number: int, stored: bytes) -> None:
    started_ms, repeated = attempt.elapsed_ms(), set[int]()

    def outcome(results: Results) -> Part:
        results.times_ms[number] = started_ms, attempt.elapsed_ms()
        return Part(id=number, outcomes=results.outcomes(attempt.began, repeated))

    def work(ctx: JobContext) -> Part:
        repeated.update({number} & attempt.called_out)
        for item in load_items(ctx, {number: values.decode(stored)}, ctx.results):
            _succeed(ctx.results, number, _process(ctx, item))
        return outcome(ctx.results)

    try:
        attempt.transact(work, lane, id=number, optimistic=True)
    except BaseException as error:
        _blame(attempt, results := Results(), number, error)
        attempt.add(outcome(results))
    attempt.called_out.discard(number)
    attempt.governor.request_done()


def _run_hook(attempt: Attempt, lane: Lane, name: str, id: int) -> None:
    def work(ctx: JobContext) -> Part:
        ctx.hook(name)
        return Part()

    if name in attempt.code.methods:
        attempt.transact(work, lane, id=id, optimistic=True)


def _process(ctx: JobContext, item: Item) -> str | None:
    attempt, (number, record) = ctx.attempt, item
    past = attempt.order.chunk.pasts.get(number, _NO_PAST)
    ctx.items = [item]
    returned = ctx.call("process", Request(record, number, past.attempts + 1, attempt.idempotency_key(number)))
    return None if returned is None else clean(_text_of(returned))


def _text_of(returned: Any) -> str:
    if isinstance(returned, dict | list | tuple | msgspec.Struct):
        return msgspec.json.encode(values.to_json(returned)).decode()
    return str(returned)


def _succeed(results: Results, number: int, message: str | None) -> None:
    results.letters[number] = SUCCEEDED
    if message:
        results.messages[number] = message


def _blame(attempt: Attempt, results: Results, number: int, error: BaseException) -> None:
    """Give the request its outcome, unless the error belongs to the whole attempt."""
    if isinstance(error, Trouble | MemoryError) or error is attempt.governor.breach:
        raise error
    attempt.governor.check()
    if isinstance(error, Skip):
        results.skip(number, str(error))
    else:
        results.raised(number, error)
