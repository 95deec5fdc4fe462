"""The `ctx` that job code gets, and the functions that call a job's methods and hooks with it."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import httpx2
import msgspec

from batchwright import bounds
from batchwright.authoring.context import Database, Use
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import AllowsCallouts, Job, Queueable, defines
from batchwright.databases.database import SqlDatabase
from batchwright.databases.originals import has_read_any
from batchwright.databases.stored import check_survives_json
from batchwright.protocol.params import params_to_submit
from batchwright.refusal import Refusal
from batchwright.salesforce.session import OrgSession
from batchwright.settings import DEFAULT_DATABASE
from batchwright.worker import paid_calls
from batchwright.worker.failures import failure_at
from batchwright.worker.org_work import open_org_session
from batchwright.worker.returned import ChunkTooLarge
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events.messages import truncate
from batchwright_events.statuses import Kind, Phase
from batchwright_events.types import Amount
from batchwright_projections.views.types import JobView

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def call_method(unit: UnitOfWork, name: str, *args: Any, waits: bool = True) -> Any:
    """Call the job's method of this name, then flush ORM sessions and raise any interruption that it swallowed."""
    result = unit.worker_thread.call(getattr(unit.instance, name), JobContext(unit), *args, waits=waits)
    unit.transaction.flush()
    unit.transaction.check()
    return result


def call_hook(unit: UnitOfWork, name: str, *args: Any) -> None:
    """Call a hook on the service-wide hooks and on the job, wherever it is defined.

    The service-wide hook runs last for `after_` and `on_` hooks, and first for the others.
    """
    if name in unit.scope.code.methods:
        owners = [unit.scope.environment.registry.hooks, unit.instance]
        for owner in reversed(owners) if name.startswith(("after_", "on_")) else owners:
            if defines(type(owner), name):
                unit.worker_thread.call(getattr(owner, name), JobContext(unit, owner=owner), *args)
        unit.transaction.flush()
        unit.transaction.check()


def unit_of(ctx: object) -> UnitOfWork:
    """Return the unit of work behind a ctx, for a job class that is Batchwright's own."""
    assert isinstance(ctx, JobContext)
    return ctx._active_unit()


