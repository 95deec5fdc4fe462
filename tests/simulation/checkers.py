"""The simulation's invariants. Each checker keeps its own account of the events, and uses no code of the engine."""

from collections import Counter, defaultdict
from zoneinfo import ZoneInfo

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.options import Until, Window
from batchwright_events.types import Spec
from batchwright_projections.folds.order import FOLDS
from batchwright_projections.rows import TABLES, Rows

ACTIVE = {"Queued", "Preparing", "Processing"}
ENDED = {"Completed", "Failed", "Aborted"}


class Broken(AssertionError):
    pass


class Checker:
    def __init__(self, world):
        self.world = world

    def require(self, condition, about):
        if not condition:
            raise Broken(f"{type(self).__name__}: {about}")

    def on_event(self, event):
        pass

    def on_accepted(self, ticket):
        pass

    def after_turn(self):
        pass

    def at_end(self):
        pass


class Caps(Checker):
    """The limits on slots, active jobs, the flex queue, Preparing and locks are never exceeded."""

    def __init__(self, world):
        super().__init__(world)
        self._specs, self._statuses, self._running = {}, {}, set()

    def on_event(self, event):
        match body := event.body:
            case e.JobSubmitted():
                self._specs[event.job] = body.spec
            case e.AttemptStarted():
                self._running.add(body.attempt)
                self.require(len(self._running) <= self.world.policy.slots, event)
            case e.RequestsEnded(goes_on=True):
                self.require(body.attempt in self._running, event)
            case e.AttemptEnded() | e.AttemptLost():
                self._running.discard(body.attempt)
            case e.StatusChanged():
                self._statuses[event.job] = body.status
                batch = Counter(status for id, status in self._statuses.items() if self._specs[id].kind != "Queueable")
                locked = [
                    id for id, status in self._statuses.items() if status in ACTIVE and self._specs[id].options.lock
                ]
                self.require(sum(batch[status] for status in ACTIVE) <= self.world.policy.slots, event)
                self.require(batch["Holding"] <= self.world.policy.flex_queue, event)
                self.require(batch["Preparing"] <= 1 and len(locked) <= 1, event)


class Transitions(Checker):
    """Jobs make only the allowed status changes, and chunks start only while their job is Processing."""

    FORWARD = {
        "New": {"New", "Holding"},
        "Scheduled": {"Holding", "Failed"},
        "Holding": {"Queued"},
        "Queued": {"Preparing", "Processing"},
        "Preparing": {"Processing", "Failed"},
        "Processing": {"Completed", "Failed"},
    }

    def __init__(self, world):
        super().__init__(world)
        self._statuses = defaultdict(lambda: "New")

    def on_event(self, event):
        before = self._statuses[event.job]
        if isinstance(event.body, e.StatusChanged):
            if before in self.FORWARD:
                self.require(event.body.status in {*self.FORWARD[before], "Scheduled", "Paused", "Aborted"}, event)
            else:
                allowed = {"Holding", "Scheduled"} | ({"Aborted"} if before == "Paused" else set())
                self.require(event.body.status in allowed, event)
                self.require(event.actor == "user" or event.body.status == "Aborted", event)
            self._statuses[event.job] = event.body.status
        elif isinstance(event.body, e.AttemptStarted) and event.body.numbers:
            self.require(before == "Processing", event)


class Waits(Checker):
    """No chunk starts before its job's date or its predecessor's success, outside its window or past its limit."""

    def __init__(self, world):
        super().__init__(world)
        self._options, self._outcomes, self._began = {}, defaultdict(set), {}

    def on_event(self, event):
        id, options = event.job, self._options.get(event.job)
        match body := event.body:
            case e.JobSubmitted(spec=Spec(options=options)) | e.OptionsChanged(options=options):
                self._options[id] = options
            case e.RunStarted():
                self._began.pop(id, None)
            case e.StatusChanged():
                self._outcomes[id].add(body.outcome)
                if body.status == "Holding":
                    self.require(event.at >= (options.scheduled_at or event.at), event)
                    self.require(not options.after or "Success" in self._outcomes[options.after], event)
                if body.status in ("Preparing", "Processing"):
                    self._began.setdefault(id, event.at)
            case e.AttemptStarted() if body.numbers:
                self.require(self._is_in_time(options.time_limit, self._began[id], event.at), event)

    def _is_in_time(self, limit, began, at):
        if isinstance(limit, Window):
            time = f"{at.astimezone(ZoneInfo(limit.timezone)):%H:%M}"
            return time >= limit.opens or time < "03:30"  # The night the clocks change, 02:30 becomes 03:30.
        return not limit or (
            at < limit.at if isinstance(limit, Until) else (at - began).total_seconds() < limit.seconds
        )


