"""The dispatcher, which acts on committed events: it hands attempts to workers, stops them, and records their end."""

import math
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from batchwright.engine.commands import reports
from batchwright.engine.commands.calls import StoreCalls
from batchwright.engine.commands.sliding import ExtendAttempt
from batchwright.engine.commands.submissions import CheckChained
from batchwright.engine.commands.throttling import UpdateThrottle
from batchwright.engine.state import Command, NoOp
from batchwright.protocol import messages as p
from batchwright.protocol import report
from batchwright.refusal import Invalid, Unavailable
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.orders import Orders, Plan, plan_attempt, plan_throttle_question
from batchwright.runtime.rate_limits import RateLimiter
from batchwright.runtime.recovery import Recovery, settle_order
from batchwright.settings import Settings
from batchwright.supervisor.code import CodePins
from batchwright.supervisor.pool import NoWorker, WorkerCall, Workers
from batchwright.supervisor.processes import Worker, WorkerDied, WorkerGone
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Event, LedgerError, LedgerUnreachable
from batchwright_events.statuses import Loss, Phase, Status
from batchwright_events.store import Store
from batchwright_events.tasks import task_group
from batchwright_events.types import Failure, Wait
from batchwright_projections.folds.job_row import JOBS, Job

_RECOVERY_GRACE_S = 5
_THROTTLE_INTERVAL_S = 1


class _AttemptCall(WorkerCall):
    """An attempt that is running in a worker, and the answers to what the worker asks meanwhile."""

    order: p.RunAttempt

    def __init__(self, dispatcher: "Dispatcher", order: p.RunAttempt, timeout_s: float) -> None:
        super().__init__(order, timeout_s, job=order.job_id, thread=order.thread, attempt=order.attempt)
        self._dispatcher = dispatcher
        self.grace = anyio.CancelScope()  # Its deadline is set when the attempt is asked to stop.
        self.extension: Plan | None = None

    async def handle_notice(self, notice: p.StorePages | p.Question, worker: Worker) -> None:
        job, attempt, dispatcher = self.order.job_id, self.order.attempt, self._dispatcher
        match notice:
            case p.StorePages():
                await dispatcher.record(reports.StoreRecords(job, attempt, notice.pages))
            case p.Declare():
                is_recorded = await dispatcher.record(reports.DeclareWrites(job, attempt, notice.database, notice.url))
                await worker.send(p.Answer(is_recorded))
            case p.Permit():
                await worker.send(dispatcher.permit(self.order, notice.count))
            case p.RecordCalls():
                events = await dispatcher.execute(StoreCalls(job, attempt, notice.values, notice.amounts))
                amounts = sum(isinstance(event.body, e.AmountSpent) for event in events or ())
                await worker.send(p.Answer(events is not None, amounts_granted=amounts))
            case p.ReadChanges():
                await worker.send(await dispatcher.orders.changes(self.order.spec.undoes or "", notice.after))
            case p.ReadLastSuccess():
                await worker.send(await dispatcher.orders.last_success(job))
            case p.CheckOptions():
                try:
                    await worker.send(p.Answer(await dispatcher.record(CheckChained(notice.options))))
                except Invalid as refusal:
                    await worker.send(p.Answer(granted=False, refusal=refusal.detail))
            case p.Slide():
                await worker.send(await self._slide(notice))

    async def _slide(self, notice: p.Slide) -> p.Answer:
        job, attempt, dispatcher = self.order.job_id, self.order.attempt, self._dispatcher
        has_news = notice.report.parts or notice.report.end != report.GoesOn()
        if has_news and not await dispatcher.record(reports.RecordReport(job, attempt, notice.report)):
            # The worker has let go of these outcomes, so only its receipts can still tell of them.
            raise WorkerGone("made a report that could not be recorded")
        may_go_on = await dispatcher.record(ExtendAttempt(job, attempt, notice.wants_chunk))
        plan, self.extension = self.extension, None
        return p.Answer(may_go_on, extension=await dispatcher.orders.complete(plan) if plan else None)


