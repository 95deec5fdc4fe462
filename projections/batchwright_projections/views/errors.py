"""A job's errors as users see them: its failed steps, and its failed requests by cause."""

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.statuses import Phase
from batchwright_events.store import Store
from batchwright_events.types import Failure
from batchwright_projections.folds.blocks import BLOCKS, JOB_ERRORS, ErrorGroup, block_of
from batchwright_projections.folds.job_row import Job
from batchwright_projections.rows import Rows
from batchwright_projections.views.types import ErrorView


async def errors_of(store: Store, rows: Rows, job: Job) -> list[ErrorView]:
    """Return a job's current errors: the failed steps of this run, then the error groups, largest first."""
    groups = (await rows.resolve(rows.get, JOB_ERRORS, job.id)).groups
    positions = [*job.run.failed_steps, *(group.example_at for group in groups if group.count)]
    bodies = {entry.position: entry.event().body for entry in await store.entries_at(positions)}
    views = [
        _view(body.failure, None, body.phase)
        for body in bodies.values()
        if isinstance(body, e.StepEnded) and body.failure
    ]
    for place, group in sorted(enumerate(groups), key=lambda pair: -pair[1].count):
        if group.count and isinstance(body := bodies.get(group.example_at), e.RequestsEnded):
            failure = next(failure for failure in body.outcomes.failures if failure.cause == group.example_cause)
            number = failure.numbers[0][0]
            request = (await rows.resolve(rows.get, BLOCKS, job.id, block_of(number))).states.get(number)
            if not request or request.group != place:  # It has been retried since.
                failure = await _present_example(store, rows, job, place, group) or failure
            views.append(_view(failure, group, Phase.CHUNK))
    return views


async def _present_example(store: Store, rows: Rows, job: Job, place: int, group: ErrorGroup) -> Failure | None:
    """Return the failure of the first request that is in the group now."""
    block = await rows.resolve(rows.get, BLOCKS, job.id, group.blocks[0][0])
    number = min((number for number, request in block.states.items() if request.group == place), default=0)
    for entry in reversed(await store.entries_at(block.positions)):
        if entry.type == e.RequestsEnded.TYPE and isinstance(body := entry.event().body, e.RequestsEnded):
            for failure in (each for each in body.outcomes.failures if spans.contains(each.numbers, number)):
                message = body.outcomes.messages.get(number, failure.message)
                return Failure(failure.cause, failure.type, message, failure.traceback, [(number, number)])
    return None  # A retry has reopened the group's requests while this was being read.


def _view(failure: Failure, group: ErrorGroup | None, phase: Phase) -> ErrorView:
    return ErrorView(
        id=group.cause if group else None,
        error_type=group.type if group else failure.type,
        count=group.count if group else 1,
        message=failure.message,
        example=failure.numbers[0][0] if failure.numbers else None,
        phase=phase,
        traceback=failure.traceback,
    )
