"""Running a RequestJob's requests with a transaction and a receipt for each, on `concurrency` worker threads.

This is for requests that make callouts, have a rate limit or run concurrently. An attempt that slides takes chunk after
chunk, and reports as it goes. Any other ends after its chunk, after about a second, or on "try later".
"""

import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from time import sleep
from typing import Any

from batchwright.authoring.errors import Retry, UsageError
from batchwright.authoring.jobs import Job
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import LockTimeout, SerializationConflict
from batchwright.protocol.messages import Slide
from batchwright.protocol.receipt import BEFORE_CHUNK, WHOLE
from batchwright.protocol.report import RateLimited, TransactionResult
from batchwright.worker.attempt import Attempt, blocked_by
from batchwright.worker.context import call_hook
from batchwright.worker.cursor import ChunkCursor
from batchwright.worker.job_fields import copy_of, describe_values, first_change
from batchwright.worker.paid_calls import OverBudget
from batchwright.worker.records import load_records
from batchwright.worker.requests import COMMIT_AFTER_MS, process_request, record_error
from batchwright.worker.results import Results
from batchwright.worker.throttle import Throttle
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright.worker.window import Window
from batchwright.worker.worker_thread import WorkerThread

_HOOK_TRIES, _HOOK_WAIT_S, _HOOK_LOCK_WAIT_S = 10, 30, 0.25
_BOOKED_AHEAD_S, _ASK_AGAIN_S = 0.05, 0.25


def run_separately(attempt: Attempt, throttle: Throttle) -> None:
    _SeparateTransactions(attempt, throttle).run()


