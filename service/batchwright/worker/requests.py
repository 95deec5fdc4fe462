"""A RequestJob's chunk: one request at a time, each undone alone if it raises.

Requests share one transaction, with a savepoint each. Where they make callouts, are paced or run side by side,
each has a transaction and a receipt of its own. Either way the attempt ends early, between requests, after about a
second or when one is told to try later.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic, sleep
from typing import Any

import msgspec

from batchwright.authoring.context import Request
from batchwright.authoring.errors import Retry, Skip, UsageError
from batchwright.authoring.jobs import Job
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import CommitInDoubt, Interruption
from batchwright.logs import clean
from batchwright.protocol.receipt import BEFORE_CHUNK, WHOLE
from batchwright.protocol.report import TransactionResult
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import call_hook, call_process
from batchwright.worker.job_fields import copy_of, describe_values, first_change, to_state
from batchwright.worker.records import load_records
from batchwright.worker.results import Results
from batchwright.worker.unit_of_work import ReadAgain, UnitOfWork
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events import values

COMMIT_AFTER_MS = 1_000

_HOOK_TRIES, _HOOK_WAIT_S = 10, 30


def run_requests(attempt: Attempt) -> None:
    if attempt.scope.mode.commits_each_request:
        _Apart(attempt).run()
    else:
        attempt.transact_chunks(partial(_run_together, attempt))


def _run_together(attempt: Attempt, unit: UnitOfWork) -> TransactionResult:
    """Its loop runs for every request of the fastest jobs, so it calls nothing that it can do without."""
    scope, results, transaction, effects = unit.scope, unit.results, unit.transaction, unit.effects.items
    attempt.is_one_request_at_fault = False
    records = load_records(unit, attempt.cursor, attempt.cursor.stored(), results)
    attempt.governor.watch_heap()
    call_hook(unit, "before_chunk")
    stateful, is_limited = scope.spec.stateful, bool(scope.environment.setup.ceilings)
    state = to_state(unit.instance) if stateful else None
    now_ms, began_s = attempt.elapsed_ms(), attempt.began_s
    marks_ms, enough_ms = [now_ms], now_ms + COMMIT_AFTER_MS  # Each request ends as the next starts.
    for number in attempt.cursor.numbers:
        if number in records:
            kept, transaction.request = len(effects), number
            try:
                _process(unit, number, records[number])
                after = to_state(unit.instance) if stateful else None
                if transaction.sessions:
                    transaction.end_request(keep=True)
                state = after
            except BaseException as error:
                # The others' writes are lost with the transaction, so they must run again without this request.
                if not transaction.can_undo_request:
                    attempt.is_one_request_at_fault = True
                    raise
                transaction.end_request(keep=False)
                del effects[kept:]
                if stateful:
                    unit.replace_instance(scope.new_instance(state))
                if unit.must_read_again and len(marks_ms) > 1:
                    break
                _blame(attempt, results, number, error)
            if is_limited:
                attempt.governor.request_done()
        marks_ms.append(ended_ms := int((monotonic() - began_s) * 1000))
        if results.try_later:
            break
        if ended_ms > now_ms:
            now_ms = ended_ms
            if now_ms >= enough_ms or attempt.link.stop_requested():
                break
    transaction.request = 0
    call_hook(unit, "after_chunk")
    attempt.is_one_request_at_fault = True  # What can fail now is the commit, on one request's deferred constraint.
    numbers = attempt.cursor.numbers[: len(marks_ms) - 1]
    results.drop_after(numbers[-1])
    part = results.as_part(numbers, attempt.called_out)
    part.outcomes.began, part.outcomes.starts_ms, part.outcomes.ends_ms = attempt.began, marks_ms[:-1], marks_ms[1:]
    return part


class _Apart:
    """A chunk whose requests, and whose two hooks, each have their own transaction."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._scope = attempt, attempt.scope
        self._waiting = deque(attempt.cursor.chunks[WHOLE])
        self._prepared: Job | None = None  # This is the instance as before_chunk has left it.
        self._is_told_to_wait = False

    def run(self) -> None:
        attempt = self._attempt
        count = 1 if attempt.order.is_probe else self._scope.spec.options.concurrency
        lanes = [attempt.worker_thread(index) for index in range(min(count, len(self._waiting)))]
        attempt.begin_chunk(list(self._waiting))
        attempt.governor.watch_heap()
        self._run_hook(lanes[0], "before_chunk", BEFORE_CHUNK)
        take_requests = partial(self._take_requests, attempt.elapsed_ms() + COMMIT_AFTER_MS)
        if len(lanes) == 1:
            take_requests(lanes[0])
        else:
            with ThreadPoolExecutor(len(lanes)) as threads:
                futures = [threads.submit(take_requests, worker_thread) for worker_thread in lanes]
            # A commit in doubt must be settled, whatever else went wrong.
            if errors := [error for future in futures if (error := future.exception())]:
                raise min(errors, key=lambda error: not isinstance(error, CommitInDoubt))
        try:
            self._run_after_chunk(lanes[0])
        except (Exception, Retry) as error:
            attempt.fail_job(error)  # Its requests have committed, so only the job is left to fail.

    def _take_requests(self, enough_ms: int, worker_thread: WorkerThread) -> None:
        attempt, waiting = self._attempt, self._waiting
        try:
            while waiting and attempt.wait_for_permit(1) and not self._is_told_to_wait:
                try:
                    number = waiting.popleft()
                except IndexError:
                    return
                self._run_request(worker_thread, number)
                if attempt.elapsed_ms() >= enough_ms or attempt.link.stop_requested():
                    return
        except BaseException:
            waiting.clear()
            raise

    def _run_request(self, worker_thread: WorkerThread, number: int) -> None:
        attempt = self._attempt
        started_ms, repeated = attempt.elapsed_ms(), set[int]()

        def part_of(results: Results) -> TransactionResult:
            part = results.as_part([number], repeated)
            part.id, outcomes = number, part.outcomes
            outcomes.began, outcomes.starts_ms, outcomes.ends_ms = attempt.began, [started_ms], [attempt.elapsed_ms()]
            return part

        def work(unit: UnitOfWork) -> TransactionResult:
            repeated.update({number} & attempt.called_out)
            stored = {number: attempt.cursor.stored_one(number)}
            for record in load_records(unit, attempt.cursor, stored, unit.results).values():
                self._process_keeping_nothing(unit, number, record)
            return part_of(unit.results)

        try:
            attempt.transact(work, worker_thread, id=number, instance=self._instance)
        except BaseException as error:
            _blame(attempt, results := Results(), number, error)
            if results.try_later:
                self._is_told_to_wait = True
                repeated.update({number} & attempt.called_out)
            attempt.add(part_of(results))
        attempt.called_out.discard(number)
        attempt.governor.request_done()

    def _process_keeping_nothing(self, unit: UnitOfWork, number: int, record: Any) -> None:
        """What a request left in the instance for after_chunk would be lost, though the request had committed."""
        is_checked = "after_chunk" in self._scope.code.methods and not self._scope.spec.stateful
        before = describe_values(unit.instance) if is_checked else {}
        _process(unit, number, record)
        if is_checked and (name := first_change(unit.instance, before)):
            raise UsageError(
                f"process changes self.{name}, which after_chunk would not see: with callouts, concurrency or a rate "
                "limit, each request commits alone. Do that work in process, or add Stateful to the base classes."
            )

    def _instance(self) -> Job:
        return copy_of(self._prepared) if self._prepared else self._scope.new_instance(self._attempt.state)

    def _run_after_chunk(self, worker_thread: WorkerThread) -> None:
        """Its requests cannot be put off any more, so being told to try later is waited out here, for a while."""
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

        if name in self._scope.code.methods:
            self._attempt.transact(work, worker_thread, id=id, instance=self._instance)
            self._prepared = None if self._scope.spec.stateful else instances[-1]


def _process(unit: UnitOfWork, number: int, record: Any) -> None:
    scope = unit.scope
    if past := scope.prior_attempts.get(number):
        request = Request(record, number, past.attempts + 1, scope.idempotency_key(number))
    else:
        request = Request(record, number, 1, f"{scope.key_stem}-{number}")
    unit.records = {number: record}
    returned = call_process(unit, request)
    if unit.must_read_again:  # Job code has caught it.
        raise ReadAgain
    if returned is not None and (message := clean(_text_of(returned))):
        unit.results.messages[number] = message


def _text_of(returned: Any) -> str:
    if isinstance(returned, dict | list | tuple | msgspec.Struct):
        return msgspec.json.encode(values.to_json(returned)).decode()
    return str(returned)


def _blame(attempt: Attempt, results: Results, number: int, error: BaseException) -> None:
    """Give the request its outcome, unless the error belongs to the whole attempt."""
    if isinstance(error, Interruption | MemoryError) or error is attempt.governor.breach:
        raise error
    attempt.governor.check()
    if isinstance(error, Skip):
        results.skip(number, str(error))
    elif reason := try_later_of(error):
        results.postpone_requests(number, reason)
    else:
        results.raised(number, error)
