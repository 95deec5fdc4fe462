"""A model of the workers and the user's database. Reports get lost, come late and come twice."""

from collections import Counter
from decimal import Decimal
from itertools import count

from batchwright.engine.commands import reports
from batchwright.engine.commands.calls import StoreCalls
from batchwright.engine.commands.sliding import ExtendAttempt
from batchwright.engine.commands.throttling import UpdateThrottle
from batchwright.protocol import report as ends
from batchwright.protocol.receipt import WHOLE, Receipt, chunks_of
from batchwright.protocol.report import Prepared, Report, TransactionResult
from batchwright.refusal import Unavailable
from batchwright.runtime.recovery import settle_order
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.changes import BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT, COMES_LAST
from batchwright_events.statuses import Kind, Loss, Phase, Status
from batchwright_events.types import Failure, Outcomes, Page, Wait

_ONCE_A_RUN = (Phase.BEFORE_JOB, Phase.FINISH, Phase.AFTER_JOB, Phase.ON_END)


class Workers:
    def __init__(self, world):
        self._world, self._chance = world, world.chance
        self._tasks = []  # Each task is a generator, which takes one step whenever `act` picks it.
        self.receipts = {}  # None stands for a void receipt, which keeps its transaction from committing.
        self._sequence = count(1)
        self._windows = {}  # Each sliding attempt has its unfinished requests here.
        self.writes = Counter()  # A key is a job and a request number, or a job, a run and a step.

    def act(self):
        """Advance one task by a step, and return whether there was any task."""
        if not self._tasks:
            return False
        task = self._chance.choice(self._tasks)
        if next(task, "ended") == "ended":
            self._tasks.remove(task)
        return True

    def on_service_crash(self):
        """Drop the tasks that die with the service. Some workers do not notice the crash, and go on."""
        self._tasks = [task for task in self._tasks if task.__name__ == "_work" and self._chance.random() < 0.3]

    def on_restore(self):
        """Stop every task, and allow what the attempts in flight have written to be written again, as a user must."""
        self._tasks = []
        for job in map(self._world.job, self._world.ids):
            for attempt in job.attempts.values() if job.status is not Status.PAUSED else ():
                del self.writes[job.id, job.run.number, attempt.phase]
                for number in spans.unpack(attempt.numbers):
                    del self.writes[job.id, number]

    def on_event(self, event):
        if isinstance(event.body, e.AttemptExtended):
            self._windows[event.body.attempt] += spans.unpack(event.body.numbers)
        elif isinstance(event.body, e.AttemptStarted):
            self._tasks.append(self._work(self._world.job(event.job), event.body, self._world.loop))
        elif isinstance(event.body, e.AttemptLost):
            self._tasks.append(self._settle(event.job, settle_order(self._world.job(event.job), event.body.attempt)))
        elif isinstance(event.body, e.JobThrottled) and event.body.wait:
            self._tasks.append(self._record(UpdateThrottle(event.job, None), self._world.loop))

    def _fault(self, odds):
        return self._world.injects_faults and self._chance.random() < odds

    def _record(self, command, loop):
        """Send a command, and return whether it was accepted."""
        return (yield from self._execute(command, loop)) is not None

    def _execute(self, command, loop):
        """Send a command until the ledger can be written, as the dispatcher does. Return its events, or None."""
        while loop is self._world.loop:
            self._world.send(command, then=(answers := []).append)
            while not answers and loop is self._world.loop:
                yield
            if not answers or not isinstance(answers[0].error, Unavailable):
                return answers[0].events if answers and not answers[0].error else None
        return None

    def _pay(self, job, attempt, numbers, loop):
        """Spend and remember for some requests of a job that makes calls. Return whether the requests may go on."""
        if not (job.code.callouts and numbers) or self._chance.random() < (0.3 if self._world.injects_faults else 0.9):
            return True
        names = self._chance.choices(["usd", "USD", "tokens"], k=self._chance.randint(0, 3))
        values = [(number, b"value") for number in self._chance.choices(numbers, k=self._chance.randint(0, 3))]
        command = StoreCalls(job.id, attempt, values, [(name, Decimal("0.4")) for name in names])
        events = yield from self._execute(command, loop)
        return events is not None and sum(isinstance(each.body, e.AmountSpent) for each in events) == len(names)

    def _work(self, job, started, loop):
        id, report = started.attempt, Report(code=job.code)
        if started.phase is Phase.CHUNK and self._fault(0.03):
            report.end = ends.Throttled(Wait("throttle", "It is busy."))
            yield from self._record(reports.RecordReport(job.id, id, report), loop)
            return
        if started.phase is Phase.START:
            for _ in range(self._chance.choice([0, 1, 2]) if job.spec.origin == "start" else 0):
                yield from self._record(
                    reports.StoreRecords(job.id, id, [Page(self._chance.choice([3, 40]), b"")]), loop
                )
        elif not job.output.written_databases and not (
            yield from self._record(reports.DeclareWrites(job.id, id, "default", "sqlite:///db"), loop)
        ):
            return
        chunks = chunks_of(started.numbers, started.chunk_size) or {WHOLE: []}
        if started.numbers and job.options.concurrency > 1 and not job.is_probing:
            chunks = {}
            if not (yield from self._slide(job, started, report, loop)):
                return
        for part, numbers in chunks.items():
            yield
            if not (yield from self._pay(job, id, numbers, loop)):
                break
            if self._fault(0.04):
                yield from self._record(reports.LoseAttempt(job.id, id, self._chance.choice(list(Loss)), "lost"), loop)
                if self._chance.random() < 0.5:  # The worker died. Otherwise it only froze, and goes on.
                    return
                yield
            if not self._transact(job, started, part, numbers, report):
                break
        if self._fault(0.04):
            yield from self._record(reports.LoseAttempt(job.id, id, Loss.CRASH, "lost after its commit"), loop)
        for _ in range(1 + self._fault(0.1)):
            yield from self._record(reports.RecordReport(job.id, id, report), loop)

    def _slide(self, job, started, report, loop):
        """Run requests alone and in any order, and report as they end. Return whether the worker is still there."""
        id, may_go_on = started.attempt, True
        window = self._windows[id] = spans.unpack(started.numbers)
        while window and (may_go_on or self._chance.random() < 0.5):
            yield
            number = window.pop(self._chance.randrange(len(window)))
            if not (yield from self._pay(job, id, [number], loop)):
                break
            self._transact(job, started, number, [number], report)
            if self._fault(0.03):
                yield from self._record(reports.LoseAttempt(job.id, id, self._chance.choice(list(Loss)), "lost"), loop)
            if not isinstance(report.end, ends.Done | ends.TryLater):
                break
            if len(window) < job.options.concurrency or self._chance.random() < 0.2:
                returned = [] if may_go_on else [window.pop() for _ in window[1:]]
                so_far, report.parts = (
                    Report(report.parts, ends.GoesOn(spans.pack(sorted(returned))), code=job.code),
                    [],
                )
                if not (yield from self._record(reports.RecordReport(job.id, id, so_far), loop)):
                    return False
                may_go_on &= yield from self._record(ExtendAttempt(job.id, id, may_go_on), loop)
        report.reached = None
        return True

    def _transact(self, job, started, id, numbers, report):
        """Play one transaction of an attempt, add it to the report, and return whether the attempt goes on."""
        report.reached = numbers[-1] if numbers else None
        if self._fault(0.02):
            report.end = ends.Unavailable("The database is down.")
            return False
        if self._fault(0.06):
            report.end = ends.Failed(Failure("raised", "ValueError", "It raised."))
            return False
        if self._fault(0.02) and numbers:
            report.end = ends.RateLimited(self._chance.choice([1, 20]))
            return False
        if self._fault(0.08):
            report.end = ends.Blocked(
                self._chance.choice(["row", "row", "table", "conflict"]), self._chance.choice([None, *numbers[-1:]])
            )
            return False
        report.work_ms, report.last_chunk = 30, ends.ChunkCost(len(numbers), self._chance.choice([1, 900]), None)
        if self._fault(0.08):
            report.end = ends.TryLater("api", "It is busy.", self._chance.choice([None, 0, 8]), self._fault(0.5))
            taken = numbers[: 2 if job.spec.kind is Kind.REQUEST_JOB else None]
            if taken:
                outcomes = Outcomes(spans.pack(taken), "P" * len(taken))
                report.parts.append(TransactionResult(id, next(self._sequence), outcomes, try_later=report.end))
            return False
        if (started.attempt, id) in self.receipts:
            return False
        taken = numbers
        if numbers and job.spec.kind is Kind.REQUEST_JOB and self._fault(0.2):
            taken = numbers[: self._chance.randint(1, len(numbers))]
        letters = {number: "F" if self._fault(0.04) else "K" if self._fault(0.05) else "S" for number in taken}
        failed = spans.pack([number for number in taken if letters[number] == "F"])
        failures = [Failure("one", "RecordFailed", "It failed.", "", failed)] if failed else []
        for number in taken if job.spec.undoes else ():
            if letters[number] == "S" and (cause := self._in_the_way(job, number)):
                letters[number] = "F"
                failures.append(Failure(cause, "Blocked", "Another row is in its way.", "", [(number, number)]))
        part = TransactionResult(
            id, next(self._sequence), Outcomes(spans.pack(taken), "".join(letters.values()), {}, failures)
        )
        if started.phase is Phase.START:
            part.prepared = Prepared()
        else:
            part.recorded = b"changes" if job.options.undoable else None
            self.receipts[started.attempt, id] = Receipt(parts=[part], code=job.code)
            self.writes.update((job.id, number) for number in taken if letters[number] == "S")
            self.writes[job.id, job.run.number, started.phase] += started.phase in _ONCE_A_RUN
        if started.phase is Phase.FINISH and self._fault(0.3):
            part.jobs = [self._world.users.new_job(), self._world.users.new_job(Kind.QUEUEABLE)]
        report.parts.append(part)
        return not failures and taken == numbers

    def _in_the_way(self, job, number):
        """Return why an undo cannot restore a row yet, or None. Some rows wait for the next one, and some for ever."""
        if number % 20 in (1, 2) and not self.writes[job.id, number + 1]:
            return BLOCKED_BY_CHILDREN
        if number == 42:
            return BLOCKED_BY_CONSTRAINT
        return COMES_LAST if number % 20 == 7 and job.run.last_round != [COMES_LAST] else None

    def _settle(self, job, order):
        loop = self._world.loop
        while self._fault(0.2):
            yield from self._record(reports.AwaitDatabase(job, order.attempt, "It is down."), loop)
        found = (
            [self.receipts.setdefault((order.attempt, part), None) for part in order.parts] if order.databases else []
        )
        yield
        yield from self._record(reports.Settle(job, order.attempt, [receipt for receipt in found if receipt]), loop)
