"""Running a Batchable's chunk, or a Queueable, with all its records in one transaction."""

from batchwright.authoring.errors import Skip, UsageError
from batchwright.databases.errors import Interruption, RestartTransaction
from batchwright.protocol.report import TransactionResult
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import call_hook, call_method
from batchwright.worker.job_fields import to_state
from batchwright.worker.records import load_records
from batchwright.worker.results import Results
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.statuses import Kind


def run_batch(attempt: Attempt) -> None:
    """Run the attempt's chunks through `execute`. A chunk that must restart runs again without its failed records."""
    cursor = attempt.cursor
    left_out, chunk = Results(), cursor.numbers  # These records of this chunk failed in a pass that was rolled back.
    unusable = Results()  # These records could not be loaded or converted, so `execute` never saw them.

    def work(unit: UnitOfWork) -> TransactionResult:
        nonlocal unusable, left_out, chunk
        if chunk is not cursor.numbers:
            left_out, chunk = Results(), cursor.numbers
        unusable, stored, results = Results(), cursor.stored(), unit.results
        for number in left_out.status_letters:
            del stored[number]
        unit.records = load_records(unit, cursor, stored, unusable)
        attempt.governor.watch_heap()
        try:
            if unit.records:
                _execute(unit)
            if results.has_failures and (unit.has_failed_after_write or _has_changed_state(attempt, unit)):
                unit.restart()
        finally:
            if isinstance(unit.transaction.interruption, RestartTransaction):
                left_out.update(results.only_failed())
        results.update(unusable)
        results.update(left_out)
        return results.as_transaction_result(cursor.numbers, attempt.scope.repeats.called_out)

    try:
        attempt.transact_chunks(work)
    except Interruption:
        raise
    except BaseException:
        if numbers := sorted(unusable.status_letters.keys() & set(cursor.numbers)):
            attempt.parts.add(unusable.as_transaction_result(numbers, set()))
        raise


def _execute(unit: UnitOfWork) -> None:
    call_hook(unit, "before_chunk")
    try:
        if unit.scope.spec.kind is Kind.QUEUEABLE:
            call_method(unit, "execute")
        else:
            call_method(unit, "execute", list(unit.records.values()))
    except Skip as skip:
        raise UsageError("Skip is for a RequestJob's process. In execute, call ctx.skip(record, message).") from skip
    call_hook(unit, "after_chunk")


def _has_changed_state(attempt: Attempt, unit: UnitOfWork) -> bool:
    scope = attempt.scope
    return scope.spec.stateful and to_state(unit.instance) != to_state(scope.new_instance(attempt.parts.state))
