"""A worker's loop, and what it keeps from one order to the next: job classes, connections and lanes."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import Job
from batchwright.databases import receipts
from batchwright.databases.pool import Pool, Pools
from batchwright.databases.troubles import Outage, Trouble
from batchwright.logs import keep_secret
from batchwright.refusal import Invalid, Refusal, Unavailable
from batchwright.sources.files import File
from batchwright.sources.inputs import Converter
from batchwright.sources.spool import write_spool
from batchwright.submission import NewJob
from batchwright.validation import parse_json
from batchwright.worker import intake
from batchwright.worker import protocol as p
from batchwright.worker.attempt import Attempt
from batchwright.worker.batches import run_batch
from batchwright.worker.code import Registry
from batchwright.worker.context import JobContext
from batchwright.worker.failures import clean, describe_briefly
from batchwright.worker.lanes import Lane
from batchwright.worker.link import Link, ServiceGone
from batchwright.worker.org import Org
from batchwright.worker.output import logger_over
from batchwright.worker.parts import Part
from batchwright.worker.requests import run_requests
from batchwright.worker.steps import run_step
from batchwright_events.bodies import JobSubmitted
from batchwright_events.statuses import Kind, Phase
from batchwright_projections.jobs import new_job
from batchwright_projections.views import job_view

_RUNS_KEPT = 8
_VALIDATE_HOOKS = ("before_validate", "validate", "after_validate")


class Workplace:
    def __init__(self, link: Link, setup: p.Setup, registry: Registry) -> None:
        keep_secret(setup.secrets)
        self.link, self.setup, self.registry, self.log = link, setup, registry, logger_over(link)
        self.code_of = cache(registry.code_of)
        self.converter_of = cache(lambda cls: Converter(cls.Input) if hasattr(cls, "Input") else None)
        lock_timeout_s = min(10, setup.attempt_timeout_s / 4)
        self._pools = Pools(
            {n: Pool(n, a, link, Path(setup.locks), lock_timeout_s) for n, a in setup.databases.items()}
        )
        self._org: Org | None = None
        self._lanes: dict[tuple[str, int], list[Lane]] = {}

    def serve(self) -> None:
        """Until the service goes, or the job code changes."""
        is_fresh = True
        try:
            while True:
                order = self.link.next_order()
                if not is_fresh and self._needs_current_code(order) and self.registry.is_stale():
                    self._disconnect()
                    self.link.send(p.Stale())
                    return
                is_fresh = False
                self.link.send(self._carry_out(order))
                self.registry.watch_new_modules()
        except ServiceGone:
            self._disconnect()

    def _disconnect(self) -> None:
        """SQLite moves its log into the database file when the last connection closes, and users copy that file."""
        for pool in self._pools.values():
            pool.disconnect()

    def close(self) -> None:
        for lanes in self._lanes.values():
            for lane in lanes:
                lane.close()
        for pool in self._pools.values():
            pool.close()
        if self._org:
            self._org.close()

    def pool(self, name: str, known_url: str | None) -> Pool:
        if known_url and (name not in self._pools or self._pools[name].address.url != known_url):
            now = self._pools[name].address.url if name in self._pools else "not set"
            raise Outage(f"The job runs on {known_url}, but the database {name!r} is now {now}. Set it back.")
        return self._pools[name]

    def org(self, known_url: str | None) -> Org:
        settings = self.setup.salesforce
        if known_url and (settings is None or settings.url != known_url):
            raise Outage(f"The job runs on the org {known_url}, which the settings no longer name. Set it back.")
        if settings is None:
            raise UsageError(
                "There is no org. Add a [salesforce] table with url, client_id and client_secret to the settings."
            )
        self._org = self._org or Org(settings)
        return self._org

    def lane(self, order: p.RunAttempt, index: int) -> Lane:
        """A run has lanes of its own, so that no cookie or cached client passes from one job to another."""
        run = (order.uid, order.run)
        if run not in self._lanes:
            self._begin_run(run)
        lanes = self._lanes[run]
        lanes += [Lane() for _ in range(len(lanes), index + 1)]
        return lanes[index]

    def review(self, fields: Any, actor: str, *, has_file: bool = False) -> NewJob:
        job = intake.accept(fields, self.registry, self.setup, has_file=has_file)
        if any(hook in job.spec.code.methods for hook in _VALIDATE_HOOKS):
            self._validate(job, actor)
        return job

    def _carry_out(self, order: p.Order) -> p.Reply:
        try:
            match order:
                case p.RunAttempt():
                    return self._attempt(order)
                case p.Describe():
                    described = intake.describe(self.registry)
                    described.outages = self._outages() if order.with_databases else {}
                    described.files = self.registry.files if order.with_code else {}
                    return described
                case p.Review():
                    return p.Accepted(self.review(parse_json(order.submission), order.actor, has_file=order.has_file))
                case p.ReadFile():
                    file = File(Path(order.path), order.format, order.encoding, order.sheet)
                    return p.Spooled(write_spool(file, Path(order.spool), self.setup.max_records, self.setup.timezone))
                case p.Settle():
                    return self._settle(order)
                case p.Sweep():
                    for name, url in order.databases.items():
                        with suppress(Trouble):
                            receipts.sweep(self.pool(name, url), order.uid, order.before)
                    return p.Settled()
        except Refusal as refusal:
            return p.Refused(refusal.status, refusal.code, clean(refusal.detail))

    def _outages(self) -> dict[str, str]:
        outages = {}
        for name, pool in self._pools.items():
            try:
                with pool.borrow() as connection:
                    connection.ping()
            except Outage as outage:
                outages[name] = clean(str(outage))
        return outages

    def _attempt(self, order: p.RunAttempt) -> p.Report:
        name, kind, registry = order.spec.job, order.spec.kind, self.registry
        if self.setup.fingerprint not in (None, registry.fingerprint):
            found = f"A Dask worker has the code {registry.fingerprint}, and the service {self.setup.fingerprint}."
            return p.Report(outage=clean(" ".join([found, *registry.problems, "Install the same packages on both."])))
        try:
            cls: type[Job] = self.registry.find(name)
        except Refusal as refusal:
            return p.Report(outage=clean(refusal.detail))
        if cls.KIND is not kind:
            return p.Report(outage=f"{name} was a {kind} when it was submitted, and is now a {cls.KIND}.")
        run_chunk = run_requests if kind is Kind.REQUEST_JOB else run_batch
        return Attempt(order, cls, self).run(run_chunk if order.phase is Phase.CHUNK else run_step)

    def _validate(self, job: NewJob, actor: str) -> None:
        def call_hooks(ctx: JobContext) -> Part:
            for hook in _VALIDATE_HOOKS:
                ctx.hook(hook)
            if ctx.effects.items:
                raise Invalid("validate can only read: it cannot count, enqueue or email.")
            return Part()

        draft = new_job("", JobSubmitted(job.spec, ""), actor, datetime.now(UTC))
        view = msgspec.Raw(msgspec.msgpack.encode(job_view(draft)))
        order, lane = p.RunAttempt("", 0, Phase.START, "", "", 0, job.spec, view), Lane()
        attempt = Attempt(order, self.registry.find(job.spec.job), self)
        report = attempt.run(lambda attempt: attempt.transact(call_hooks, lane))
        lane.close()
        if report.failure:
            raise Invalid(f"{job.spec.job} refused the submission: {report.failure.message}", "rejected_by_job")
        if not report.parts:
            raise Unavailable(f"{job.spec.job} cannot validate the submission now. {report.outage or ''}")

    def _settle(self, order: p.Settle) -> p.Settled:
        voids = [receipts.Receipt(order.attempt, part, order.uid, order.position, None) for part in order.parts]
        try:
            found = [r for name, url in order.databases.items() for r in receipts.settle(self.pool(name, url), voids)]
        except Trouble as trouble:
            return p.Settled(outage=clean(str(trouble)) or "Another transaction holds a lock on its receipt.")
        except Exception as error:
            return p.Settled(outage=describe_briefly(error))
        return p.Settled([msgspec.msgpack.decode(report, type=p.Report) for report in found])

    def _needs_current_code(self, order: p.Order) -> bool:
        if isinstance(order, p.RunAttempt):
            return (order.uid, order.run) not in self._lanes
        return isinstance(order, p.Describe | p.Review)

    def _begin_run(self, run: tuple[str, int]) -> None:
        if len(self._lanes) == _RUNS_KEPT:
            for lane in self._lanes.pop(next(iter(self._lanes))):
                lane.close()
        self._lanes[run] = []
        for pool in self._pools.values():
            pool.disconnect()  # a table, or the whole file, may have been replaced since the last run
