"""The `ctx` of one transaction."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import httpx2
import msgspec
from structlog.typing import FilteringBoundLogger

from batchwright import bounds
from batchwright.authoring.context import Database, Use
from batchwright.authoring.errors import Retry, UsageError
from batchwright.authoring.jobs import AllowsCallouts, Job, Queueable, defines
from batchwright.databases.pool import Pool
from batchwright.databases.transaction import Transaction
from batchwright.refusal import Refusal
from batchwright.settings import DEFAULT_DATABASE
from batchwright.worker.effects import Effects
from batchwright.worker.failures import failure_at
from batchwright.worker.fields import params_to_submit
from batchwright.worker.lanes import Lane
from batchwright.worker.rebuffs import UNREACHED
from batchwright.worker.results import Results
from batchwright.worker.salesforce import OrgSession
from batchwright_events.facts import Amount, Change, Failure, Rehearsed
from batchwright_events.statuses import FAILED, Kind, Phase
from batchwright_projections.views import JobView

if TYPE_CHECKING:
    from batchwright.worker.attempt import Attempt


class JobContext:
    def __init__(self, attempt: "Attempt", lane: Lane, *, optimistic: bool) -> None:
        self.attempt, self.lane, self._optimistic = attempt, lane, optimistic
        order = attempt.order
        self.job_id, self.run, self.thread = order.job_id, order.run, order.thread
        self.dry_run = order.spec.options.dry_run
        self.transaction = Transaction(self, read_only=order.phase is Phase.START)
        self.effects, self.results = Effects(), Results()
        self.spent: Counter[str] = Counter()
        self.records: dict[int, Any] = {}  # those that job code has been handed, by number
        self.failed_after_write = self.has_called_out = False
        self._began_s = time.monotonic()
        self.instance = attempt.new_instance(lane)
        lane.guard = self._callout

    @property
    def job(self) -> JobView:
        self.attempt.is_last_chunk = True  # the next would see it stale
        return self.attempt.view

    @property
    def db(self) -> Database:
        return self.database(DEFAULT_DATABASE)

    def database(self, name: str) -> Database:
        return self.transaction.session(name)

    @property
    def http(self) -> httpx2.Client:
        self._check_callouts_allowed()
        return self.lane.http

    @property
    def async_http(self) -> httpx2.AsyncClient:
        self._check_callouts_allowed()
        return self.lane.async_http

    @cached_property
    def salesforce(self) -> OrgSession:
        self.attempt.is_last_chunk = True
        return OrgSession(self)

    @property
    def limits(self) -> Mapping[str, Use]:
        return self.attempt.governor.uses()

    @property
    def log(self) -> FilteringBoundLogger:
        return self.attempt.workplace.log

    def idempotency_key(self, record: Any) -> str:
        return self.attempt.idempotency_key(self.number_of(record))

    def fail(self, record: Any, message: str) -> None:
        self._check_is_batch("fail", "raise an exception")
        self.fail_request(self.number_of(record), failure_at(sys._getframe(1), str(message)))

    def fail_request(self, number: int, failure: Failure) -> None:
        self.results.fail(number, failure)
        self.failed_after_write |= self.transaction.writer is not None

    def skip(self, record: Any, message: str) -> None:
        self._check_is_batch("skip", "raise Skip")
        if self.results.letters.get(number := self.number_of(record)) != FAILED:
            self.results.skip(number, str(message))

    def count(self, name: str, n: Amount = 1) -> None:
        self.attempt.note_counter(name)
        self.effects.count(name, n)

    def submit(self, job: Job, **options: Any) -> None:
        if isinstance(job, Queueable):
            return self.enqueue(job, **options)
        if self.attempt.order.phase is not Phase.FINISH:
            raise UsageError("A batch job can be submitted only from finish. From other methods, enqueue a Queueable.")
        return self._add_job(job, options)

    def enqueue(self, queueable: Queueable, **options: Any) -> None:
        if not isinstance(queueable, Queueable):
            raise UsageError("ctx.enqueue takes an instance of a Queueable. For a batch job, use ctx.submit in finish.")
        self.charge(queueables=1)
        self._add_job(queueable, options)

    def email(self, to: str | Sequence[str], subject: str, body: str) -> None:
        if not self.attempt.workplace.setup.can_email:
            raise UsageError(
                "ctx.email needs a mail server: add an [smtp] table with `host` and `from` to the settings."
            )
        self.charge(emails=1)
        self.effects.email(to, subject, body)

    def call(self, method: str, *args: Any) -> Any:
        result = self.lane.call(getattr(self.instance, method), self, *args)
        self.transaction.check()
        return result

    def hook(self, name: str, *args: Any) -> None:
        """The service's hooks wrap the job's: theirs come first before the work, and last after it."""
        if name in self.attempt.code.methods:
            owners = [self.attempt.workplace.registry.hooks, self.instance]
            for owner in reversed(owners) if name.startswith(("after_", "on_")) else owners:
                if defines(type(owner), name):
                    self.lane.call(getattr(owner, name), self, *args)
            self.transaction.check()

    def check_may_write(self) -> None:
        if self.transaction.read_only:
            raise UsageError("start, validate and their hooks can only read: they may run again. Write in before_job.")

    def work_ms(self) -> float:
        """Without the time that a dry run spends on looking at rows."""
        return (time.monotonic() - self._began_s) * 1000

    def close(self) -> None:
        self.transaction.end()
        self.lane.remember(self.instance)
        self.lane.guard = None
        vars(self).pop("salesforce", None)

    # What the transaction asks of its host.

    def pool(self, name: str) -> Pool:
        return self.attempt.pool(name)

    def charge(self, **amounts: float) -> None:
        self.spent.update(amounts)
        self.attempt.governor.charge(amounts)

    def is_locked(self, pool: Pool) -> bool:
        if self._optimistic:
            return False
        is_known_writer = pool.name in self.attempt.writes and not self.transaction.read_only
        return pool.address.dialect == "postgres" or is_known_writer

    def will_write(self, pool: Pool) -> None:
        self.check_may_write()
        if not self.dry_run:
            self.attempt.declare_writes(pool)

    def would_write(
        self, table: str, counts: Mapping[str, int], changes: Sequence[Change] = (), spent_s: float = 0
    ) -> None:
        self.effects.items += [Rehearsed({table: dict(counts)}), *changes]
        self._began_s += spent_s

    def writable(self, rows: list[Any], key: list[str]) -> list[Any]:
        if not self.results.has_failures or self.attempt.order.spec.kind is not Kind.BATCHABLE:
            return rows
        failed = [record for number, record in self.records.items() if self.results.letters.get(number) == FAILED]
        ids, own_key = set(map(id, failed)), self.attempt.key
        by_key = [name.lower() for name in key] == [name.lower() for name in own_key] != []
        keys = [_key_of(record, own_key) for record in failed] if by_key else []
        return [row for row in rows if id(row) not in ids and not (keys and _key_of(row, own_key) in keys)]

    @contextmanager
    def calling_out(self) -> Iterator[None]:
        """Around a call whose effect would be repeated if the transaction ran again."""
        had_called_out, self.has_called_out = self.has_called_out, True
        try:
            yield
        except (Retry, *UNREACHED):  # it has done nothing there
            self.has_called_out = had_called_out
            raise

    @contextmanager
    def _callout(self, request: httpx2.Request) -> Iterator[None]:
        if self.transaction.writer or self.transaction.holds_locks:
            raise UsageError(
                "A callout cannot follow a write, or a use of ctx.db.connection, in the same transaction: the lock "
                "would be held while it waits. Call first, then write."
            )
        if self.dry_run and request.method not in ("GET", "HEAD"):
            raise UsageError(
                f"A dry run makes only GET and HEAD calls, not {request.method}. Check ctx.dry_run to leave it out."
            )
        self.charge(callouts=1)
        began = time.monotonic()
        try:
            with self.calling_out():
                yield
        finally:
            self.charge(callout_s=time.monotonic() - began)

    def _check_callouts_allowed(self) -> None:
        if not isinstance(self.instance, AllowsCallouts):
            raise UsageError(
                f"To use ctx.http, add AllowsCallouts to the base classes of {type(self.instance).__name__}."
            )

    def _check_is_batch(self, method: str, instead: str) -> None:
        if self.attempt.order.spec.kind is not Kind.BATCHABLE or not self.records:
            raise UsageError(f"ctx.{method} is for the records of a Batchable's execute. Here, {instead}.")

    def _add_job(self, job: Job, options: dict[str, Any]) -> None:
        if not isinstance(job, Job):
            raise UsageError("ctx.submit takes an instance of a job class, as in ctx.submit(Report(year=2026)).")
        requests = {"requests": options.pop("requests")} if "requests" in options else {}
        fields = {
            "job": type(job).__name__,
            "params": params_to_submit(job),
            **msgspec.to_builtins(options),
            **requests,
        }
        try:
            self.effects.add(self.attempt.workplace.review(fields, self.attempt.view.created_by))
        except Refusal as refusal:
            raise UsageError(bounds.cut(refusal.detail)) from None

    @cached_property
    def _by_identity(self) -> dict[int, list[int]]:
        numbers: dict[int, list[int]] = {}
        for number, record in self.records.items():
            numbers.setdefault(id(record), []).append(number)
        return numbers

    def number_of(self, record: Any) -> int:
        """Found as the object that was handed over or, for a copy, by its key or its value."""
        key = self.attempt.key
        numbers = self._by_identity.get(id(record)) if len(self.records) > 1 else None
        numbers = numbers or [
            number
            for number, given in self.records.items()
            if given is record or given == record or (key and _key_of(given, key) == _key_of(record, key))
        ]
        if not numbers:
            raise UsageError(f"{record!r:.100} is not one of the records that this method was given.")
        return next((number for number in numbers if number not in self.results.letters), numbers[0])


def _key_of(record: Any, key: list[str]) -> Any:
    if not isinstance(record, Mapping):
        return object()
    lowered = {str(name).lower(): value for name, value in record.items()}
    return [lowered.get(name.lower(), object()) for name in key]
