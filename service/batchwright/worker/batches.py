"""A Batchable's chunk, or a Queueable: all its records in one transaction."""

from batchwright.authoring.errors import Skip, UsageError
from batchwright.databases.troubles import Trouble
from batchwright.worker.attempt import Again, Attempt
from batchwright.worker.context import JobContext
from batchwright.worker.fields import to_state
from batchwright.worker.parts import Part
from batchwright.worker.records import load_records
from batchwright.worker.results import Results
from batchwright_events.statuses import Kind


def run_batch(attempt: Attempt) -> None:
    left_out = Results()  # records that failed in a pass that was rolled back; such a chunk is the attempt's last
    unusable = Results()  # records that `execute` never got

    def work(ctx: JobContext) -> Part:
        nonlocal unusable
        unusable, stored = Results(), attempt.stored()
        for number in left_out.letters:
            del stored[number]
        ctx.records = load_records(ctx, stored, unusable)
        attempt.governor.watch_heap()
        if ctx.records:
            _execute(ctx)
        results = ctx.results
        if results.has_failures and (ctx.failed_after_write or _changed_state(ctx)):
            left_out.update(results.only_failed())
            raise Again
        results.update(unusable)
        results.update(left_out)
        return Part(outcomes=results.outcomes(attempt.numbers, attempt.called_out))

    try:
        attempt.transact_chunks(work)
    except Trouble:
        raise
    except BaseException:
        if numbers := sorted(unusable.letters.keys() & set(attempt.numbers)):
            attempt.add(Part(outcomes=unusable.outcomes(numbers, set())))
        raise


def _execute(ctx: JobContext) -> None:
    ctx.hook("before_chunk")
    try:
        if ctx.attempt.order.spec.kind is Kind.QUEUEABLE:
            ctx.call("execute")
        else:
            ctx.call("execute", list(ctx.records.values()))
    except Skip as skip:
        raise UsageError("Skip is for a RequestJob's process. In execute, call ctx.skip(record, message).") from skip
    ctx.hook("after_chunk")


def _changed_state(ctx: JobContext) -> bool:
    attempt = ctx.attempt
    return attempt.order.spec.stateful and to_state(ctx.instance) != to_state(attempt.new_instance(ctx.lane))
