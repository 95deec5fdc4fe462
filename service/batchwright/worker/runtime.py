"""A worker's loop, and what it keeps of a job from one order to the next."""

from contextlib import suppress
from functools import partial

from batchwright.authoring.jobs import Job
from batchwright.databases import receipts
from batchwright.databases.errors import Interruption, Outage
from batchwright.databases.history import WriteBack
from batchwright.databases.types import ReceiptRow
from batchwright.protocol import messages as p
from batchwright.protocol.receipt import decode_receipt
from batchwright.protocol.report import Report, Unavailable
from batchwright.redaction import register_secrets, sanitize
from batchwright.refusal import Refusal
from batchwright.validation import parse_json
from batchwright.worker import own_calls, own_connections
from batchwright.worker.attempt import Attempt
from batchwright.worker.batches import run_batch
from batchwright.worker.code import Registry
from batchwright.worker.descriptions import describe
from batchwright.worker.environment import Environment
from batchwright.worker.failures import describe_briefly
from batchwright.worker.link import Link, ServiceGone
from batchwright.worker.requests import run_together
from batchwright.worker.scope import JobScope, mode_of
from batchwright.worker.separate_requests import run_separately
from batchwright.worker.steps import run_step
from batchwright.worker.throttle import Throttle
from batchwright.worker.undo import class_of
from batchwright.worker.uploads import read_files
from batchwright.worker.validation import review
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events.statuses import Kind, Phase
from batchwright_projections.views.types import JobView

_JOBS_KEPT = 8


class _JobCache:
    """What a worker keeps of one job between attempts.

    Each job has its own worker threads, so that no cookie or cached client passes from one job to another.
    """

    def __init__(self, cls: type[Job]) -> None:
        self.has_called_out = False
        self.write_backs: set[WriteBack] = set()
        self.rebuilt_queries: list[object] = []
        self.throttle = Throttle()
        self.last_success: list[JobView | None] = []
        self.errors: dict[str, BaseException] = {}
        self._cls = cls
        self._threads: list[WorkerThread] = []

    def worker_thread(self, index: int) -> WorkerThread:
        self._threads += [WorkerThread(self._cls) for _ in range(len(self._threads), index + 1)]
        return self._threads[index]

    def close(self) -> None:
        for worker_thread in self._threads:
            worker_thread.close()


