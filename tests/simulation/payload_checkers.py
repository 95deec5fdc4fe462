"""The invariants of what the ledger keeps for a time and then erases: calls, webhooks, changes and whole jobs."""

from collections import Counter, defaultdict

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.changes import BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT
from batchwright_projections import replay
from batchwright_projections.rows import TABLES
from tests.simulation.checkers import ENDED, Checker
from tests.simulation.disk import finish


def _erased_jobs(event):
    """Return the jobs whose payloads the event erases."""
    if isinstance(event.body, e.LedgerPruned):
        return event.body.jobs
    return [event.job] if isinstance(event.body, e.PayloadsErased) else []


class Remembered(Checker):
    """A request gets its remembered values whenever it runs again, and they are erased once it cannot need them."""

    def __init__(self, world):
        super().__init__(world)
        self._positions = defaultdict(dict)  # They are listed by job and then by request.

    def on_event(self, event):
        kept = self._positions[event.job]
        match body := event.body:
            case e.CallRemembered():
                kept.setdefault(body.number, []).append(event.position)
            case e.AttemptStarted() if kept and (numbers := kept.keys() & spans.unpack(body.numbers)):
                given = self.world.order_for(event).chunk.prior_attempts
                for number in numbers:
                    self.require(number in given and given[number].remembered_at == kept[number], event)
                    self.require(all(position in self.world.disk.payloads for position in kept[number]), event)
            case e.RequestsEnded() if kept:
                letters = zip(spans.unpack(body.outcomes.numbers), body.outcomes.statuses, strict=True)
                self._require_erased(kept, [number for number, letter in letters if letter in "SK"])
            case e.RequestsReopened(forget=True):
                self._require_erased(kept, [number for each in body.numbers.values() for number in spans.unpack(each)])
            case e.InputCorrected():
                self._require_erased(kept, [body.number])

    def on_accepted(self, ticket):
        stored = [event.body.number for event in ticket.events if isinstance(event.body, e.CallRemembered)]
        self.require(stored == [number for number, _ in getattr(ticket.command, "values", [])], ticket.command)

    def _require_erased(self, kept, numbers):
        for position in (position for number in numbers for position in kept.pop(number, [])):
            self.require(position not in self.world.disk.payloads, position)


class Budgets(Checker):
    """No budget is passed, an amount that is refused stops its job, and a job has spent what was granted."""

    def __init__(self, world):
        super().__init__(world)
        self._budgets, self._spent = {}, defaultdict(Counter)
        self._stopping, self._stopped = set(), set()  # A job that has stopped counts as stopping until the turn ends.

    def on_event(self, event):
        match body := event.body:
            case e.JobSubmitted():
                self._budgets[event.job] = body.spec.options.budget or {}
            case e.OptionsChanged():
                self._budgets[event.job] = body.options.budget or {}
            case e.AmountSpent():
                spent, name = self._spent[event.job], body.name.lower()
                spent[name] += body.amount
                self.require(spent[name] <= self._budgets[event.job].get(name, spent[name]), event)
            case e.StopRequested():
                self._stopping.add(event.job)
                self._stopped.discard(event.job)
            case e.StatusChanged() if body.status in (*ENDED, "Paused"):
                self._stopped.add(event.job)

    def on_accepted(self, ticket):
        if asked := getattr(ticket.command, "amounts", None):
            granted = [(each.body.name, each.body.amount) for each in ticket.events if each.body.TYPE == "job.spent"]
            self.require(granted == asked[: len(granted)], ticket.command)
            self.require(granted == asked or ticket.command.job in self._stopping, ticket.command)

    def after_turn(self):
        self._stopping -= self._stopped
        self._stopped.clear()

    def at_end(self):
        for job in map(self.world.job, self.world.ids):
            self.require(sum(job.output.spent.values()) == self._spent[job.id].total(), job)


class Webhooks(Checker):
    """A pause or an end commits with one webhook for each receiver that wants it, whose body stays until sent."""

    def __init__(self, world):
        super().__init__(world)
        self._owed, self._unsent = Counter(), {}

    def on_event(self, event):
        receivers = self.world.policy.webhooks
        match body := event.body:
            case e.StatusChanged(status="Paused"):
                self._owed.update((event.job, id, "paused") for id, on in receivers.items() if "paused" in on)
            case e.StatusChanged() if body.status in ENDED:
                for id, on in receivers.items():
                    if "ended" in on or ("unsuccessful" in on and body.outcome != "Success"):
                        self._owed[event.job, id, "ended"] += 1
            case e.WebhookQueued():
                self._unsent[event.position] = event
                if body.about == "waiting":
                    self.require("waiting" in receivers[body.receiver], event)
                else:
                    self._owed[event.job, body.receiver, body.about] -= 1
            case e.WebhookEnded():
                self.require(self._unsent.pop(body.queued_at, None), event)

    def after_turn(self):
        self.require(not any(self._owed.values()), self._owed)
        self._owed.clear()
        for position, event in self._unsent.items():
            self.require(position in self.world.disk.payloads, event)


