"""One attempt in a worker: its transactions, each with a receipt, and the report that they add up to."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from hashlib import blake2b
from itertools import count
from typing import TYPE_CHECKING, Any

import msgspec

from batchwright import bounds
from batchwright.authoring.errors import Conflict, UsageError
from batchwright.authoring.jobs import AllowsCallouts, Job
from batchwright.databases import receipts
from batchwright.databases.pool import Pool
from batchwright.databases.troubles import Blocked, Collision, Fatal, InDoubt, Outage, Superseded, Trouble
from batchwright.worker.context import JobContext
from batchwright.worker.failures import clean, traced_failure_of
from batchwright.worker.fields import from_params, from_state, to_state
from batchwright.worker.governor import Governor
from batchwright.worker.lanes import Lane
from batchwright.worker.parts import WHOLE, Part, chunks_of
from batchwright.worker.protocol import STRIDE_MS, Declare, Permit, Report, RunAttempt
from batchwright.worker.rebuffs import rebuff_of
from batchwright.worker.results import Results
from batchwright.worker.salesforce import OrgMemory
from batchwright_events import spans, values
from batchwright_events.statuses import FAILED
from batchwright_projections.views import JobView

if TYPE_CHECKING:
    from batchwright.worker.workplace import Workplace

MAX_COLLISIONS = 10

Work = Callable[[JobContext], Part]


class Again(Trouble):
    """Roll back, and run the work again at once."""


class Attempt:
    def __init__(self, order: RunAttempt, cls: type[Job], workplace: "Workplace") -> None:
        self.order, self.cls, self.workplace = order, cls, workplace
        self.code, self.converter = workplace.code_of(cls), workplace.converter_of(cls)
        self.numbers: list[int] = []  # of the chunk at hand
        self._records, self._offset, self._is_handed_out = values.decode(order.chunk.values), 0, False
        self.key = order.source.key if order.source else order.key
        self.governor = Governor(workplace.setup.ceilings)
        self.report = Report(code=self.code)
        self.began, self.began_s = datetime.now(UTC), time.monotonic()
        self.state, self.writes = order.state, set(order.writes)
        self.called_out: set[int] = set()  # requests whose callouts went out in a transaction that rolled back
        self.is_last_chunk = False  # job code has done what a stride cannot go on from
        self.org_memory = OrgMemory()
        self._unreceipted: list[Part] = []
        self._counters: set[str] = set()
        self._sequence = count(1)
        self._lock = threading.Lock()

    def run(self, body: Callable[["Attempt"], object]) -> Report:
        """Every way that job code can end becomes a report here."""
        report = self.report
        try:
            body(self)
        except (Blocked, Superseded):
            pass  # the rest is Pending again
        except Outage as outage:
            report.outage = clean(str(outage))
        except InDoubt as doubt:
            report.in_doubt = clean(str(doubt))
        except MemoryError as error:
            error.args = (f"The worker passed its memory limit, worker_memory_mb = {self.workplace.setup.memory_mb}.",)
            report.failure, report.halve = traced_failure_of(error), True
        except BaseException as error:
            self._fail_or_put_off(error)
        finally:
            self.governor.close()
        report.usage, report.peak = self.governor.usage()
        report.called_out = spans.pack(sorted(self.called_out))
        return report

    def _fail_or_put_off(self, error: BaseException) -> None:
        report = self.report
        if (rebuff := rebuff_of(error)) is None:
            report.failure = traced_failure_of(error)
            if isinstance(error, Fatal):
                report.fatal, report.failure.type = True, "DatabaseNotWritable"
            return
        report.rebuff, results = rebuff, Results()
        settled = {number for part in report.parts for number in spans.unpack(part.outcomes.numbers)}
        if numbers := [number for number in self.numbers if number not in settled]:
            for number in numbers:
                results.put_off(number, rebuff.detail)
            self.add(Part(outcomes=results.outcomes(numbers, self.called_out.intersection(numbers))))

    def wait_for_permit(self, count: int) -> bool:
        """False if the rate limit has none soon. It is called with no transaction open, so the wait holds no lock."""
        if not self.order.spec.options.rate_limit:
            return True
        answer = self.workplace.link.ask(Permit(count))
        if answer.granted:
            time.sleep(answer.wait_s)
        else:
            self.report.next_permit_s = answer.wait_s
        return answer.granted

    def transact_chunks(self, work: Work) -> None:
        """Each in a transaction of its own, for as long as they are quick and all goes well."""
        lane = self.workplace.lane(self.order, 0)
        for id, numbers in chunks_of(self.order.chunk.numbers, self.order.chunk.size).items():
            self.begin_chunk(numbers)
            if not self.wait_for_permit(len(numbers)):
                return
            statuses = self.transact(work, lane, id=id).outcomes.statuses
            if FAILED in statuses or len(statuses) < len(self.numbers) or self.report.rebuff or self.is_last_chunk:
                return
            if self.elapsed_ms() > 2 * STRIDE_MS or self.workplace.link.stop_requested():
                return

    def begin_chunk(self, numbers: list[int]) -> None:
        """Make the next chunk the one at hand."""
        self._offset += len(self.numbers)
        self.numbers, self._is_handed_out = numbers, False
        self.report.reached, self.report.halve = numbers[-1], False
        self.governor.begin_chunk(len(numbers))

    def transact(self, work: Work, lane: Lane, *, id: int = WHOLE, optimistic: bool = False) -> Part:
        """Run the work in a transaction and commit it, again as long as other transactions are in its way."""
        collisions, source = 0, self.order.source
        calls_out = issubclass(self.cls, AllowsCallouts) or bool(source and source.is_soql)
        while True:
            ctx = JobContext(self, lane, optimistic=optimistic or calls_out)
            try:
                return self._commit(ctx, work, id)
            except (Again, Blocked, Collision) as trouble:
                self.governor.refund(ctx.spent)
                if isinstance(trouble, Again):
                    continue
                if isinstance(trouble, Blocked) and self.workplace.link.stop_requested():
                    raise
                collisions += isinstance(trouble, Collision)
                if collisions == MAX_COLLISIONS:
                    raise Conflict(f"It collided with other transactions {collisions} times: {trouble}.") from None
            self.workplace.link.progress()
            time.sleep(random.uniform(0, min(1, 0.005 * 2**collisions)))

    def _commit(self, ctx: JobContext, work: Work, id: int) -> Part:
        try:
            try:
                part = work(ctx)
            except BaseException:
                ctx.transaction.check()  # the trouble comes first: job code may have turned it into another error
                self.governor.check()
                raise
            self.governor.check()
            part.id, part.sequence = id, next(self._sequence)
            ctx.effects.move_into(part)
            if self.order.spec.stateful and (state := to_state(ctx.instance)) != self.state:
                part.state = state
            # A receipt also carries the parts that wrote nothing, since the state in it includes their work.
            carried = [*self._unreceipted, part]
            if ctx.dry_run:
                ctx.transaction.rehearse_commit()
                part.rehearsed = ctx.effects.rehearsed(part, ctx.work_ms() if self.numbers else 0)
            wrote = not ctx.dry_run and ctx.transaction.commit(lambda: self._receipt(id, carried))
        except BaseException:
            if ctx.has_called_out:
                self.called_out.update(ctx.records)
            ctx.close()
            raise
        self.add(part, receipted=carried if wrote else [])
        with suppress(Exception):  # it has committed, and nothing may now make it look as if it had not
            ctx.close()
        return part

    def add(self, part: Part, receipted: list[Part] | None = None) -> None:
        with self._lock:
            if part.state is not None:
                self.state = part.state
                for earlier in self.report.parts:
                    earlier.state = None
            part.sequence = part.sequence or next(self._sequence)
            self.report.parts.append(part)
            self._unreceipted.append(part)
            if saved := set(map(id, receipted or ())):
                self._unreceipted = [each for each in self._unreceipted if id(each) not in saved]

    def _receipt(self, id: int, parts: list[Part]) -> receipts.Receipt:
        usage, peak = self.governor.usage()
        body = msgspec.msgpack.encode(Report(parts, usage, self.code, peak))
        return receipts.Receipt(self.order.attempt, id, self.order.uid, self.order.position, body)

    def new_instance(self, lane: Lane, state: bytes | None = None) -> Job:
        state = state or self.state
        try:
            job = from_state(self.cls, state) if state else from_params(self.cls, self.order.spec.params)
        except msgspec.ValidationError as error:
            raise Outage(
                f"The class {self.cls.__name__} has changed, and no longer takes this job's fields: {error}."
            ) from None
        lane.adopt(job)
        return job

    def stored(self) -> dict[int, Any]:
        if self._is_handed_out:  # job code may have changed them
            self._records = values.decode(self.order.chunk.values)
        self._is_handed_out = True
        return dict(zip(self.numbers, self._records[self._offset : self._offset + len(self.numbers)], strict=True))

    def pool(self, name: str) -> Pool:
        return self.workplace.pool(name, self.order.spec.databases.get(name))

    def declare_writes(self, pool: Pool) -> None:
        with self._lock:
            if pool.name not in self.writes:
                receipts.prepare(pool)
                if not self.workplace.link.ask(Declare(pool.name, pool.address.url)).granted:
                    raise Superseded
                self.writes.add(pool.name)

    def note_counter(self, name: str) -> None:
        if name not in self._counters:
            self._counters |= {name} if self._counters else {name, *self.view.counters}
            if len(self._counters) > bounds.COUNTERS:
                self._counters.discard(name)
                raise UsageError(f"A job can have {bounds.COUNTERS:,} counters. Count finer groups in a table.")

    def idempotency_key(self, number: int) -> str:
        past = self.order.chunk.pasts.get(number)
        correction = f"-{past.corrected_at}" if past and past.corrected_at else ""
        return f"{self.key_stem}-{number}{correction}"

    @cached_property
    def view(self) -> JobView:
        return msgspec.msgpack.decode(self.order.view, type=JobView)

    @cached_property
    def key_stem(self) -> str:
        return blake2b(self.order.uid.encode(), digest_size=10).hexdigest()

    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self.began_s) * 1000)