class WorkerRuntime:
    def __init__(self, link: Link, setup: p.Setup, registry: Registry) -> None:
        register_secrets(setup.secrets)
        own_connections.install()
        own_calls.watch_sending()
        self._link, self._setup, self._registry = link, setup, registry
        self._environment = Environment(link, setup, registry)
        self._jobs: dict[tuple[str, int], _JobCache] = {}

    def serve(self) -> None:
        """Carry out orders until the service disconnects, or one needs code that has changed since it was loaded."""
        is_fresh = True
        try:
            self._link.send(p.Ready(self._registry.fingerprint))
            while True:
                order = self._link.next_order(self._environment.disconnect)
                if not is_fresh and self._is_stale_for(order):
                    self._environment.disconnect()
                    self._link.send(p.Stale())
                    return
                is_fresh = False
                self._link.send(self._carry_out(order))
                self._environment.trim()
        except ServiceGone:
            self._environment.disconnect()

    def close(self) -> None:
        for job in self._jobs.values():
            job.close()
        self._environment.close()

    def _is_stale_for(self, order: p.Order) -> bool:
        """Tell whether the order needs a new worker, because the code may have changed since this one loaded it."""
        registry = self._registry
        if not isinstance(order, p.RunAttempt):
            return isinstance(order, p.Describe | p.Review | p.ReadFiles | p.LoadCode) and registry.is_stale()
        # Whatever kept the class from loading, such as a missing package, may have been fixed.
        if order.spec.job not in registry.classes and not order.spec.undoes:
            return True
        is_new = (order.uid, order.allowed_at) not in self._jobs
        return is_new and registry.importer is not None and registry.importer.has_late_import_changed()

    def _carry_out(self, order: p.Order) -> p.Reply:
        self._environment.work_for()
        try:
            match order:
                case p.RunAttempt():
                    return self._attempt(order)
                case p.Describe():
                    described = describe(self._registry, self._setup)
                    described.outages = self._outages() if order.with_databases else {}
                    return described
                case p.LoadCode():
                    code = self._registry.snapshot
                    return p.LoadedCode(p.CodeSnapshot(code.fingerprint) if code.fingerprint in order.known else code)
                case p.Review():
                    fields = parse_json(order.submission)
                    job = review(self._environment, fields, order.actor, has_file=order.has_file, undoes=order.undoes)
                    return p.Accepted(job)
                case p.ReadFiles():
                    return read_files(self._environment, order)
                case p.Settle():
                    return self._settle(order)
                case p.Sweep():
                    for name, url in order.databases.items():
                        with suppress(Interruption):
                            receipts.sweep(self._environment.pool(name, url), order.uid, order.before)
                    return p.Settled()
        except Refusal as refusal:
            return p.Refused(refusal.status, refusal.code, sanitize(refusal.detail))

    def _outages(self) -> dict[str, str]:
        """Ping every database, and return the error for each one that cannot be reached."""
        outages = {}
        for name, pool in self._environment.pools.items():
            try:
                with pool.borrow() as connection:
                    connection.ping()
            except Outage as outage:
                outages[name] = sanitize(str(outage))
        return outages

    def _attempt(self, order: p.RunAttempt) -> Report:
        """Run an attempt. If it stops for its first Salesforce call with nothing done, run it again in callout mode."""
        name, kind, registry = order.spec.job, order.spec.kind, self._registry
        try:
            cls = class_of(self._environment, name, is_undo=bool(order.spec.undoes))
        except Refusal as refusal:
            detail = f"The code {registry.fingerprint} cannot run this job. {refusal.detail}"
            return Report(end=Unavailable(sanitize(detail), is_about_code=True))
        if cls.KIND is not kind:
            detail = f"{name} was a {kind} when it was submitted, and is now a {cls.KIND}."
            return Report(end=Unavailable(detail, is_about_code=True))
        if registry.importer:
            registry.importer.code_time = order.code_time
        job = self._cache_of(order, cls)
        body = partial(_run_chunks, job.throttle) if order.phase is Phase.CHUNK else run_step
        while True:
            scope = self._scope_of(order, cls, job)
            self._environment.work_for(
                f"{order.job_id} {name}",
                order.lock_timeout_s,
                calls_out=scope.mode.calls_out,
                isolation_level=order.spec.options.isolation_level,
            )
            attempt = Attempt(order, scope, job.worker_thread)
            report = attempt.run(body)
            job.has_called_out |= attempt.has_begun_to_call_out
            if not attempt.has_begun_to_call_out or report.parts or attempt.has_reported:
                return report

    def _scope_of(self, order: p.RunAttempt, cls: type[Job], job: _JobCache) -> JobScope:
        return JobScope(
            environment=self._environment,
            cls=cls,
            spec=order.spec,
            phase=order.phase,
            mode=mode_of(order, cls, self._registry.hooks, has_called_out=job.has_called_out),
            encoded_view=order.view,
            review=partial(review, self._environment),
            job_id=order.job_id,
            uid=order.uid,
            run=order.run,
            thread=order.thread,
            source=order.source,
            has_stored_rows=bool(order.layouts),
            key=order.source.key if order.source else order.key,
            writes=set(order.writes),
            write_backs=job.write_backs,
            rebuilt_queries=job.rebuilt_queries,
            last_success=job.last_success,
            errors=job.errors,
        )

    def _cache_of(self, order: p.RunAttempt, cls: type[Job]) -> _JobCache:
        if (key := (order.uid, order.allowed_at)) not in self._jobs:
            if len(self._jobs) == _JOBS_KEPT:
                self._jobs.pop(next(iter(self._jobs))).close()
            self._jobs[key] = _JobCache(cls)
            if order.spec.options.dry_run:
                own_connections.watch_open_connections()
            self._environment.disconnect()  # A table, or the whole file, may have been replaced since the last job.
        return self._jobs[key]

    def _settle(self, order: p.Settle) -> p.Settled:
        """Keep a lost attempt from committing anything more, and return the receipts of what it did commit."""
        voids = [ReceiptRow(order.attempt, part, order.uid, order.position, None) for part in order.parts]
        try:
            pools = [self._environment.pool(name, url) for name, url in order.databases.items()]
            return p.Settled([decode_receipt(body) for pool in pools for body in receipts.settle(pool, voids)])
        except Interruption as interruption:
            return p.Settled(outage=sanitize(str(interruption)) or "Another transaction holds a lock on its receipt.")
        except Exception as error:
            return p.Settled(outage=describe_briefly(error))


def _run_chunks(throttle: Throttle, attempt: Attempt) -> None:
    """Run the attempt's requests, unless the job should wait first."""
    if throttle.end_if_throttled(attempt, attempt.worker_thread(0)) or attempt.order.only_asks_throttle:
        return
    if attempt.scope.mode.commits_each_request:
        run_separately(attempt, throttle)
    else:
        (run_together if attempt.order.spec.kind is Kind.REQUEST_JOB else run_batch)(attempt)