class Outcomes(Checker):
    """Each request has one outcome until it is reopened, and a job's counts add up to those outcomes."""

    def __init__(self, world):
        super().__init__(world)
        self.letters, self._touched = defaultdict(dict), set()

    def on_event(self, event):
        letters = self.letters[event.job]
        self._touched.add(event.job)
        if isinstance(body := event.body, e.RequestsEnded):
            for number, letter in zip(spans.unpack(body.outcomes.numbers), body.outcomes.statuses, strict=True):
                self.require(number not in letters, event)
                if number not in body.retry_at and letter != "P":
                    letters[number] = letter
        elif isinstance(body, e.RequestsReopened):
            for number in (number for numbers in body.numbers.values() for number in spans.unpack(numbers)):
                self.require(letters.pop(number, None) == "F", event)

    def after_turn(self):
        for job in filter(None, map(self.world.job, self._touched)):
            counted = Counter(self.letters[job.id].values())
            self.require(
                [counted[letter] for letter in "SFK"] == [job.counts.succeeded, job.counts.failed, job.counts.skipped],
                job,
            )
            self.require(
                job.pending >= 0 and (job.status != "Completed" or job.pending == job.progress.chunks_ahead == 0), job
            )
        self._touched = set()


class Writes(Checker):
    """Nothing is written twice, and the requests that wrote are as many as those that succeeded."""

    def __init__(self, world):
        super().__init__(world)
        self._succeeded = Counter()

    def on_event(self, event):
        if isinstance(event.body, e.RequestsEnded):
            self._succeeded[event.job] += event.body.outcomes.statuses.count("S")

    def after_turn(self):
        writes = self.world.workers.writes
        self.require(max(writes.values(), default=0) <= 1, writes.most_common(1))

    def at_end(self):
        written = Counter(key[0] for key in self.world.workers.writes if len(key) == 2)
        self.require(written == self._succeeded, (written, self._succeeded))


class Replay(Checker):
    """The stored rows, after caching, failed commits and restarts, equal those folded straight from the log."""

    def __init__(self, world):
        super().__init__(world)
        self._rows, self._position = Rows(), 0

    def after_turn(self):
        for entry in self.world.disk.written[self._position :]:
            event, self._position = entry.event(), entry.position
            for fold in FOLDS:
                fold(self._rows, event)
        for key, data in self._rows.flush().rows.items():
            stored = self.world.disk.stored.get(key)
            self.require(
                stored == data or (stored and data and TABLES[key[0]].decode(stored) == TABLES[key[0]].decode(data)),
                key,
            )


class Restores(Checker):
    """After a restore, a job from the backup runs nothing but its closing hooks until a user has allowed repeats."""

    def __init__(self, world):
        super().__init__(world)
        self._barred, self._started = set(), []

    def on_event(self, event):
        if isinstance(event.body, e.LedgerRestored):
            self._barred = set(self.world.ids)
        elif isinstance(event.body, e.AttemptStarted) and event.body.phase not in ("on_error", "on_end"):
            self._started.append(event)

    def on_accepted(self, ticket):
        if getattr(ticket.command, "allow_repeats", False):
            self._barred.discard(ticket.command.job)

    def after_turn(self):
        while self._started:
            event = self._started.pop()
            self.require(event.job not in self._barred, event)


class Ending(Checker):
    """Every job has ended by the end of the simulation, with no attempt left open."""

    def at_end(self):
        for job in map(self.world.job, self.world.ids):
            self.require(job.status in ENDED and not job.attempts, job)


CHECKERS = [Caps, Transitions, Waits, Outcomes, Writes, Replay, Restores, Ending]