def _ending_after(call: _AttemptCall, problem: NoWorker | LedgerError) -> Command:
    """Return the command that ends an attempt for which the service could not get a worker or read the ledger."""
    job, attempt = call.order.job_id, call.order.attempt
    is_transient = isinstance(problem, NoWorker | LedgerUnreachable)
    if call.is_sent and call.order.phase is not Phase.START:  # Its worker may have committed something.
        return reports.LoseAttempt(job, attempt, Loss.CONNECTION if is_transient else Loss.CRASH, str(problem))
    # A damaged payload fails this job, and must not stop the others.
    damage = report.Failed(Failure("LedgerError", "LedgerError", str(problem)), "job")
    return reports.RecordReport(
        job, attempt, report.Report(end=report.Unavailable(str(problem)) if is_transient else damage)
    )


class Dispatcher:
    def __init__(
        self, loop: CommitLoop, store: Store, workers: Workers, local_workers: Workers, settings: Settings
    ) -> None:
        self._loop, self.orders, self._settings = loop, Orders(store), settings
        self._workers, self._recovery = workers, Recovery(local_workers, self.record, self._sleep_unless_stopping)
        self._tasks: TaskGroup | None = None
        self._calls: dict[str, _AttemptCall] = {}
        self._throttle_watches: dict[str, anyio.CancelScope] = {}
        self._rate_limiter, self._code = RateLimiter(), CodePins(local_workers)
        self._draining = anyio.Event()
        loop.listeners.append(self._on_event)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run attempts for the length of the block, and then give those in flight a grace period to end."""
        try:
            async with task_group() as self._tasks:
                yield
                grace_s = self._settings.stop_grace_s + _RECOVERY_GRACE_S
                self._tasks.cancel_scope.deadline = anyio.current_time() + grace_s
                await self._drain()
        finally:
            self._tasks = None

    async def _drain(self) -> None:
        """Start no more attempts, and ask the running ones to stop within the grace period."""
        self._loop.state.draining = True
        self._draining.set()
        for watch in self._throttle_watches.values():
            watch.cancel()
        for call in self._calls.values():
            self._stop(call, self._settings.stop_grace_s)
        await self._loop.offer(NoOp(), SYSTEM).done.wait()  # The turn under way may still start attempts.

    def _spawn(self, task: Callable[..., Coroutine[Any, Any, object]], *args: object) -> None:
        if self._tasks:  # Once the dispatcher has stopped, recovery at the next start does what is left.
            self._tasks.start_soon(task, *args)

    def permit(self, order: p.RunAttempt, count: int) -> p.Answer:
        """Answer a worker that asks whether its job's rate limit lets it start `count` requests."""
        limit = order.spec.options.rate_limit
        name = f"named {limit}" if isinstance(limit, str) else order.job_id
        rate = self._settings.rate_limits[limit] if isinstance(limit, str) else limit
        return self._rate_limiter.ask(name, rate or math.inf, count, self._loop.clock.now().timestamp())

    async def record(self, command: Command) -> bool:
        """Execute a command about an attempt, and return whether it was accepted."""
        return await self.execute(command) is not None

    async def execute(self, command: Command) -> list[Event] | None:
        """Execute a command about an attempt, and return its events, or None if it was not accepted.

        While the ledger cannot be written this keeps trying, so that no report is dropped. It gives up if the attempt
        is stale or the service is stopping.
        """
        while True:
            try:
                return await self._loop.execute(command)
            except reports.StaleAttempt:
                return None
            except (Unavailable, LedgerUnreachable):
                if not await self._sleep_unless_stopping(0.5):
                    return None

    async def _on_event(self, event: Event) -> None:
        """Start, stop or settle attempts as a committed event requires, and delete old receipts when that is due."""
        state = self._loop.state
        # The job is missing if the same turn has pruned it.
        if event.job is None or (job := state.rows.find(JOBS, event.job)) is None:
            return
        if isinstance(event.body, e.StatusChanged) and (watch := self._throttle_watches.pop(job.id, None)):
            watch.cancel()
        match body := event.body:
            case e.StatusChanged(wait=Wait(reason="replica_lag" | "throttle")) if not state.draining:
                watch = self._throttle_watches[job.id] = anyio.CancelScope()
                self._spawn(self._watch_throttle, plan_throttle_question(job), watch)
            case e.AttemptExtended():
                if call := self._calls.get(body.attempt):
                    call.extension = await state.rows.resolve(plan_attempt, state, job.id, body, event.position)
            case e.AttemptStarted():
                plan = await state.rows.resolve(plan_attempt, state, job.id, body, event.position)
                call = self._calls[body.attempt] = _AttemptCall(self, plan.order, self._settings.attempt_timeout_s)
                self._spawn(self._run_attempt, call, plan)
                if (job.stop.requested and job.stop.requested.status is Status.ABORTED) or state.draining:
                    self._stop(call, max(self._settings.stop_grace_s, 1))
            case e.StopRequested(status=status):
                self._stop_job(job, math.inf if status is Status.PAUSED else self._settings.stop_grace_s)
            case e.JobHeld(wait=wait):
                self._stop_job(job, self._settings.stop_grace_s if wait.reason == "window" else math.inf)
            case e.OptionsChanged() | e.JobSlowed(wait=Wait(reason="dependency")) if job.status is Status.PROCESSING:
                self._stop_job(job, math.inf)  # The next attempts pick up the new options or the wait.
            case e.AttemptLost():
                self._spawn(self._recovery.settle, job.id, settle_order(job, body.attempt))
            case e.StatusChanged() if job.ended_at or job.status is Status.PAUSED:
                self._rate_limiter.forget(job.id)
                self._code.forget(job.id)
        if sweep := self._recovery.sweep_after(job, event):
            self._spawn(self._recovery.send_order, sweep)

    async def _run_attempt(self, call: _AttemptCall, plan: Plan) -> None:
        """Run an attempt in a worker, and record its report or else that it was lost."""
        job, attempt = plan.order.job_id, plan.order.attempt
        ending: Command = reports.LoseAttempt(
            job, attempt, Loss.STOPPED, "It was told to stop, and did not end in time."
        )
        try:
            with call.grace:
                reply = await self._send(call, plan)
                self._code.unpin_if_never_ran(job, reply)
                ending = reports.RecordReport(job, attempt, reply)
        except WorkerDied as death:
            loss = Loss.CONNECTION if isinstance(death, WorkerGone) else Loss.CRASH
            ending = reports.LoseAttempt(job, attempt, loss, f"Its worker {death}.")
        except TimeoutError:
            limit = f"attempt_timeout_s = {self._settings.attempt_timeout_s:g}"
            ending = reports.LoseAttempt(
                job,
                attempt,
                Loss.TIMEOUT,
                f"It passed the time limit of an attempt, {limit}. {call.own_write}".rstrip(),
            )
        except (NoWorker, LedgerError) as problem:
            ending = _ending_after(call, problem)
        finally:
            del self._calls[attempt]
        await self.record(ending)

    async def _send(self, call: _AttemptCall, plan: Plan) -> report.Report:
        await self.orders.complete(plan)
        pinned = await self._code.pin(plan.order.job_id, plan.order.allowed_at)
        call.code, plan.order.code_time = pinned.code, pinned.time
        reply = await self._workers.send_order(call)
        assert isinstance(reply, report.Report)
        return reply

    async def _watch_throttle(self, plan: Plan, watch: anyio.CancelScope) -> None:
        """Ask a worker again and again whether a job must still wait. The questions take no slot and leave no event."""
        with watch:
            while await self._sleep_unless_stopping(_THROTTLE_INTERVAL_S):
                # If the question goes wrong, the job's next attempt asks it again, and records what happens.
                wait = None
                with suppress(WorkerDied, TimeoutError, NoWorker, LedgerError):
                    reply = await self._send(_AttemptCall(self, plan.order, self._settings.attempt_timeout_s), plan)
                    wait = reply.end.wait if isinstance(reply.end, report.Throttled) else None
                await self.record(UpdateThrottle(plan.order.job_id, wait))

    def _stop_job(self, job: Job, grace_s: float) -> None:
        for attempt in job.attempts:
            if call := self._calls.get(attempt):
                self._stop(call, grace_s)

    def _stop(self, call: _AttemptCall, grace_s: float) -> None:
        """Ask an attempt to stop, and give it up for lost if it has not ended within `grace_s`."""
        if call.order.phase is Phase.START:  # The start step only reads, so killing it loses nothing.
            grace_s = 0
        call.grace.deadline = min(call.grace.deadline, anyio.current_time() + grace_s)
        # The closing hooks are not asked to stop, because they would only be started again.
        if call.order.phase not in (Phase.ON_ERROR, Phase.ON_END):
            self._spawn(call.stop)

    async def _sleep_unless_stopping(self, seconds: float) -> bool:
        """Sleep and return True, or return False as soon as the service is stopping."""
        with anyio.move_on_after(seconds):
            await self._draining.wait()
        return not self._draining.is_set()
