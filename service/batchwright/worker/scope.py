"""What the transactions of one attempt, or of one validation, have in common."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import AllowsCallouts, Hooks, Job
from batchwright.databases.errors import Outage, Superseded
from batchwright.databases.history import WriteBack
from batchwright.databases.mode import TransactionMode
from batchwright.databases.pool import Pool
from batchwright.protocol.messages import CheckOptions, Declare, PriorAttempts, ReadLastSuccess, RunAttempt
from batchwright.protocol.submission import NewJob
from batchwright.redaction import sanitize
from batchwright.salesforce.work import OrgMemory
from batchwright.worker.environment import Environment
from batchwright.worker.governor import Governor
from batchwright.worker.job_fields import from_params, from_state
from batchwright.worker.journal import Journal
from batchwright.worker.repeats import Repeats
from batchwright_events.options import Options, Until
from batchwright_events.statuses import Kind, Phase
from batchwright_events.types import KeyedSource, Spec
from batchwright_projections.views.types import JobView

_WARNINGS_PER_ATTEMPT = 5
_ERRORS_KEPT = 20


class CodeUnfit(Outage):
    """The job's class has changed so that it can no longer run the job."""


def mode_of(order: RunAttempt, cls: type[Job], hooks: Hooks | None, *, has_called_out: bool) -> TransactionMode:
    """Decide how the attempt's transactions behave.

    `has_called_out` says that the job has been seen to call Salesforce, which a class need not declare.
    """
    options = order.spec.options
    calls_out = has_called_out or issubclass(cls, AllowsCallouts) or bool(order.source and order.source.calls_out)
    calls_out |= isinstance(hooks, AllowsCallouts) and order.phase is not Phase.CHUNK
    has_requests = order.phase is Phase.CHUNK and order.spec.kind is Kind.REQUEST_JOB
    return TransactionMode(
        is_read_only=order.phase is Phase.START,
        commits=not options.dry_run,
        is_undoable=bool(options.undoable),
        calls_out=calls_out,
        commits_each_request=has_requests and (calls_out or options.concurrency > 1 or bool(options.rate_limit)),
    )


@dataclass(kw_only=True)
class JobScope:
    environment: Environment
    cls: type[Job]
    spec: Spec
    phase: Phase
    mode: TransactionMode
    encoded_view: bytes | msgspec.Raw
    review: Callable[[dict[str, Any], str], NewJob]  # Jobs that job code submits are validated with this.
    job_id: str = ""
    uid: str = ""
    run: int = 0
    thread: int | None = None
    source: KeyedSource | None = None
    has_stored_rows: bool = False
    key: list[str] = field(default_factory=list)
    writes: set[str] = field(default_factory=set)
    write_backs: set[WriteBack] = field(default_factory=set)
    # The worker shares the next three with the job's later attempts. Each list is empty until it gets its one item.
    rebuilt_queries: list[Any] = field(default_factory=list)  # This is what `start` returned when it was called again.
    last_success: list[JobView | None] = field(default_factory=list)
    errors: dict[str, BaseException] = field(default_factory=dict)  # This has the first error of each cause.

    def __post_init__(self) -> None:
        self.code = self.environment.code_of(self.cls)
        self.governor = Governor(self.environment.setup.ceilings)
        self.journal, self.repeats = Journal(self.environment.link), Repeats()
        self.prior_attempts: dict[int, PriorAttempts] = {}
        self.org_memory = OrgMemory()
        # This is set once job code has seen something that would be out of date in the next chunk.
        self.needs_new_attempt = False
        self.needs_savepoints = False  # This is set once an undo has met a constraint.
        self.warnings: list[str] = []
        self.own_writes: set[str] = set()  # These lines of job code have written through connections of their own.
        self.refuses_outside_effects = self.spec.options.dry_run and not self.spec.options.allow_outside_effects
        self._counters: set[str] = set()
        self._declaring = threading.Lock()

    def learn(self, order: RunAttempt) -> None:
        """Take in what an order says of the job and of its chunk's requests."""
        self.encoded_view = order.view
        vars(self).pop("view", None)
        self.prior_attempts.update(order.chunk.prior_attempts)
        self.journal.learn(order.chunk.prior_attempts)
        self.repeats.learn(order.chunk.prior_attempts)

    def forget(self, numbers: set[int]) -> None:
        for number in numbers:
            self.prior_attempts.pop(number, None)
            self.journal.forget(number)

    def new_instance(self, state: bytes | None = None) -> Job:
        """Create an instance of the job's class from the saved state or, without one, from the job's parameters."""
        try:
            return from_state(self.cls, state) if state else from_params(self.cls, self.spec.params)
        except msgspec.ValidationError as error:
            raise CodeUnfit(
                f"The class {self.cls.__name__} has changed, and no longer takes this job's fields: {error}."
            ) from None

    def pool(self, name: str) -> Pool:
        return self.environment.pool(name, self.spec.databases.get(name))

    def declare_writes(self, pool: Pool) -> None:
        """Have the ledger record, before the first write, that the job's receipts may be in this database."""
        with self._declaring:
            if pool.name not in self.writes:
                url = self.spec.databases.get(pool.name, pool.address.url)
                if not self.environment.link.ask(Declare(pool.name, url)).granted:
                    raise Superseded
                self.writes.add(pool.name)

    def check_chained(self, options: Options) -> None:
        """Raise UsageError if the service would refuse these options in a submission."""
        if self.job_id and (options.after or isinstance(options.time_limit, Until)):
            # What a dry run submits is never created, so it may come after the dry run.
            options = msgspec.structs.replace(options, dry_run=options.dry_run or self.spec.options.dry_run)
            answer = self.environment.link.ask(CheckOptions(options))
            if not answer.granted:
                raise UsageError(answer.refusal) if answer.refusal else Superseded

    def read_last_success(self) -> JobView | None:
        if not self.job_id:
            raise UsageError("ctx.last_success is not known until the job begins. Use it in start.")
        if not self.last_success:
            found = self.environment.link.ask(ReadLastSuccess()).payloads
            self.last_success.append(msgspec.msgpack.decode(found[0][1], type=JobView) if found else None)
        return self.last_success[0]

    def warn(self, text: str) -> None:
        """Add a warning to the job's view. The same text is shown only once."""
        if (text := sanitize(text)) not in self.warnings and len(self.warnings) < _WARNINGS_PER_ATTEMPT:
            self.warnings.append(text)

    def keep_error(self, cause: str, error: BaseException) -> None:
        """Keep an error for on_error. Its frames hold records, so only a few are kept."""
        if Phase.ON_ERROR in self.code.methods and len(self.errors) < _ERRORS_KEPT:
            self.errors.setdefault(cause, error)

    def note_counter(self, name: str) -> None:
        """Register a counter's name, raising UsageError if the job would then have too many counters."""
        if name not in self._counters:
            self._counters |= {name} if self._counters else {name, *self.view.counters}
            if len(self._counters) > bounds.COUNTERS:
                self._counters.discard(name)
                raise UsageError(f"A job can have {bounds.COUNTERS:,} counters. Count finer groups in a table.")

    def idempotency_key(self, number: int) -> str:
        prior = self.prior_attempts.get(number)
        correction = f"-{prior.corrected_at}" if prior and prior.corrected_at else ""
        return f"{self.key_stem}-{number}{correction}"

    @cached_property
    def view(self) -> JobView:
        return msgspec.msgpack.decode(self.encoded_view, type=JobView)

    @cached_property
    def key_stem(self) -> str:
        """The prefix that all the job's idempotency keys share."""
        return blake2b(self.uid.encode(), digest_size=10).hexdigest()
