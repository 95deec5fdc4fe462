"""One attempt in a worker: its transactions, each with a receipt, and the report that they add up to."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from batchwright.authoring.errors import Conflict
from batchwright.authoring.jobs import Job
from batchwright.bounds import CHUNK_GROUP_MS, TOO_SLOW
from batchwright.callouts.answers import Answers
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import (
    CommitInDoubt,
    LockTimeout,
    Outage,
    OwnLockBusy,
    RestartTransaction,
    SerializationConflict,
    Superseded,
)
from batchwright.databases.types import ReceiptRow
from batchwright.protocol.messages import Answer, Permit, RunAttempt
from batchwright.protocol.receipt import WHOLE, encode_receipt
from batchwright.protocol.report import (
    Blocked,
    ChunkCost,
    Done,
    End,
    Failed,
    GoesOn,
    InDoubt,
    RateLimited,
    Report,
    TransactionResult,
    TryLater,
    Unavailable,
)
from batchwright.redaction import sanitize
from batchwright.worker.blame import Judge
from batchwright.worker.cursor import ChunkCursor
from batchwright.worker.failures import traced_failure_of
from batchwright.worker.job_fields import to_state
from batchwright.worker.paid_calls import OverBudget
from batchwright.worker.parts import Parts
from batchwright.worker.results import Results
from batchwright.worker.scope import CodeUnfit, JobScope
from batchwright.worker.unit_of_work import CallsOut, UnitOfWork
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events import spans
from batchwright_events.statuses import Kind, Phase
from batchwright_events.types import Usage

# After this many conflicts a chunk is split or postponed. Work that has called out fails after the second number
# instead, since a try may repeat its calls.
_TRIES_TO_COMMIT, MAX_CONFLICTS = 4, 10
_AT_ONCE = Answer(granted=True)

Work = Callable[[UnitOfWork], TransactionResult]


class Attempt:
    """One order from the service, run as a series of transactions whose results are collected into a report."""

    def __init__(self, order: RunAttempt, scope: JobScope, worker_thread: Callable[[int], WorkerThread]) -> None:
        self.order, self.scope, self.worker_thread = order, scope, worker_thread
        self.link, self.governor = scope.environment.link, scope.governor
        self.cursor = self.take_chunk(order)
        self.began, self.began_s = datetime.now(UTC), time.monotonic()
        self.parts = Parts(order.state)
        self.slides = _can_slide(order, scope)
        # While this is set, a failure is blamed on one request, though it is not known which.
        self.is_one_request_at_fault = False
        self.has_begun_to_call_out = self.has_reported = False
        self.judge = Judge(scope)
        self._last_chunk: ChunkCost | None = None
        self._blocked_request: int | None = None
        self._early_end: End = Done()
        self._doubt: CommitInDoubt | None = None

    def run(self, body: Callable[["Attempt"], object]) -> Report:
        """Run `body`, and return a report of what committed and how the attempt ended, whatever `body` raises."""
        try:
            body(self)
            end = self._early_end
        except BaseException as error:
            end = self._end_for(error)
        finally:
            self.governor.close()
        if self._doubt:  # It must be settled, whatever else has gone wrong on another thread.
            end = self._end_for(self._doubt)
        report = self._report(self.parts.items, end, *self.governor.usage())
        report.reached = self.cursor.numbers[-1] if self.cursor.numbers and not self.slides else None
        report.work_ms, report.last_chunk = (time.monotonic() - self.began_s) * 1000, self._last_chunk
        self.scope.repeats.move_into(report)
        return report

    def report_so_far(self, ended: set[int], returned: list[int]) -> Report:
        """Return a sliding attempt's report of these requests, and forget them. The service may hand one out again."""
        parts, self.has_reported = self.parts.take(ended), True
        report = self._report(
            parts, GoesOn(spans.pack(sorted(returned))), self.governor.take_usage() if parts or returned else {}, {}
        )
        self.scope.forget(reported := {part.id for part in parts}.union(returned))
        self.scope.repeats.move_into(report, reported)
        return report

    def take_chunk(self, order: RunAttempt) -> ChunkCursor:
        """Take in the attempt's first order or, if it slides, a later one. Return the order's records."""
        self._position = order.position  # A receipt is kept until all that was handed out up to here has been reported.
        self.scope.learn(order)
        return ChunkCursor(order.chunk, order.layouts)

    def _report(self, parts: list[TransactionResult], end: End, usage: Usage, peak: Usage) -> Report:
        return Report(parts, end, usage, peak, self.scope.code, warnings=list(self.scope.warnings))

    def _end_for(self, error: BaseException) -> End:
        """Translate the error that cut the attempt short into the end that is reported to the service."""
        match error:
            case Superseded() | CallsOut() | OverBudget():
                self.has_begun_to_call_out = isinstance(error, CallsOut)
                return Done()
            case LockTimeout() | SerializationConflict():
                return blocked_by(error, self._blocked_request)
            case Outage():
                return Unavailable(sanitize(str(error)), is_about_code=isinstance(error, CodeUnfit))
            case CommitInDoubt():
                return InDoubt(sanitize(str(error)))
            case MemoryError():
                limit = self.scope.environment.setup.memory_mb
                error.args = (f"The worker passed its memory limit, worker_memory_mb = {limit}.",)
        if not self.slides and (reason := try_later_of(error)):
            self._postpone_unfinished(reason)
            return reason
        blame = self.judge.blame(error, has_succeeded=self.parts.has_succeeded)
        self.scope.keep_error((failure := traced_failure_of(error)).cause, error)
        return Failed(failure, blame or ("one request" if self.is_one_request_at_fault else "chunk"))

    def _postpone_unfinished(self, reason: TryLater) -> None:
        """Postpone the current chunk's requests that have no outcome yet."""
        settled = {number for part in self.parts.items for number in spans.unpack(part.outcomes.numbers)}
        results = Results()
        if numbers := [number for number in self.cursor.numbers if number not in settled]:
            for number in numbers:
                results.postpone(number, reason)
            self.parts.add(results.as_transaction_result(numbers, self.scope.repeats.called_out))

    def fail_job(self, error: BaseException) -> None:
        """Have the report say that the whole job has failed with this error."""
        self._early_end = Failed(traced_failure_of(error), "job")

    def end_early(self, end: End) -> None:
        self._early_end = end

    def ask_permit(self, count: int) -> Answer:
        """Ask when the rate limit allows `count` more requests. Wait between transactions, so as to hold no lock."""
        return self.link.ask(Permit(count)) if self.order.spec.options.rate_limit else _AT_ONCE

    def begin_chunk(self, numbers: list[int]) -> None:
        self.cursor.advance(numbers)
        self.governor.begin_chunk(len(numbers))
        self.is_one_request_at_fault = False

    def transact_chunks(self, work: Work) -> None:
        """Run each chunk in a transaction of its own, stopping early on an error, a stop request or a slow chunk."""
        worker_thread = self.worker_thread(0)
        for id, numbers in self.cursor.chunks.items():
            self.begin_chunk(numbers)
            if not (permit := self.ask_permit(len(numbers))).granted:
                self._early_end = RateLimited(permit.wait_s)
                return
            if permit.wait_s:
                time.sleep(permit.wait_s)
            began_s = time.monotonic()
            part = self.transact(work, worker_thread, id=id)
            statuses = part.outcomes.statuses
            if self._needs_resizing(len(statuses), time.monotonic() - began_s):
                return
            if len(statuses) < len(numbers) or part.try_later or self.scope.needs_new_attempt:
                return
            if part.outcomes.failures and self._may_stop_for_failures():
                return
            if self.elapsed_ms() > 2 * CHUNK_GROUP_MS or self.parts.is_full or self.link.stop_requested():
                return

    def _may_stop_for_failures(self) -> bool:
        options = self.order.spec.options
        has_threshold = options.max_failures is not None or options.max_failure_ratio is not None
        return has_threshold or Phase.ON_ERROR in self.scope.code.methods

    def _needs_resizing(self, requests: int, seconds: float) -> bool:
        """Note what a self-sizing chunk has cost, and tell whether the next must be smaller."""
        options = self.order.spec.options
        if options.batch_size != "auto":
            return False
        self._last_chunk = ChunkCost(requests, seconds * 1000, most := self.governor.most_within_limits(requests))
        return seconds > TOO_SLOW * (options.chunk_time_s or 0) or (most or requests) < requests

    def transact(
        self, work: Work, worker_thread: WorkerThread, *, id: int = WHOLE, instance: Callable[[], Job] | None = None
    ) -> TransactionResult:
        """Run `work` in a transaction and commit it, starting over after a restart or a few conflicts.

        `id` identifies the transaction's receipt within the attempt. `instance` makes the job instance for each try.
        """
        called_out: set[int] = set()
        worker_thread.answers = Answers(is_batch=self.order.spec.kind is Kind.BATCHABLE)
        try:
            return self._run_until_committed(work, worker_thread, id, instance, called_out)
        finally:
            worker_thread.answers = Answers()
            self.scope.repeats.called_out.update(called_out)

    def _run_until_committed(
        self, work: Work, worker_thread: WorkerThread, id: int, instance: Callable[[], Job] | None, called_out: set[int]
    ) -> TransactionResult:
        conflicts: list[SerializationConflict] = []
        while True:
            self.scope.repeats.in_doubt.update(called_out)
            worker_thread.answers.run_again()
            began_s = time.monotonic()
            unit = UnitOfWork(
                self.scope, worker_thread, instance() if instance else self.scope.new_instance(self.parts.state)
            )
            unit.transaction.conflicts = () if self.scope.mode.calls_out else conflicts
            try:
                return self._commit(unit, work, id)
            except (RestartTransaction, LockTimeout, SerializationConflict) as interruption:
                self.governor.refund(unit.spent)
                if isinstance(interruption, RestartTransaction):
                    continue
                if isinstance(interruption, SerializationConflict):
                    conflicts = [*conflicts, interruption.with_traceback(None)]
                    interruption.is_brief = time.monotonic() - began_s <= (self.order.spec.options.lock_timeout_s or 1)
                    runs_again = self._runs_again(unit, conflicts, has_called_out=bool(called_out or unit.calls))
                else:
                    runs_again = isinstance(interruption, OwnLockBusy) and not self.link.stop_requested()
                if not runs_again:
                    self._blocked_request = unit.transaction.request or None
                    raise
            finally:
                called_out |= unit.calls.requests()
            self.link.progress()
            time.sleep(random.uniform(0, min(1, 0.005 * 2 ** len(conflicts))))

    def _runs_again(self, unit: UnitOfWork, conflicts: list[SerializationConflict], *, has_called_out: bool) -> bool:
        """Decide whether a transaction that has met a conflict runs again at once, as it is."""
        if has_called_out and len(unit.records) <= 1:
            if len(conflicts) == MAX_CONFLICTS:
                raise Conflict(f"It collided with other transactions {MAX_CONFLICTS} times: {conflicts[-1]}.") from None
            return True
        # Locking the row first would keep others waiting for as long as the chunk takes, so a slow one is split.
        is_slow = len(unit.records) > 1 and not conflicts[-1].is_brief
        return len(conflicts) < _TRIES_TO_COMMIT and (has_called_out or not is_slow)

    def _commit(self, unit: UnitOfWork, work: Work, id: int) -> TransactionResult:
        """Run `work` once, commit it with a receipt, and add its result to the report."""
        try:
            try:
                part = work(unit)
            finally:
                unit.check()  # An interruption takes precedence, since job code may have turned it into another error.
            part.id, part.sequence = id, next(self.parts.sequence)
            if self.scope.repeats.repeated:  # The receipt must have these too, in case the report is lost.
                repeated = self.scope.repeats.repeated_within(part.outcomes.numbers)
                part.outcomes.repeated = spans.union([part.outcomes.repeated, repeated])
            if self.order.spec.stateful and (state := to_state(unit.instance)) != self.parts.state:
                part.state = state
            # The receipt includes earlier transactions that wrote nothing, since its state reflects their work.
            # A sliding attempt may report those meanwhile, and they must not be recorded twice.
            in_receipt = [part] if self.slides else [*self.parts.unreceipted, part]
            wrote = unit.commit(part, lambda: self._receipt(id, in_receipt))
        except BaseException as error:
            if isinstance(error, CommitInDoubt):
                self._doubt = error
            unit.close()
            raise
        self.parts.add(part, receipted=in_receipt if wrote else [])
        with suppress(Exception):  # The transaction has committed, so an error here must not make it look failed.
            unit.close()
        unit.run_after_commit()
        return part

    def _receipt(self, id: int, parts: list[TransactionResult]) -> ReceiptRow:
        order = self.order
        body = encode_receipt(parts, *self.governor.usage(), self.scope.code)
        return ReceiptRow(order.attempt, id, order.uid, self._position, body)

    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self.began_s) * 1000)


def _can_slide(order: RunAttempt, scope: JobScope) -> bool:
    """Tell whether the next chunk may begin before this one has ended. Chunk hooks, limits and rests forbid that."""
    options, has_hooks = order.spec.options, not {"before_chunk", "after_chunk"}.isdisjoint(scope.code.methods)
    needs_end = has_hooks or scope.environment.setup.ceilings or options.rest_ratio or order.is_probe
    return order.phase is Phase.CHUNK and options.concurrency > 1 and not needs_end


def blocked_by(error: LockTimeout | SerializationConflict, request: int | None) -> Blocked:
    if isinstance(error, SerializationConflict):
        return Blocked("conflict", request)
    return Blocked("table") if error.is_on_table or isinstance(error, OwnLockBusy) else Blocked("row", request)
