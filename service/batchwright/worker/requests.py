"""Running a RequestJob's chunk one request at a time, so that a request that raises is undone alone.

Here the requests share one transaction, with a savepoint each. The attempt ends early, between requests, after about a
second or when a request is told to try later. `separate_requests.py` gives each request a transaction of its own.
"""

from functools import partial
from time import monotonic
from typing import Any

from batchwright import bounds
from batchwright.authoring.context import Request
from batchwright.authoring.errors import Skip
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import Interruption
from batchwright.protocol.report import TransactionResult
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import JobContext, call_hook
from batchwright.worker.records import load_records
from batchwright.worker.results import Results
from batchwright.worker.snapshots import Snapshots
from batchwright.worker.unit_of_work import ReadAgain, UnitOfWork

COMMIT_AFTER_MS = 1_000


def run_together(attempt: Attempt) -> None:
    attempt.transact_chunks(partial(_run_chunk, attempt, Snapshots() if attempt.scope.spec.stateful else None))


def _run_chunk(attempt: Attempt, states: Snapshots | None, unit: UnitOfWork) -> TransactionResult:
    """Run the chunk's requests in one transaction, with a savepoint for each.

    This loop is the hot path of the fastest jobs, so it avoids every call that it can.
    """
    scope, results, transaction, effects = unit.scope, unit.results, unit.transaction, unit.effects.items
    attempt.is_one_request_at_fault = False
    records = load_records(unit, attempt.cursor, attempt.cursor.stored(), results)
    attempt.governor.watch_heap()
    call_hook(unit, "before_chunk")
    is_limited = bool(scope.environment.setup.ceilings)
    if states:
        states.begin(unit, attempt.parts.state)
    now_ms, began_s = attempt.elapsed_ms(), attempt.began_s
    marks_ms, deadline_ms = [now_ms], now_ms + COMMIT_AFTER_MS  # Each request ends as the next starts.
    loads_objects, has_undone = scope.source is not None and scope.source.loads_objects, False
    for number in attempt.cursor.numbers:
        # An earlier request may have changed this row, or an object that the two share, so it is read again.
        if loads_objects and (transaction.writer or has_undone) and records.pop(number, None) is not None:
            records |= load_records(unit, attempt.cursor, {number: attempt.cursor.stored_one(number)}, results)
        if number in records:
            kept, transaction.request = len(effects), number
            try:
                if states and number in states.errors:
                    raise states.errors.pop(number)
                process_request(unit, number, records[number])
                if states:
                    states.save(unit)
                if transaction.sessions:
                    transaction.end_request(keep=True)
                if states:
                    states.keep()
            except BaseException as error:
                # The other requests' writes are lost too, so they must run again without this one.
                if not transaction.can_undo_request:
                    attempt.is_one_request_at_fault = True
                    raise
                unit.undo_request()
                del effects[kept:]
                has_undone = True
                if states:
                    states.undo(unit, number, error)
                if unit.must_read_again and len(marks_ms) > 1:
                    break
                succeeded = len(marks_ms) - 1 - len(results.status_letters)
                record_error(attempt, results, number, error, has_succeeded=succeeded > 0)
            if is_limited:
                attempt.governor.request_done()
        marks_ms.append(ended_ms := int((monotonic() - began_s) * 1000))
        if results.try_later or results.values_bytes > bounds.RESULTS_AT_ONCE_BYTES:
            break
        if ended_ms > now_ms:
            now_ms = ended_ms
            is_late = now_ms >= deadline_ms and number not in attempt.judge.streak and not (states and states.errors)
            if is_late or attempt.link.stop_requested():
                break
    transaction.request = 0
    if states:
        states.end(unit)
    call_hook(unit, "after_chunk")
    attempt.is_one_request_at_fault = True  # Only the commit can fail now, on some request's deferred constraint.
    numbers = attempt.cursor.numbers[: len(marks_ms) - 1]
    results.drop_after(numbers[-1])
    part = results.as_transaction_result(numbers, scope.repeats.called_out)
    part.outcomes.began, part.outcomes.starts_ms, part.outcomes.ends_ms = attempt.began, marks_ms[:-1], marks_ms[1:]
    return part


def process_request(unit: UnitOfWork, number: int, record: Any) -> None:
    """Call the job's `process` for one request, and keep what it returns as the request's result."""
    scope = unit.scope
    if prior := scope.prior_attempts.get(number):
        request = Request(record, number, prior.attempts + 1, scope.idempotency_key(number))
    else:
        request = Request(record, number, 1, f"{scope.key_stem}-{number}")
    unit.records = {number: record}
    ctx, transaction = JobContext(unit), unit.transaction
    try:
        returned = unit.worker_thread.call(unit.instance.process, ctx, request)  # type: ignore[attr-defined]
    finally:
        ctx.is_expired = True
    if transaction.sessions or transaction.interruption:
        transaction.flush()
        transaction.check()
    if unit.must_read_again:  # Job code has swallowed the ReadAgain.
        raise ReadAgain
    if returned is not None:
        unit.results.returned(number, returned, keeps_value=not scope.spec.options.avoid_requests)


def record_error(attempt: Attempt, results: Results, number: int, error: BaseException, *, has_succeeded: bool) -> None:
    """Skip, postpone or fail the request according to its error. Raise an error that concerns the whole attempt."""
    if isinstance(error, Interruption | MemoryError) or error is attempt.governor.breach:
        raise error
    attempt.governor.check()
    reason = try_later_of(error)
    if not reason and attempt.judge.stops_job(number, error, has_succeeded=has_succeeded):
        raise error
    if isinstance(error, Skip):
        results.skip(number, str(error))
    elif reason:
        results.postpone(number, reason)
    else:
        # Requests that commit alone may be reported apart, and then each needs its own traceback.
        traced = () if attempt.scope.mode.commits_each_request else attempt.parts.traced
        attempt.scope.keep_error(results.raised(number, error, traced), error)
