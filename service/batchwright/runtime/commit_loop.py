"""The ledger's single writer.

Each turn decides the waiting commands, adds what the scheduler decides, and commits all the events together. Only then
does it tell listeners, watchers and the commands' senders.
"""

import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import anyio
import structlog

from batchwright.engine.commands.options import ChangeOptions
from batchwright.engine.scheduler.scheduler import Scheduler
from batchwright.engine.state import NEVER, Command, Policy, State
from batchwright.engine.webhooks import webhooks_for
from batchwright.refusal import Unavailable
from batchwright.runtime.clock import Clock
from batchwright.runtime.feeds import Feeds
from batchwright_events import bodies as e
from batchwright_events.event import SYSTEM, Draft, Event, Head, LedgerError, LedgerUnreachable, seal
from batchwright_events.store import Commit, Erasure, Store
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.order import fold
from batchwright_projections.rows import Rows

log = structlog.get_logger()

_EVENTS_AT_ONCE = 200  # Commits stay about this small, so that commands get in during a long retry or catch-up.
_RETRY_AFTER = timedelta(seconds=1)
# This commit leaves nothing behind. It finds out whether the ledger can be written again.
_TEST_WRITE = Commit(payloads=[(0, bytes(2**16))], erasures=[Erasure(None, 0, 0)])
_OUTCOME_UNKNOWN = (
    "The service stopped writing the ledger, and this command may or may not have been carried out. "
    "Check its effect before you send it again."
)
_MAKES_JOB_RUNNABLE = (e.JobSubmitted, e.StatusChanged, e.StopRequested)

Listener = Callable[[Event], Awaitable[None]]


@dataclass
class Ticket:
    """A command that has been queued and, once `done` is set, its events or its error."""

    command: Command
    actor: str
    done: anyio.Event = field(default_factory=anyio.Event)
    events: list[Event] = field(default_factory=list)
    error: Exception | None = None

    def answer(self, error: Exception | None) -> None:
        self.error = error
        self.done.set()