class Undos(Checker):
    """A job is undone once, after its end, with all its changes at hand, and then never runs again."""

    def __init__(self, world):
        super().__init__(world)
        self._ended, self._undone, self._erased, self._changes = set(), set(), set(), defaultdict(list)
        self._unread = {}  # Maps each undo that has yet to read its job's changes to that job.

    def on_event(self, event):
        id = event.job
        match body := event.body:
            case e.StatusChanged():
                self.require(id not in self._undone and id not in self._erased, event)
                self._ended.discard(id)
                if body.status in ENDED:
                    self._ended.add(id)
                    self._unread.pop(id, None)
            case e.ChangesRecorded():
                self._changes[id].append(event.position)
            case e.UndoSubmitted():
                self.require(id in self._ended and id not in self._undone and id not in self._erased, event)
                self._undone.add(id)
                self._unread[body.undo] = id
            case e.JobPrepared():
                self._unread.pop(id, None)
        for erased in [id] if isinstance(body, e.ChangesErased) else _erased_jobs(event):
            self.require(erased not in self._unread.values(), event)
            self.require(not any(at in self.world.disk.payloads for at in self._changes.pop(erased, [])), event)
            self._erased.add(erased)

    def after_turn(self):
        for id in self._unread.values():
            self.require(all(position in self.world.disk.payloads for position in self._changes[id]), id)


class Rounds(Checker):
    """An undo that completes by itself has tried each blocked row again since it last restored another."""

    def __init__(self, world):
        super().__init__(world)
        self._undos, self._limited = set(), set()
        self._blocked, self._advanced_at = defaultdict(dict), {}

    def on_event(self, event):
        id = event.job
        match body := event.body:
            case e.JobSubmitted() if body.spec.undoes:
                self._undos.add(id)
            case _ if id not in self._undos:
                pass
            case e.RequestsEnded():
                if set(body.outcomes.statuses) & set("SK"):
                    self._advanced_at[id] = event.position
                for failure in body.outcomes.failures:
                    if failure.cause in (BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT):
                        numbers = set(spans.unpack(failure.numbers)) - body.retry_at.keys()
                        self._blocked[id].update(dict.fromkeys(numbers, event.position))
            case e.RequestsReopened():
                for number in (number for each in body.numbers.values() for number in spans.unpack(each)):
                    self._blocked[id].pop(number, None)
            case e.StopRequested(reason="TimeLimit"):
                self._limited.add(id)
            case e.StatusChanged(status="Completed") if id not in self._limited:
                self.require(all(at > self._advanced_at.get(id, 0) for at in self._blocked[id].values()), event)


class Pruning(Checker):
    """Only ended jobs are pruned, nothing of them is left, and a replay of what remains gives the stored rows."""

    def __init__(self, world):
        super().__init__(world)
        self._statuses, self._has_pruned = {}, False

    def on_event(self, event):
        disk, erased = self.world.disk, _erased_jobs(event)
        if isinstance(event.body, e.StatusChanged):
            self._statuses[event.job] = event.body.status
        for id in erased:
            self.require(self._statuses[id] in ENDED, event)
            self.require(not any(disk.written[position - 1].job == id for position in disk.payloads), event)
        if isinstance(event.body, e.LedgerPruned):
            self._has_pruned = True
            self.require(not any(scope in erased for _, scope, _ in disk.stored), event)
            self.require(not any(entry.data for entry in disk.log.values() if entry.job in erased), event)
            self.require(not any(entry.job in self.world.ids for entry in disk.written[: event.body.cut]), event)
            self.require(all(position in disk.log for position in disk.payloads), event)

    def at_end(self):
        if not self._has_pruned:
            return
        disk = self.world.disk
        again = replay.Replay(disk, None, finish(replay.last_pruning(disk)).position)
        finish(again.run())
        replayed = again.rows.flush().rows
        for key in (replayed.keys() | disk.stored.keys()) - {replay.VERSION_ROW}:
            self.require(self._row(key, replayed) == self._row(key, disk.stored), key)

    def _row(self, key, rows):
        table = TABLES[key[0]]
        return table.decode(rows[key]) if rows.get(key) else table.blank and table.blank()


CHECKERS = [Remembered, Budgets, Webhooks, Undos, Rounds, Pruning]
