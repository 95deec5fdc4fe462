"""Workers and the user's database, as a model. Their reports get lost, come late and come twice."""

from collections import Counter

from batchwright.engine.commands import reports
from batchwright.protocol import report as ends
from batchwright.protocol.receipt import WHOLE, Receipt, chunks_of
from batchwright.protocol.report import Prepared, Report, TransactionResult
from batchwright.refusal import Unavailable
from batchwright.runtime.recovery import settle_order
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.statuses import Kind, Loss, Phase
from batchwright_events.types import Failure, Outcomes, Page

_ONCE_A_RUN = (Phase.BEFORE_JOB, Phase.FINISH, Phase.AFTER_JOB, Phase.ON_END)


class Workers:
    def __init__(self, world):
        self._world, self._chance = world, world.chance
        self._tasks = []  # generators, each of which takes a step when its turn comes
        self.receipts = {}  # None is a void
        self.writes = Counter()  # by job and request number, or by job, run and step

    def act(self):
        if not self._tasks:
            return False
        task = self._chance.choice(self._tasks)
        if next(task, "ended") == "ended":
            self._tasks.remove(task)
        return True

    def lose_touch(self):
        """The service has crashed. Some of its workers have not noticed, and go on."""
        self._tasks = [task for task in self._tasks if task.__name__ == "_work" and self._chance.random() < 0.3]

    def hear(self, event):
        if isinstance(event.body, e.AttemptStarted):
            self._tasks.append(self._work(self._world.job(event.job), event.body, self._world.engine))
        elif isinstance(event.body, e.AttemptLost):
            self._tasks.append(self._settle(event.job, settle_order(self._world.job(event.job), event.body.attempt)))

    def _happens(self, odds):
        return self._world.is_stormy and self._chance.random() < odds

    def _tell(self, command, engine):
        """As the runner does, it tries again for as long as the ledger cannot be written."""
        while engine is self._world.engine:
            self._world.send(command, then=(answers := []).append)
            while not answers and engine is self._world.engine:
                yield
            if not answers or not isinstance(answers[0].error, Unavailable):
                return bool(answers) and not answers[0].error
        return False

    def _work(self, job, started, engine):
        id, report = started.attempt, Report(code=job.code)
        if started.phase is Phase.START:
            for _ in range(self._chance.choice([0, 1, 2]) if job.spec.origin == "start" else 0):
                yield from self._tell(
                    reports.StoreRecords(job.id, id, [Page(self._chance.choice([3, 40]), b"")]), engine
                )
        elif not job.output.written_databases and not (
            yield from self._tell(reports.DeclareWrites(job.id, id, "default", "sqlite:///db"), engine)
        ):
            return
        for part, numbers in (chunks_of(started.numbers, started.chunk_size) or {WHOLE: []}).items():
            yield
            if self._happens(0.04):
                yield from self._tell(reports.LoseAttempt(job.id, id, self._chance.choice(list(Loss)), "lost"), engine)
                if self._chance.random() < 0.5:  # or else it was only frozen
                    return
                yield
            if not self._transact(job, started, part, numbers, report):
                break
        if self._happens(0.04):
            yield from self._tell(reports.LoseAttempt(job.id, id, Loss.CRASH, "lost after its commit"), engine)
        for _ in range(1 + self._happens(0.1)):
            yield from self._tell(reports.RecordReport(job.id, id, report), engine)

    def _transact(self, job, started, id, numbers, report):
        """Returns whether the attempt goes on."""
        report.reached = numbers[-1] if numbers else None
        if self._happens(0.02):
            report.end = ends.Unavailable("The database is down.")
            return False
        if self._happens(0.06):
            report.end = ends.Failed(Failure("raised", "ValueError", "It raised."))
            return False
        if self._happens(0.02) and numbers:
            report.end = ends.RateLimited(self._chance.choice([1, 20]))
            return False
        if self._happens(0.08):
            report.end = ends.TryLater("api", "It is busy.", self._chance.choice([None, 0, 8]), self._happens(0.5))
            taken = numbers[: 2 if job.spec.kind is Kind.REQUEST_JOB else None]
            if taken:
                outcomes = Outcomes(spans.pack(taken), "P" * len(taken))
                report.parts.append(TransactionResult(id, len(report.parts) + 1, outcomes, try_later=report.end))
            return False
        if (started.attempt, id) in self.receipts:
            return False
        taken = numbers
        if numbers and job.spec.kind is Kind.REQUEST_JOB and self._happens(0.2):
            taken = numbers[: self._chance.randint(1, len(numbers))]
        letters = {number: "F" if self._happens(0.04) else "K" if self._happens(0.05) else "S" for number in taken}
        failed = spans.pack([number for number in taken if letters[number] == "F"])
        failures = [Failure("one", "RecordFailed", "It failed.", "", failed)] if failed else []
        part = TransactionResult(
            id, len(report.parts) + 1, Outcomes(spans.pack(taken), "".join(letters.values()), {}, failures)
        )
        if started.phase is Phase.START:
            part.prepared = Prepared()
        else:
            self.receipts[started.attempt, id] = Receipt(parts=[part], code=job.code)
            self.writes.update((job.id, number) for number in taken if letters[number] == "S")
            self.writes[job.id, job.run.number, started.phase] += started.phase in _ONCE_A_RUN
        if started.phase is Phase.FINISH and self._happens(0.3):
            part.jobs = [self._world.users.new_job(), self._world.users.new_job(Kind.QUEUEABLE)]
        report.parts.append(part)
        return not failed and taken == numbers

    def _settle(self, job, order):
        engine = self._world.engine
        while self._happens(0.2):
            yield from self._tell(reports.AwaitDatabase(job, order.attempt, "It is down."), engine)
        found = (
            [self.receipts.setdefault((order.attempt, part), None) for part in order.parts] if order.databases else []
        )
        yield
        yield from self._tell(reports.Settle(job, order.attempt, [receipt for receipt in found if receipt]), engine)
