"""Running a RequestJob's chunk one request at a time, so that a request that raises is undone alone.

Normally the requests share one transaction, with a savepoint each. If they make callouts, have a rate limit or run
concurrently, each has a transaction and a receipt of its own. Either way the attempt ends early, between requests,
after about a second or when a request is told to try later.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from time import monotonic, sleep
from typing import Any

from batchwright import bounds
from batchwright.authoring.context import Request
from batchwright.authoring.errors import Retry, Skip, UsageError
from batchwright.authoring.jobs import Job
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import CommitInDoubt, Interruption, LockTimeout, SerializationConflict
from batchwright.protocol.receipt import BEFORE_CHUNK, WHOLE
from batchwright.protocol.report import TransactionResult
from batchwright.worker.attempt import Attempt, blocked_by
from batchwright.worker.context import JobContext, call_hook
from batchwright.worker.job_fields import copy_of, describe_values, first_change, to_state
from batchwright.worker.paid_calls import OverBudget
from batchwright.worker.records import load_records
from batchwright.worker.results import Results
from batchwright.worker.unit_of_work import ReadAgain, UnitOfWork
from batchwright.worker.worker_thread import WorkerThread

COMMIT_AFTER_MS = 1_000

_HOOK_TRIES, _HOOK_WAIT_S, _HOOK_LOCK_WAIT_S = 10, 30, 0.25


def run_requests(attempt: Attempt) -> None:
    if attempt.scope.mode.commits_each_request:
        _SeparateTransactions(attempt).run()
    else:
        attempt.transact_chunks(partial(_run_together, attempt))


def _run_together(attempt: Attempt, unit: UnitOfWork) -> TransactionResult:
    """Run the chunk's requests in one transaction, with a savepoint for each.

    This loop is the hot path of the fastest jobs, so it avoids every call that it can.
    """
    scope, results, transaction, effects = unit.scope, unit.results, unit.transaction, unit.effects.items
    attempt.is_one_request_at_fault = False
    records = load_records(unit, attempt.cursor, attempt.cursor.stored(), results)
    attempt.governor.watch_heap()
    call_hook(unit, "before_chunk")
    stateful, is_limited = scope.spec.stateful, bool(scope.environment.setup.ceilings)
    state = to_state(unit.instance) if stateful else None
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
                _process(unit, number, records[number])
                after = to_state(unit.instance) if stateful else None
                if transaction.sessions:
                    transaction.end_request(keep=True)
                state = after
            except BaseException as error:
                # The other requests' writes are lost too, so they must run again without this one.
                if not transaction.can_undo_request:
                    attempt.is_one_request_at_fault = True
                    raise
                transaction.end_request(keep=False)
                del effects[kept:]
                has_undone = True
                if stateful:
                    unit.replace_instance(scope.new_instance(state))
                if unit.must_read_again and len(marks_ms) > 1:
                    break
                succeeded = len(marks_ms) - 1 - len(results.status_letters)
                _record_error(attempt, results, number, error, has_succeeded=succeeded > 0)
            if is_limited:
                attempt.governor.request_done()
        marks_ms.append(ended_ms := int((monotonic() - began_s) * 1000))
        if results.try_later or results.values_bytes > bounds.RESULTS_AT_ONCE_BYTES:
            break
        if ended_ms > now_ms:
            now_ms = ended_ms
            if (now_ms >= deadline_ms and number not in attempt.judge.alike) or attempt.link.stop_requested():
                break
    transaction.request = 0
    call_hook(unit, "after_chunk")
    attempt.is_one_request_at_fault = True  # Only the commit can fail now, on some request's deferred constraint.
    numbers = attempt.cursor.numbers[: len(marks_ms) - 1]
    results.drop_after(numbers[-1])
    part = results.as_transaction_result(numbers, attempt.called_out)
    part.outcomes.began, part.outcomes.starts_ms, part.outcomes.ends_ms = attempt.began, marks_ms[:-1], marks_ms[1:]
    return part


class _SeparateTransactions:
    """A chunk whose requests, and whose two hooks, each have their own transaction."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._scope = attempt, attempt.scope
        self._waiting = deque(attempt.cursor.chunks[WHOLE])
        # Each request starts from a copy of the instance as `before_chunk` left it.
        self._instance_after_hook: Job | None = None
        self._is_told_to_wait = False

    def run(self) -> None:
        attempt = self._attempt
        width = 1 if attempt.order.is_probe else self._scope.spec.options.concurrency
        worker_threads = [attempt.worker_thread(index) for index in range(min(width, len(self._waiting)))]
        attempt.begin_chunk(list(self._waiting))
        attempt.governor.watch_heap()
        self._run_hook(worker_threads[0], "before_chunk", BEFORE_CHUNK)
        take_requests = partial(self._take_requests, attempt.elapsed_ms() + COMMIT_AFTER_MS)
        if len(worker_threads) == 1:
            take_requests(worker_threads[0])
        else:
            with ThreadPoolExecutor(len(worker_threads)) as threads:
                futures = [threads.submit(take_requests, worker_thread) for worker_thread in worker_threads]
            # A commit in doubt must be settled, whatever else went wrong.
            if errors := [error for future in futures if (error := future.exception())]:
                raise min(errors, key=lambda error: not isinstance(error, CommitInDoubt))
        try:
            self._run_after_chunk(worker_threads[0])
        except (Exception, Retry) as error:
            attempt.fail_job(error)  # The chunk's requests have committed, so only the job is left to fail.

    def _take_requests(self, deadline_ms: int, worker_thread: WorkerThread) -> None:
        """Run waiting requests on one worker thread until none is left, time is up, or the attempt must stop."""
        attempt, waiting = self._attempt, self._waiting
        try:
            while waiting and attempt.wait_for_permit(1) and not self._is_told_to_wait:
                try:
                    number = waiting.popleft()
                except IndexError:
                    return
                self._run_request(worker_thread, number)
                # Only the next requests can show whether this one's failure was the job's.
                is_late = attempt.elapsed_ms() >= deadline_ms and number not in attempt.judge.alike
                if is_late or attempt.is_full or attempt.link.stop_requested():
                    return
        except BaseException:
            waiting.clear()
            raise

    def _run_request(self, worker_thread: WorkerThread, number: int) -> None:
        attempt = self._attempt
        started_ms, repeated = attempt.elapsed_ms(), set[int]()

        def result_of(results: Results) -> TransactionResult:
            part = results.as_transaction_result([number], repeated)
            part.id, outcomes = number, part.outcomes
            outcomes.began, outcomes.starts_ms, outcomes.ends_ms = attempt.began, [started_ms], [attempt.elapsed_ms()]
            return part

        def work(unit: UnitOfWork) -> TransactionResult:
            repeated.update({number} & attempt.called_out)
            stored = {number: attempt.cursor.stored_one(number)}
            for record in load_records(unit, attempt.cursor, stored, unit.results).values():
                self._process_checking_instance(unit, number, record)
            return result_of(unit.results)

        try:
            attempt.transact(work, worker_thread, id=number, instance=self._instance)
        except OverBudget:
            self._is_told_to_wait = True
            return
        except (LockTimeout, SerializationConflict) as error:
            self._is_told_to_wait = True
            attempt.end_early(blocked_by(error, number))
            return
        except BaseException as error:
            try:
                _record_error(attempt, results := Results(), number, error, has_succeeded=attempt.has_succeeded)
            except Exception:
                attempt.withdraw(attempt.judge.alike if number in attempt.judge.alike else [])
                raise
            self._is_told_to_wait |= results.try_later is not None
            attempt.add(result_of(results))
        attempt.governor.request_done()

    def _process_checking_instance(self, unit: UnitOfWork, number: int, record: Any) -> None:
        """Process a request, and fail it if it changes the instance in a way that `after_chunk` would never see."""
        is_checked = "after_chunk" in self._scope.code.methods and not self._scope.spec.stateful
        before = describe_values(unit.instance) if is_checked else {}
        _process(unit, number, record)
        if is_checked and (name := first_change(unit.instance, before)):
            raise UsageError(
                f"process changes self.{name}, which after_chunk would not see: with callouts, concurrency or a rate "
                "limit, each request commits alone. Do that work in process, or add Stateful to the base classes."
            )

    def _instance(self) -> Job:
        return (
            copy_of(self._instance_after_hook)
            if self._instance_after_hook
            else self._scope.new_instance(self._attempt.state)
        )

    def _run_after_chunk(self, worker_thread: WorkerThread) -> None:
        """Run `after_chunk`, sleeping and repeating it a few times if it is told to try later.

        The chunk's requests have already committed, so they can no longer be postponed.
        """
        for tries in range(1, _HOOK_TRIES):
            try:
                return self._run_hook(worker_thread, "after_chunk", WHOLE)
            except (Exception, Retry) as error:
                if (reason := try_later_of(error)) is None:
                    raise
            self._attempt.link.progress()
            sleep(min(tries if reason.after_s is None else reason.after_s, _HOOK_WAIT_S))
        return self._run_hook(worker_thread, "after_chunk", WHOLE)

    def _run_hook(self, worker_thread: WorkerThread, name: str, id: int) -> None:
        instances = []

        def work(unit: UnitOfWork) -> TransactionResult:
            call_hook(unit, name)
            instances.append(unit.instance)
            return TransactionResult()

        for tries in count(1) if name in self._scope.code.methods else ():
            try:
                self._attempt.transact(work, worker_thread, id=id, instance=self._instance)
            except (LockTimeout, SerializationConflict):
                if id == BEFORE_CHUNK:
                    raise
                # The chunk's requests have committed, so the hook cannot be postponed.
                self._scope.environment.log.warning("after_chunk waits for another transaction")
                with self._attempt.link.waiting():
                    sleep(min(tries * _HOOK_LOCK_WAIT_S, _HOOK_WAIT_S))
            else:
                self._instance_after_hook = None if self._scope.spec.stateful else instances[-1]
                return


def _process(unit: UnitOfWork, number: int, record: Any) -> None:
    """Call the job's `process` for one request, and keep what it returns as the request's result."""
    scope = unit.scope
    if past := scope.prior_attempts.get(number):
        request = Request(record, number, past.attempts + 1, scope.idempotency_key(number))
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


def _record_error(
    attempt: Attempt, results: Results, number: int, error: BaseException, *, has_succeeded: bool
) -> None:
    """Skip, postpone or fail the request according to its error. Raise an error that concerns the whole attempt."""
    if isinstance(error, Interruption | MemoryError) or error is attempt.governor.breach:
        raise error
    attempt.governor.check()
    if attempt.judge.stops_job(number, error, has_succeeded=has_succeeded):
        raise error
    if isinstance(error, Skip):
        results.skip(number, str(error))
    elif reason := try_later_of(error):
        results.postpone(number, reason)
    else:
        attempt.scope.keep_error(results.raised(number, error), error)
