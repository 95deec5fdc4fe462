"""One transaction of job code, with the outcomes and effects that commit or roll back with it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import httpx2

from batchwright.authoring.errors import Conflict, UsageError
from batchwright.authoring.jobs import Job
from batchwright.callouts.try_later import SAFE_METHODS
from batchwright.databases.changes import IsConverted, StaleRow
from batchwright.databases.errors import Fatal, Interruption, RestartTransaction
from batchwright.databases.orm import hooks
from batchwright.databases.pool import Pool
from batchwright.databases.records import Layout, read_rows_in
from batchwright.databases.transaction import Transaction
from batchwright.databases.transaction import current as current_transaction
from batchwright.databases.types import Address, Cells, ReceiptRow
from batchwright.protocol.report import TransactionResult
from batchwright.settings import DEFAULT_DATABASE
from batchwright.worker import background, outside_effects, own_calls
from batchwright.worker.call_log import CallLog
from batchwright.worker.effects import Effects
from batchwright.worker.failures import cause_of, describe_briefly
from batchwright.worker.record_identity import numbers_of, without_failed
from batchwright.worker.results import Results
from batchwright.worker.scope import JobScope
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events.statuses import Kind
from batchwright_events.types import Change, DryRunTotals, Failure


class CallsOut(Interruption):
    """Job code is about to make its first call to another service, and must run again in a mode that holds no lock."""


class EffectWithinOnce(Fatal):
    """The function of a `ctx.once` does something that a rollback would lose. Every request would pay and meet this."""


class ReadAgain(BaseException):
    """An earlier request in this transaction has changed the current request's row, so the row must be read again."""


