"""The real commit loop, engine and folds in a world with no I/O, where one seed decides all that happens."""

import random
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from unittest.mock import patch

from batchwright.app import backup
from batchwright.engine.state import NEVER, Policy
from batchwright.refusal import Refusal
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.feeds import Feeds
from batchwright.runtime.orders import plan_attempt
from batchwright_events import bodies as e
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.lookup import Missing
from tests.simulation import checkers, payload_checkers
from tests.simulation.checkers import Broken
from tests.simulation.chores import Chores
from tests.simulation.disk import Disk, finish
from tests.simulation.users import Users
from tests.simulation.workers import Workers

CHECKERS = [*checkers.CHECKERS, *payload_checkers.CHECKERS]

_TURNS_TO_SETTLE = 20_000
_RECEIVERS = [{}, {"all": ["ended", "paused", "waiting"]}, {"a": ["paused", "waiting"], "b": ["unsuccessful"]}]

_decode_job = lru_cache(32)(JOBS.decode)


class World:
    def __init__(self, seed):
        self.chance, self.at, self.disk = random.Random(seed), datetime(2026, 3, 28, 21, tzinfo=UTC), Disk()
        self.policy = Policy(
            slots=self.chance.randint(1, 4),
            flex_queue=self.chance.randint(1, 4),
            webhooks=self.chance.choice(_RECEIVERS),
        )
        self.users, self.workers, self.chores = Users(self), Workers(self), Chores(self)
        self.checkers = [checker(self) for checker in CHECKERS]
        self.injects_faults, self.wake_at = True, self.at
        self.ids = []  # The jobs that have not been pruned.
        self.boot()

    def now(self):
        return self.at

    def job(self, id):
        """Return the job's stored row, or None if it has been pruned."""
        return (data := self.disk.stored.get(("jobs", id, 0))) and _decode_job(data)

    def order_for(self, event):
        """Return the order that a worker would get for an attempt that this event has just started or extended."""
        state = self.loop.state
        return finish(state.rows.resolve(plan_attempt, state, event.job, event.body, event.position)).order

    def boot(self):
        """Start a new commit loop on the same disk, as after a crash."""
        self.loop = self._new_loop(self.policy, runs_all_jobs=True)
        self.loop.listeners.append(self._tell_workers)
        self._tickets, self.wake_at = [], self.at
        self.workers.on_service_crash()
        self.chores.on_service_crash()

    def restore(self):
        """Restore a backup that was taken just now. The attempts in flight have run further than it knows."""

        def new_loop(store, head, policy, clock, feeds, *, runs_all_jobs):
            return self._new_loop(policy, runs_all_jobs=runs_all_jobs)

        self.disk.is_full = False
        self.workers.on_restore()
        with patch.object(backup, "CommitLoop", new_loop):
            finish(backup._mark_restored(self.disk, "user", self.policy.webhooks))
        for checker in self.checkers:
            checker.after_turn()
        self.boot()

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
                for checker in () if ticket.error else self.checkers:
                    checker.on_accepted(ticket)
        for checker in self.checkers:
            checker.after_turn()

    def run(self, steps):
        weights = {
            self.users.act: 20,
            self.workers.act: 70,
            self.chores.act: 7,
            self._pass_time: 8,
            self.boot: 1,
            self._break_disk: 1,
            self.chores.begin_pruning: 1.5,
            self.restore: 0.15,
        }
        for act in self.chance.choices(list(weights), list(weights.values()), k=steps):
            act()
            if self.chance.random() < 0.8:  # Otherwise this step's commands share a commit with the next step's.
                self._turn_if_woken()
                self.disk.is_full &= self.chance.random() < 0.5
        self._run_until_idle()
        for checker in self.checkers:
            checker.at_end()

    def _new_loop(self, policy, *, runs_all_jobs):
        head = finish(self.disk.head())
        loop = CommitLoop(self.disk, head, policy, self, Feeds(self.disk), runs_all_jobs=runs_all_jobs)
        loop.state.boot = f"{self.chance.getrandbits(32):x}"
        loop.listeners.append(self._on_event)
        return loop

    def _turn_if_woken(self):
        """Take a turn only if a command or a wake-up is due, so that a wake-up that the scheduler forgot shows."""
        if is_woken := bool(self._tickets) or self.wake_at <= self.at:
            self.turn()
        return is_woken

    def _run_until_idle(self):
        """Stop injecting faults, and go on until nothing is left to happen."""
        self.injects_faults = self.disk.is_full = False
        for _ in range(_TURNS_TO_SETTLE):
            if not (self._turn_if_woken() or self.workers.act() or self.chores.act() or self.users.unblock_jobs()):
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
        if isinstance(event.body, e.JobSubmitted):
            self.ids.append(event.job)
        elif isinstance(event.body, e.LedgerPruned):
            self.ids = [id for id in self.ids if id not in event.body.jobs]
        self.chores.on_event(event)
        for checker in self.checkers:
            checker.on_event(event)

    async def _tell_workers(self, event):
        self.workers.on_event(event)