class _SeparateTransactions:
    """An attempt whose requests, and whose two chunk hooks, each have their own transaction."""

    def __init__(self, attempt: Attempt, throttle: Throttle) -> None:
        self._attempt, self._scope, self._throttle = attempt, attempt.scope, throttle
        self._width = 1 if attempt.order.is_probe else self._scope.spec.options.concurrency
        self._window = Window(self._width, slides=attempt.slides)
        self._start_lock, self._deadline_ms = threading.Lock(), math.inf
        self._failures = count(1)
        # Each request starts from a copy of the instance as `before_chunk` left it.
        self._instance_after_hook: Job | None = None

    def run(self) -> None:
        attempt, worker_thread = self._attempt, self._attempt.worker_thread(0)
        attempt.begin_chunk(attempt.cursor.chunks[WHOLE])
        attempt.governor.watch_heap()
        self._run_hook(worker_thread, "before_chunk", BEFORE_CHUNK)
        self._window.add(attempt.cursor)
        if self._width == 1:
            self._take_requests(worker_thread)
        else:
            self._run_concurrently()
        try:
            self._run_after_chunk(worker_thread)
        except (Exception, Retry) as error:
            attempt.fail_job(error)  # The chunk's requests have committed, so only the job is left to fail.

    def _run_concurrently(self) -> None:
        attempt, window = self._attempt, self._window
        futures: list[Future[None]] = []
        with ThreadPoolExecutor(self._width) as threads:
            try:
                while True:
                    for index in range(len(futures), min(self._width, window.added)):
                        futures.append(threads.submit(self._take_requests, attempt.worker_thread(index)))
                    if not attempt.slides or not window.wait_until_report_is_due():
                        break
                    self._slide()
            finally:
                if attempt.slides:
                    window.close()
        for future in futures:
            future.result()

    def _slide(self) -> None:
        """Report the requests that have ended, and do as the service answers."""
        attempt, window = self._attempt, self._window
        # Each report restarts the attempt's time-out, so a request that hangs is found only once the others are over.
        may_hang = window.longest_running_s() > self._scope.environment.setup.attempt_timeout_s / 2
        if may_hang or (
            not window.is_closed and self._throttle.end_if_throttled(attempt, attempt.worker_thread(self._width))
        ):
            window.close()
        ended = window.take_ended(excluding=attempt.judge.undecided(window.unfinished()))
        report, needs_chunk = attempt.report_so_far(ended, window.take_unstarted()), window.needs_chunk
        answer = attempt.link.ask(Slide(report, needs_chunk and not self._scope.needs_new_attempt))
        if not answer.granted or attempt.link.stop_requested():
            window.close()
        window.resume(attempt.take_chunk(answer.extension) if answer.extension else None, has_asked=needs_chunk)

    def _take_requests(self, worker_thread: WorkerThread) -> None:
        """Run waiting requests on one worker thread until none is left, time is up, or the attempt must stop."""
        window, number = self._window, None
        try:
            while taken := self._next_request(after=number):
                cursor, number = taken
                is_urgent = self._run_request(worker_thread, cursor, number)
                window.end(number, must_report=is_urgent or self._attempt.parts.is_full)
        except BaseException:
            window.abandon(number)
            raise

    def _next_request(self, after: int | None) -> tuple[ChunkCursor, int] | None:
        """Return the next request to run, or None. Threads take turns here, so none books the rate limit far ahead."""
        attempt, window = self._attempt, self._window
        with self._start_lock:
            # Only the next requests can show whether the job is at fault for the last one's failure.
            is_late = attempt.elapsed_ms() >= self._deadline_ms and after not in attempt.judge.streak
            if is_late or not window.wait_for_request():
                return None
            wait_s = self._book_start()
            if wait_s > _BOOKED_AHEAD_S:
                sleep(wait_s - _BOOKED_AHEAD_S)
            if attempt.link.stop_requested():
                window.close()
            if not attempt.slides:
                self._deadline_ms = min(self._deadline_ms, attempt.elapsed_ms() + COMMIT_AFTER_MS)
            taken = window.take()
        if taken and wait_s:
            sleep(min(wait_s, _BOOKED_AHEAD_S))
        return taken

    def _book_start(self) -> float:
        """Return how soon the rate limit lets a request begin. If that is too long, close the window."""
        attempt, window = self._attempt, self._window
        while not (permit := attempt.ask_permit(1)).granted:
            if window.is_closed or attempt.link.stop_requested():  # The limit may just have been raised.
                return 0
            # Giving up would free no slot while other requests are running.
            if not (attempt.slides and window.is_busy):
                attempt.end_early(RateLimited(permit.wait_s))
                window.close()
                return 0
            sleep(_ASK_AGAIN_S)
        return permit.wait_s

    def _run_request(self, worker_thread: WorkerThread, cursor: ChunkCursor, number: int) -> bool:
        """Run one request, and return whether its outcome may make the job wait or stop."""
        attempt, results = self._attempt, Results()
        started_ms, repeated = attempt.elapsed_ms(), set[int]()

        def result_of(results: Results) -> TransactionResult:
            part = results.as_transaction_result([number], repeated)
            part.id, outcomes = number, part.outcomes
            outcomes.began, outcomes.starts_ms, outcomes.ends_ms = attempt.began, [started_ms], [attempt.elapsed_ms()]
            return part

        def work(unit: UnitOfWork) -> TransactionResult:
            repeated.update({number} & self._scope.repeats.called_out)
            stored = {number: cursor.stored_one(number)}
            for record in load_records(unit, cursor, stored, unit.results).values():
                self._process_checking_instance(unit, number, record)
            return result_of(unit.results)

        try:
            attempt.transact(work, worker_thread, id=number, instance=self._instance)
        except OverBudget:
            self._window.close()
        except (LockTimeout, SerializationConflict) as error:
            self._window.close()
            attempt.end_early(blocked_by(error, number))
        except BaseException as error:
            try:
                record_error(attempt, results, number, error, has_succeeded=attempt.parts.has_succeeded)
            except Exception:
                attempt.parts.withdraw(attempt.judge.streak if number in attempt.judge.streak else [])
                raise
            attempt.parts.add(result_of(results))
            attempt.governor.request_done()
        else:
            attempt.governor.request_done()
        most = self._scope.spec.options.max_failures
        is_too_many = results.has_failures and most is not None and next(self._failures) > most
        return is_too_many or results.try_later is not None

    def _process_checking_instance(self, unit: UnitOfWork, number: int, record: Any) -> None:
        """Process a request, and fail it if it changes the instance in a way that `after_chunk` would never see."""
        is_checked = "after_chunk" in self._scope.code.methods and not self._scope.spec.stateful
        before = describe_values(unit.instance) if is_checked else {}
        process_request(unit, number, record)
        if is_checked and (name := first_change(unit.instance, before)):
            raise UsageError(
                f"process changes self.{name}, which after_chunk would not see: with callouts, concurrency or a rate "
                "limit, each request commits alone. Do that work in process, or add Stateful to the base classes."
            )

    def _instance(self) -> Job:
        return (
            copy_of(self._instance_after_hook)
            if self._instance_after_hook
            else self._scope.new_instance(self._attempt.parts.state)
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
                self._scope.environment.logger().warning("after_chunk waits for another transaction")
                with self._attempt.link.waiting():
                    sleep(min(tries * _HOOK_LOCK_WAIT_S, _HOOK_WAIT_S))
            else:
                self._instance_after_hook = None if self._scope.spec.stateful else instances[-1]
                return