class UnitOfWork:
    """One transaction of job code: its job instance, records, outcomes and effects."""

    def __init__(self, scope: JobScope, worker_thread: WorkerThread, instance: Job) -> None:
        self.scope, self.worker_thread, self.instance = scope, worker_thread, instance
        self.write_backs = scope.write_backs
        self.transaction = Transaction(self, scope.mode, scope.uid)
        self.effects, self.results = Effects(), Results()
        self.spent: defaultdict[str, float] = defaultdict(int)
        self.records: dict[int, Any] = {}  # Job code has been given these records, which are keyed by request number.
        self.inputs: dict[int, Any] = {}  # The inputs are the chunk's records before conversion to the Input class.
        self.chunk_rows: tuple[Layout, list[Cells]] | None = None  # Only a chunk that read its rows by key has them.
        self.has_failed_after_write = self.must_read_again = self.is_closed = False
        self.calls = CallLog(scope, lambda: self.records)
        self.once_names: dict[tuple[int, str], object] = {}
        self._began_s, self._is_committed = time.monotonic(), False
        self._numbers_by_identity: tuple[object, dict[int, list[int]]] = None, {}
        self._watch = outside_effects.Watch(scope, self.calls.note_own_call)
        if self._watch.refuses_effects:
            own_calls.install()
        self._watch_token = outside_effects.current.set(self._watch)
        self._background_token = background.current.set(worker_thread.background)
        self._transaction_token = current_transaction.set(self.transaction)
        self._after_commit: list[Callable[[], object]] = []
        hooks.before_job_code()
        worker_thread.caches.begin(instance)
        worker_thread.guard = self._http_call

    def replace_instance(self, instance: Job) -> None:
        self.worker_thread.caches.save(self.instance)
        self.worker_thread.caches.give_to(instance)
        self.instance = instance

    def undo_request(self) -> None:
        """Roll back the current request's writes, and forget what job code may have cached of them."""
        if any(session.history.has_written for session in self.transaction.sessions.values()):
            self.worker_thread.caches.drop_changed(self.instance)
        self.transaction.end_request(keep=False)

    def number_of(self, record: Any) -> int:
        """Return the request number of a record or its copy. Among equal records, prefer one with no outcome yet."""
        records, by_identity = self._numbers_by_identity
        if records is not self.records:
            by_identity = defaultdict(list)
            self._numbers_by_identity = self.records, by_identity
            for number, each in self.records.items():
                by_identity[id(each)].append(number)
        numbers = by_identity.get(id(record)) or numbers_of(record, self.records, self.scope.key)
        free = [number for number in numbers if number not in self.results.status_letters] or numbers[:1]
        return next((number for number in free if number not in self.results.answered), free[-1])

    def fail_request(self, number: int, failure: Failure) -> None:
        """Fail one record of a Batchable's chunk, and note whether the chunk must run again without it."""
        self.results.fail(number, failure)
        transaction = self.transaction
        if transaction.is_aborted:
            self.restart()
        # An ORM may hold a change for the record that it has not written yet.
        self.has_failed_after_write = self.has_failed_after_write or transaction.uses_orm or transaction.has_written()

    def check(self) -> None:
        """Raise any interruption, exceeded limit or refused outside effect, even if job code has already caught it."""
        self.transaction.check()
        self.scope.governor.check()
        if self._watch.refusal:
            raise self._watch.refusal

    def check_may_call(self) -> None:
        """Raise unless the transaction may wait for another service now.

        Every HTTP and Salesforce call is checked here.
        """
        mode = self.scope.mode
        if not mode.calls_out and not mode.is_read_only:
            with self.transaction.using():
                raise CallsOut
        self.transaction.check_may_call()

    def commit(self, part: TransactionResult, receipt: Callable[[], ReceiptRow]) -> bool:
        """Add the effects to `part` and commit. Return whether the transaction wrote, and so has a receipt."""
        self.effects.move_into(part)
        if written := self.transaction.prepare_to_commit():
            part.by_triggers = written.by_triggers
            if self.scope.mode.commits:
                part.written, part.recorded = written.rows, written.recorded
            else:
                self.effects.items += [DryRunTotals(written.rows), *written.shown]
                self._began_s += written.spent_s  # A real run would not spend this time on recording changes.
        wrote = self.transaction.commit(receipt)
        self._is_committed = self.scope.mode.commits
        if not self.scope.mode.commits:
            work_ms = (time.monotonic() - self._began_s) * 1000 if part.outcomes.statuses else 0
            part.rehearsed = self.effects.dry_run_totals(part, work_ms)
        elif not self.scope.mode.is_read_only:
            self._after_commit = [
                call for each in self.transaction.participants.values() for call in each.after_commit()
            ]
        return wrote

    def note_changes(self, table: str, counts: Mapping[str, int], changes: Sequence[Change] = ()) -> None:
        """Record what a dry run would have done to rows that are in no database."""
        self.effects.items += [DryRunTotals({table: dict(counts)}), *changes]

    def run_after_commit(self) -> None:
        """Call an ORM's commit hooks. An error can no longer fail the work, so it becomes a warning."""
        for call in self._after_commit:
            try:
                call()
            except BaseException as error:
                self.scope.warn(
                    f"A callback failed after its chunk had committed, and is not run again: {describe_briefly(error)}"
                )
            self.progress()

    def close(self) -> None:
        self.is_closed = True
        self.worker_thread.abandon_background()
        background.current.reset(self._background_token)
        current_transaction.reset(self._transaction_token)
        outside_effects.current.reset(self._watch_token)
        self.worker_thread.guard = None
        if self._is_committed or self.scope.mode.is_read_only or not self.transaction.sessions:
            self.worker_thread.caches.save(self.instance)
        else:
            self.worker_thread.caches.drop_changed(self.instance)
        self.transaction.end()

    # The methods from here to `restart` implement the `Host` protocol that Transaction requires.

    def pool(self, name: str) -> Pool:
        return self.scope.pool(name)

    def database_at(self, address: Address, preferred: str) -> str | None:
        pools = self.scope.environment.pools
        names = [name for name, pool in pools.items() if pool.address.identity == address.identity]
        return min(names, key=lambda name: (name != preferred, name != DEFAULT_DATABASE), default=None)

    def charge(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.spent[name] += amount
        self.scope.governor.charge(amounts)

    def progress(self) -> None:
        self.scope.environment.link.progress()

    def check_outside_once(self, action: str) -> None:
        if self.calls.is_remembering:
            with self.transaction.using():
                raise EffectWithinOnce(
                    f"The function of ctx.once may not {action}. If its request ran again, that would be rolled back "
                    "and the function would not be called. Return what you need, and do it after ctx.once."
                )

    def is_known_to_write(self, pool: Pool) -> bool:
        return pool.name in self.scope.writes

    def declare_writes(self, pool: Pool) -> None:
        self.scope.declare_writes(pool)

    def without_failed(self, rows: list[Any], key: list[str], is_from_table: Callable[[Layout], bool]) -> list[Any]:
        if not self.results.has_failures or self.scope.spec.kind is not Kind.BATCHABLE:
            return rows
        failed = [record for number, record in self.records.items() if self.results.has_failed(number)]
        kept = without_failed(failed, self.scope.key, rows, key, is_from_table)
        return self.restart() if kept is None else kept

    def conversion_of(self, fields: Iterable[str]) -> IsConverted | None:
        converter = self.scope.environment.converter_of(self.scope.cls)
        return converter.is_as_converted if converter and converter.has_fields(fields) else None

    def given_rows(self) -> Iterable[tuple[Layout, list[Cells]]]:
        if self.chunk_rows and self.scope.spec.kind is Kind.BATCHABLE:
            return [self.chunk_rows]
        numbers = self.records if self.chunk_rows or self.scope.has_stored_rows else ()
        return ((layout, [cells]) for number in numbers for layout, cells in read_rows_in(self.inputs[number]))

    def reject_stale(self, table: str, rows: list[StaleRow]) -> NoReturn:
        """Stop a write that would overwrite later edits of these rows.

        A row that was read in this transaction is read again. A row that was stored when the job started fails its
        request with a Conflict.
        """
        if not rows[0].read[0].is_stored:
            self.must_read_again = True
            raise ReadAgain
        messages = {id(row.read[1]): _conflict_message(table, row) for row in rows}
        owners = {
            number: messages[id(cells)]
            for number in self.records
            for _, cells in read_rows_in(self.inputs[number])
            if id(cells) in messages
        }
        if not owners or self.scope.spec.kind is not Kind.BATCHABLE:
            raise Conflict(next(iter(messages.values())))
        for number, message in owners.items():
            self.results.fail(number, Failure(cause_of("Conflict", table), "Conflict", message))
        self.restart()

    def restart(self) -> NoReturn:
        """Have the transaction run again, without the records of a Batchable that have failed."""
        with self.transaction.using():
            raise RestartTransaction

    @contextmanager
    def _http_call(self, request: httpx2.Request) -> Iterator[None]:
        """Wrap one call through `ctx.http`: check that it is allowed, and count it against the limits."""
        self.check_may_call()
        if not self.scope.mode.commits and request.method not in SAFE_METHODS:
            raise UsageError(
                f"A dry run makes only GET and HEAD calls, not {request.method}. Check ctx.dry_run to leave it out."
            )
        self.charge(callouts=1)
        began = time.monotonic()
        watch_token = outside_effects.current.set(None)  # The call is allowed, and so are its sockets.
        try:
            with self.calls.calling():
                yield
        finally:
            outside_effects.current.reset(watch_token)
            self.charge(callout_s=time.monotonic() - began)


def _conflict_message(table: str, row: StaleRow) -> str:
    if not row.is_certain:
        difference = f"{table}.{row.column} is not what start read" if row.column else f"This row is not in {table}"
        return (
            f"{difference}. The query does not show whether the record came from that row, so the write could undo a "
            "later edit, and is not made. Use a Query with a key and no snapshot, or read each table separately."
        )
    change = f"{table}.{row.column} was changed" if row.column else f"This row of {table} was deleted"
    return f"{change} after start had read the row, by somebody else or earlier in this job, and is left as it is."
