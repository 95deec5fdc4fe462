"""The attempts that are not chunks: `start`, `finish` and the hooks."""

from functools import partial
from typing import Any

import msgspec

from batchwright import bounds
from batchwright.authoring.context import JobError
from batchwright.authoring.errors import UsageError
from batchwright.protocol.report import TransactionResult
from batchwright.redaction import SHORTEST_MASKED
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import call_hook, call_method
from batchwright.worker.job_fields import describe_values, first_change
from batchwright.worker.preparing import prepare
from batchwright.worker.returned import masked
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events import spans, values
from batchwright_events.statuses import Phase

_BEFORE_CHUNKS = (Phase.START, Phase.BEFORE_JOB, Phase.BEFORE_THREAD)


def run_step(attempt: Attempt) -> None:
    attempt.governor.watch_heap()
    attempt.transact(partial(_step, attempt), attempt.worker_thread(0))


def _step(attempt: Attempt, unit: UnitOfWork) -> TransactionResult:
    phase, part = unit.scope.phase, TransactionResult()
    before = describe_values(unit.instance) if phase in _BEFORE_CHUNKS and not unit.scope.spec.stateful else None
    match phase:
        case Phase.START:
            part.prepared = prepare(unit)
        case Phase.FINISH:
            part.result = _finish(unit)
        case Phase.ON_ERROR:
            for where, failure in attempt.order.errors:
                numbers = spans.unpack(failure.numbers)
                exception = unit.scope.errors.pop(failure.cause, None)
                error = JobError(where.value, failure.type, failure.message, failure.traceback, numbers, exception)
                call_hook(unit, phase, error)
        case _:
            call_hook(unit, phase)
    if phase in _BEFORE_CHUNKS:
        _check_nothing_is_left_for_chunks(unit, before)
    return part


def _check_nothing_is_left_for_chunks(unit: UnitOfWork, before: dict[str, str] | None) -> None:
    """Raise UsageError if a step has set an attribute, a search_path or a role that the chunks would not see."""
    phase, cls = unit.scope.phase, unit.scope.cls.__name__
    if before is not None and (name := first_change(unit.instance, before)):
        raise UsageError(
            f"{phase} sets self.{name}, which the chunks would not see. To carry it over, add Stateful to the base "
            f"classes of {cls} and make {name} an annotated field. If only {phase} needs it, use a local variable."
        )
    if unit.transaction.has_redirected_session:
        raise UsageError(
            f"{phase} sets the search_path or the role, which ends with its transaction, so the chunks would use other "
            "tables. Name the schema in the SQL, or set it in the database's URL, as in "
            f"?options=-csearch_path%3Dtenant. If only {phase} needs it, use SET LOCAL."
        )


def _finish(unit: UnitOfWork) -> Any:
    """Call `finish`, and return its result as JSON data with any secrets masked."""
    try:
        result = values.to_json(call_method(unit, "finish"))
    except values.UnstorableValue as error:
        raise UsageError(f"What finish returned cannot be the job's result: {error}.") from None
    if len(msgspec.json.encode(result)) > bounds.RESULT_BYTES:
        raise UsageError(
            f"A job's result can take at most {bounds.megabytes(bounds.RESULT_BYTES)}. Write the rest to a table."
        )
    return masked(result, SHORTEST_MASKED)