class CommitLoop:
    def __init__(
        self, store: Store, head: Head, policy: Policy, clock: Clock, feeds: Feeds, *, runs_all_jobs: bool
    ) -> None:
        self._store, self._head, self.clock, self._feeds = store, head, clock, feeds
        self.state = State(Rows(store), policy, secrets.token_hex(8), head.position, head.position)
        self.state.runnable_jobs = None if runs_all_jobs else set()
        self.listeners: list[Listener] = []  # The loop awaits each of them for every event that it has committed.
        self.fault: str | None = None  # While the ledger cannot be written, this says why.
        self._scheduler = Scheduler()
        self._inbox: deque[Ticket] = deque()
        self._wakeup = anyio.Event()
        self._events: list[Event] = []  # The current turn has applied these and not yet committed them.
        self._tickets: list[Ticket] = []
        self._closed = False

    async def execute(self, command: Command, actor: str = SYSTEM) -> list[Event]:
        """Queue a command, and return its events once they are durable. Cancelling the wait does not withdraw it."""
        if self._closed:
            raise Unavailable("The service is stopping.", "stopping")
        ticket = self.offer(command, actor)
        await ticket.done.wait()
        if ticket.error:
            raise ticket.error
        return ticket.events

    def offer(self, command: Command, actor: str) -> Ticket:
        """Queue a command for the next turn, without waiting for its answer."""
        self._inbox.append(ticket := Ticket(command, actor))
        self._wakeup.set()
        return ticket

    @property
    def has_commands(self) -> bool:
        return bool(self._inbox)

    def allow_to_run(self, job: str) -> None:
        """Add a job to those that may run, if this process runs only its own jobs."""
        if self.state.runnable_jobs is not None:
            self.state.runnable_jobs.add(job)
            self._scheduler.invalidate_placement()
            self._wakeup.set()

    def close(self) -> None:
        """Refuse new commands, and let `run` return once it has answered those that are queued."""
        self._closed = True
        self._wakeup.set()

    async def run(self) -> None:
        """Take a turn whenever a command arrives or the scheduler has something due, until the loop is closed."""
        wake_at = self.clock.now()
        try:
            while self._inbox or not self._closed:
                if not self._inbox:
                    is_idle = wake_at != NEVER and await self.state.rows.resolve(self._is_idle)
                    with self.clock.until(wake_at, is_idle=is_idle):
                        await self._wakeup.wait()
                self._wakeup = anyio.Event()
                wake_at = await self.turn()
        finally:
            self._closed = True
            self._feeds.discard_uncommitted()
            for ticket in (*self._tickets, *self._inbox):
                if not ticket.done.is_set():
                    ticket.answer(Unavailable(_OUTCOME_UNKNOWN, "no_leader"))

    async def turn(self) -> datetime:
        """Decide and commit one batch of events, and return the time at which the next turn is due."""
        tickets = self._tickets = []
        head_before, now = self._head, self.clock.now()
        # A command that arrives during this turn waits for the next, because `now` is from before its arrival.
        waiting = len(self._inbox)
        while len(tickets) < waiting and len(self._events) < _EVENTS_AT_ONCE:
            tickets.append(self._inbox.popleft())
            await self._decide(tickets[-1], now)
            if self._inbox:
                await self._run_scheduler(now)
        is_caught_up = await self._run_scheduler(now)
        events, self._events = self._events, []
        if (events or self.fault) and not await self._persist():
            self._roll_back_to(head_before)
            for ticket in tickets:
                ticket.answer(Unavailable(f"{self.fault} Nothing was changed.", "ledger_unwritable"))
            return now + _RETRY_AFTER
        for event in events:
            for listener in self.listeners:
                await listener(event)
        self._feeds.publish(events)
        for ticket in tickets:
            ticket.answer(ticket.error)
        self.state.rows.forget_unused()
        return await self.state.rows.resolve(self._scheduler.next_time, self.state, now) if is_caught_up else now

    async def _decide(self, ticket: Ticket, now: datetime) -> None:
        try:
            drafts = await self.state.rows.resolve(ticket.command.decide, self.state, now)
        except Exception as error:  # Deciding changes no state, so only the command's sender needs to know.
            ticket.error = error
            return
        # A change of options may end a job's wait. A command that has no service must not begin the job for that.
        lets_run = not isinstance(ticket.command, ChangeOptions)
        ticket.events = await self._apply(drafts, now, ticket.actor, lets_run=lets_run)

    async def _run_scheduler(self, now: datetime) -> bool:
        """Apply the scheduler's decisions until the commit is full. Return whether it has nothing more to do."""
        while len(self._events) < _EVENTS_AT_ONCE:
            drafts = await self.state.rows.resolve(self._scheduler.step, self.state, now)
            if not drafts:
                return True
            await self._apply(drafts, now, SYSTEM)
        return False

    async def _apply(self, drafts: list[Draft], now: datetime, actor: str, *, lets_run: bool = True) -> list[Event]:
        """Turn drafts into events and fold them into the rows in memory, ready for the next commit."""
        state, events = self.state, []
        webhooks: list[Draft] = []
        for draft in drafts:
            event, entry = seal(self._head, draft, now, actor)
            await fold(state.rows, event)
            self._head, state.position = Head(entry.position, entry.hash), entry.position
            state.rows.pending.entries.append(entry)
            if draft.payload is not None:
                state.rows.pending.payloads.append((event.position, draft.payload))
            self._scheduler.observe(event)
            if event.job:
                self._feeds.record_change(event, state.rows.get(JOBS, event.job))
                if lets_run and state.runnable_jobs is not None and isinstance(event.body, _MAKES_JOB_RUNNABLE):
                    state.runnable_jobs.add(event.job)
                if state.policy.webhooks:
                    webhooks += webhooks_for(event, state.rows.get(JOBS, event.job), state.policy.webhooks)
            events.append(event)
        self._events += events
        if webhooks:  # They share the commit with the events that they tell of, so a crash loses none.
            await self._apply(webhooks, now, SYSTEM)
        return events

    async def _persist(self) -> bool:
        """Commit the pending events and rows, and return whether that worked. If it did not, `fault` says why."""
        commit = self.state.rows.flush()
        try:
            await self._store.commit(commit if commit.entries else _TEST_WRITE)
        except LedgerUnreachable:
            raise
        except LedgerError as error:
            # A commit can report an error and still have happened, so look at where the ledger ends.
            if not commit.entries or await self._store.head() != self._head:
                if self.fault is None:
                    log.error("ledger cannot be written", error=str(error))
                self.fault = str(error)
                return False
        self.fault = None
        return True

    def _roll_back_to(self, head: Head) -> None:
        """Forget everything after `head` when a commit has failed, so that memory is not ahead of the ledger."""
        self._head, self.state.position, self.state.rows = head, head.position, Rows(self._store)
        self._scheduler.invalidate_placement()
        self._feeds.discard_uncommitted()

    def _is_idle(self) -> bool:
        queue = self.state.queue
        return not any(job.attempts for job in self.state.jobs(queue.active + queue.stopping))
