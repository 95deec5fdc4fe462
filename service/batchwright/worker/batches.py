"""A Batchable's chunk, or a Queueable: all its records in one transaction."""

from batchwright.authoring.errors import Skip, UsageError
from batchwright.databases.troubles import Trouble
from batchwright.worker.attempt import Again, Attempt
from batchwright.worker.context import JobContext
from batchwright.worker.fields import to_state
from batchwright.worker.protocol import Part
from batchwright.worker.records import load_items
from batchwright.worker.results import Results
from batchwright_events.statuses import FAILED, Kind


def run_batch(attempt: Attempt) -> None:
    left_out = Results()  # records that failed in a pass that was rolled back
    unusable = Results()  # records that `execute` never got

    def work(ctx: JobContext) -> Part:
        nonlocal unusable
        unusable, stored = Results(), attempt.stored()
        for number in left_out.letters:
            del stored[number]
        ctx.items = load_items(ctx, stored, unusable)
        attempt.governor.watch_heap()
        if ctx.items:
            _execute(ctx)
        results = ctx.results
        if FAILED in results.letters.values() and (ctx.failed_after_write or _changed_state(ctx)):
            left_out.update(results.only_failed())
            raise Again
        results.update(unusable)
        results.update(left_out)
        results.succeed_rest(attempt.numbers)
        return Part(outcomes=results.outcomes(attempt.began, attempt.called_out))

    try:
        attempt.transact(work, attempt.workplace.lane(attempt.order, 0))
    except Trouble:
        raise
    except BaseException:
        if unusable.letters:
            attempt.add(Part(outcomes=unusable.outcomes(attempt.began, set())))
        raise


def _execute(ctx: JobContext) -> None:
    ctx.hook("before_chunk")
    try:
        if ctx.attempt.order.spec.kind is Kind.QUEUEABLE:
            ctx.call("execute")
        else:
            ctx.call("execute", [item.record for item in ctx.items])
    except Skip as skip:
        raise UsageError("Skip is for a RequestJob's process. In execute, call ctx.skip(record, message).") from skip
    ctx.hook("after_chunk")


def _changed_state(ctx: JobContext) -> bool:
    attempt = ctx.attempt
    return attempt.order.spec.stateful and to_state(ctx.instance) != to_state(attempt.new_instance(ctx.lane))
