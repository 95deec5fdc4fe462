"""The real commit loop, engine and folds in a world with no I/O, where one seed decides all that happens."""

import random
from datetime import UTC, datetime, timedelta

from batchwright.engine.state import NEVER, Policy
from batchwright.refusal import Refusal
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.feeds import Feeds
from batchwright_events.event import GENESIS, Head, LedgerError
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.lookup import Missing
from tests.simulation.checkers import CHECKERS, Broken
from tests.simulation.users import Users
from tests.simulation.workers import Workers

_TURNS_TO_SETTLE = 20_000


class Disk:
    """An in-memory store, with only the methods that the commit loop uses."""

    def __init__(self):
        self.log, self.stored, self.is_full, self.misreports_next_commit = [], {}, False, False
        self.payloads = {}

    async def head(self):
        return Head(self.log[-1].position, self.log[-1].hash) if self.log else GENESIS

    async def rows(self, table, scope, numbers):
        return {number: data for number in numbers if (data := self.stored.get((table, scope, number)))}

    async def payload(self, position):
        return self.payloads.get(position)

    async def commit(self, commit):
        if self.is_full:
            raise LedgerError("The disk is full.")
        self.log += commit.entries
        self.payloads.update(commit.payloads)
        self.stored = {key: data for key, data in (self.stored | commit.rows).items() if data is not None}
        if self.misreports_next_commit:
            self.misreports_next_commit = False
            raise LedgerError("It has committed, and says that it has not.")


def finish(coroutine):
    """Run a coroutine to its end and return its result. Nothing in the simulation waits, so one step is enough."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("It waited.")


class World:
    def __init__(self, seed):
        self.chance, self.at, self.disk = random.Random(seed), datetime(2026, 3, 28, 21, tzinfo=UTC), Disk()
        self.policy = Policy(slots=self.chance.randint(1, 4), flex_queue=self.chance.randint(1, 4))
        self.users, self.workers = Users(self), Workers(self)
        self.checkers = [checker(self) for checker in CHECKERS]
        self.injects_faults, self.wake_at, self.ids = True, self.at, []
        self.boot()

    def now(self):
        return self.at

    def job(self, id):
        return JOBS.decode(self.disk.stored["jobs", id, 0])

    def boot(self):
        """Start a new commit loop on the same disk, as after a crash."""
        self.loop = CommitLoop(
            self.disk, finish(self.disk.head()), self.policy, self, Feeds(self.disk), runs_all_jobs=True
        )
        self.loop.state.boot = f"{self.chance.getrandbits(32):x}"
        self.loop.listeners.append(self._on_event)
        self._tickets, self.wake_at = [], self.at
        self.workers.on_service_crash()

    def send(self, command, actor="system", then=lambda ticket: None):
        self._tickets.append((self.loop.offer(command, actor), then))

    def turn(self):
        self.wake_at = finish(self.loop.turn())
        tickets, self._tickets = self._tickets, []
        for ticket, then in tickets:
            if not ticket.done.is_set():
                self._tickets.append((ticket, then))
            elif ticket.error and not isinstance(ticket.error, Refusal | Missing):
                raise ticket.error
            else:
                then(ticket)
        for checker in self.checkers:
            checker.after_turn()

    def run(self, steps):
        acts = [self.users.act, self.workers.act, self._pass_time, self.boot, self._break_disk]
        for _ in range(steps):
            self.chance.choices(acts, [20, 70, 8, 1, 1])[0]()
            if self.chance.random() < 0.8:  # Otherwise this step's commands share a commit with the next step's.
                self._turn_if_woken()
                self.disk.is_full &= self.chance.random() < 0.5
        self._run_until_idle()
        for checker in self.checkers:
            checker.at_end()

    def _turn_if_woken(self):
        """Take a turn only if a command or a wake-up is due, so that a wake-up that the scheduler forgot shows."""
        if is_woken := bool(self._tickets) or self.wake_at <= self.at:
            self.turn()
        return is_woken

    def _run_until_idle(self):
        """Stop injecting faults, and go on until nothing is left to happen."""
        self.injects_faults = self.disk.is_full = False
        for _ in range(_TURNS_TO_SETTLE):
            if not (self._turn_if_woken() or self.workers.act() or self.users.unblock_jobs()):
                if self.wake_at == NEVER:
                    return
                self.at = self.wake_at
        raise Broken("Ending: it never comes to rest.")

    def _pass_time(self):
        self.at += timedelta(seconds=self.chance.choice([0.01, 0.01, 1, 1, 5, 30, 3_600, 90_000, -40]))

    def _break_disk(self):
        self.disk.is_full = self.chance.random() < 0.7
        self.disk.misreports_next_commit = not self.disk.is_full

    async def _on_event(self, event):
        if event.body.TYPE == "job.submitted":
            self.ids.append(event.job)
        self.workers.on_event(event)
        for checker in self.checkers:
            checker.on_event(event)