class JobContext(msgspec.Struct, dict=True, eq=False):
    """The implementation of the `Context` protocol, which documents the methods.

    Each request gets its own instance, which expires when the request ends.
    """

    # One is made for every request, and a struct is several times quicker to make than a plain object.
    _unit: UnitOfWork
    is_expired: bool = False
    owner: object = None  # The hook that is running belongs to this job or these service-wide hooks.

    @property
    def job_id(self) -> str:
        return self._unit.scope.job_id

    @property
    def run(self) -> int:
        return self._unit.scope.run

    @property
    def thread(self) -> int | None:
        return self._unit.scope.thread

    @property
    def dry_run(self) -> bool:
        return self._unit.scope.spec.options.dry_run

    @property
    def job(self) -> JobView:
        scope = self._unit.scope
        scope.needs_new_attempt = True
        return scope.view

    @property
    def last_success(self) -> JobView | None:
        return self._unit.scope.read_last_success()

    @property
    def db(self) -> Database:
        return self.database(DEFAULT_DATABASE)

    def database(self, name: str) -> Database:
        return SqlDatabase(self._active_unit().transaction, name, self._active_unit)

    @property
    def http(self) -> httpx2.Client:
        return self._thread_for_calls().http

    @property
    def async_http(self) -> httpx2.AsyncClient:
        return self._thread_for_calls().async_http

    @property
    def salesforce(self) -> OrgSession:
        return open_org_session(self._active_unit)

    @property
    def limits(self) -> Mapping[str, Use]:
        return self._unit.scope.governor.uses()

    @property
    def log(self) -> "FilteringBoundLogger":
        return self._unit.scope.environment.logger()

    def idempotency_key(self, record: Any) -> str:
        unit = self._active_unit()
        return unit.scope.idempotency_key(unit.number_of(record))

    def fail(self, record: Any, message: str) -> None:
        unit = self._batchable_unit("fail", "raise an exception")
        unit.fail_request(unit.number_of(record), failure_at(sys._getframe(1), str(message)))

    def skip(self, record: Any, message: str) -> None:
        unit = self._batchable_unit("skip", "raise Skip")
        if not unit.results.has_failed(number := unit.number_of(record)):
            unit.results.skip(number, str(message))

    def result(self, record: Any, value: Any) -> None:
        unit = self._batchable_unit("result", "return the value")
        number = unit.number_of(record)
        unit.results.returned(number, value, keeps_value=not unit.scope.spec.options.avoid_requests)
        if unit.results.values_bytes > bounds.CHUNK_BYTES:
            raise ChunkTooLarge

    def once(self, name: str, function: Callable[[], Any], *, record: Any = None) -> Any:
        if (call := paid_calls.Once(self._active_unit(), name, record)).is_due:
            with call.calling():
                call.remember(function())
        return call.value

    async def async_once(self, name: str, function: Callable[[], Awaitable[Any]], *, record: Any = None) -> Any:
        if (call := paid_calls.Once(self._active_unit(), name, record)).is_due:
            with call.calling():
                call.remember(await function())
        return call.value

    def spend(self, name: str, amount: Amount) -> None:
        paid_calls.spend(self._active_unit(), name, amount)

    def count(self, name: str, n: Amount = 1) -> None:
        unit = self._active_unit()
        unit.scope.note_counter(name)
        unit.check_outside_once("add to a counter")
        unit.effects.count(name, n)

    def submit(self, job: Job, **options: Any) -> None:
        if isinstance(job, Queueable):
            return self.enqueue(job, **options)
        if self._active_unit().scope.phase is not Phase.FINISH:
            raise UsageError("A batch job can be submitted only from finish. From other methods, enqueue a Queueable.")
        return self._add_job(job, options)

    def enqueue(self, queueable: Queueable, **options: Any) -> None:
        if not isinstance(queueable, Queueable):
            raise UsageError("ctx.enqueue takes an instance of a Queueable. For a batch job, use ctx.submit in finish.")
        self._active_unit().charge(queueables=1)
        self._add_job(queueable, options)

    def email(self, to: str | Sequence[str], subject: str, body: str) -> None:
        unit = self._active_unit()
        if not unit.scope.environment.setup.can_email:
            raise UsageError(
                "ctx.email needs a mail server: add an [smtp] table with `host` and `from` to the settings."
            )
        unit.check_outside_once("queue an email")
        unit.charge(emails=1)
        unit.effects.email(to, subject, body)

    def _active_unit(self) -> UnitOfWork:
        """Return the unit of work, or raise UsageError if this ctx has outlived its request or transaction."""
        if self.is_expired or self._unit.is_closed:
            raise UsageError(
                "This ctx belongs to a request or a transaction that has ended. Use the ctx that the method is given, "
                "and finish with it before the method returns."
            )
        return self._unit

    def _thread_for_calls(self) -> WorkerThread:
        unit = self._active_unit()
        owner = unit.instance if self.owner is None else self.owner
        if not isinstance(owner, AllowsCallouts) and not isinstance(unit.instance, AllowsCallouts):
            raise UsageError(f"To use ctx.http, add AllowsCallouts to the base classes of {type(owner).__name__}.")
        return unit.worker_thread

    def _batchable_unit(self, method: str, instead: str) -> UnitOfWork:
        """Return the unit of work, or raise UsageError outside a Batchable's chunk. The arguments go in the message."""
        unit = self._active_unit()
        if unit.scope.spec.kind is not Kind.BATCHABLE or not unit.records:
            raise UsageError(f"ctx.{method} is for the records of a Batchable's execute. Here, {instead}.")
        return unit

    def _add_job(self, job: Job, options: dict[str, Any]) -> None:
        """Validate a job that job code submits, and queue it to be submitted when the transaction commits."""
        if not isinstance(job, Job):
            raise UsageError("ctx.submit takes an instance of a job class, as in ctx.submit(Report(year=2026)).")
        unit = self._active_unit()
        requests = {"requests": options.pop("requests")} if "requests" in options else {}
        if has_read_any():
            check_survives_json([job, requests])
        fields = {
            "job": type(job).__name__,
            "params": params_to_submit(job),
            **msgspec.to_builtins(options),
            **requests,
        }
        try:
            new = unit.scope.review(fields, unit.scope.view.created_by)
        except Refusal as refusal:
            raise UsageError(truncate(refusal.detail)) from None
        unit.scope.check_chained(new.spec.options)
        unit.check_outside_once("submit or enqueue a job")
        unit.effects.add(new)
