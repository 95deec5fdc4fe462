"""The class of an undo, which is a job like any other. `batchwright.undo` does its work."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from batchwright.authoring.context import Context
from batchwright.authoring.jobs import Batchable, Job
from batchwright.databases.errors import Fatal
from batchwright.databases.recording.change_recorder import ChangeRecorder
from batchwright.protocol.messages import ReadChanges
from batchwright.redaction import sanitize
from batchwright.refusal import Invalid
from batchwright.undo.plan import RecordedChanges
from batchwright.undo.restore import NeedsSavepoints, Restorer
from batchwright.undo.steps import Problem
from batchwright.worker.context import unit_of
from batchwright.worker.environment import Environment
from batchwright.worker.failures import cause_of
from batchwright.worker.link import Link
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.changes import BLOCKED_BY_CONSTRAINT, COMES_LAST, decode_undo_shapes, split_payload
from batchwright_events.types import Failure

_shapes_of = lru_cache(maxsize=4)(decode_undo_shapes)
_COMES_LAST = Problem("It waits until the row's children are back.", "Waiting", cause=COMES_LAST)
_OTHER_DATABASE = Problem("It waits for a chunk of its own database.", "Waiting", cause=BLOCKED_BY_CONSTRAINT)
_NOT_TRIED = "It may need rows that another chunk restores, which a dry run cannot see."


class ChangesErased(Fatal):
    """The recorded changes were erased before the undo could read them."""


class UndoJob(Batchable):
    overwrite: bool = False

    def start(self, ctx: Context) -> Any:
        return RecordedChanges(_change_sets(unit_of(ctx).scope.environment.link))

    def execute(self, ctx: Context, records: list[Any]) -> None:
        unit = unit_of(ctx)
        scope, transaction = unit.scope, unit.transaction
        assert scope.source is not None
        shapes, is_whole_job = _shapes_of(scope.source.params), len(records) == scope.view.requests
        database, problems = shapes[records[0][0]].database, {}
        if any(shape.is_recount or shape.database != database for shape in shapes):
            for number, record in unit.records.items():
                if shapes[record[0]].database != database:
                    problems[number] = _OTHER_DATABASE
                elif shapes[record[0]].is_recount and not is_whole_job and number not in scope.prior_attempts:
                    problems[number] = _COMES_LAST
        with transaction.using():
            session = transaction.session(database)
            connection = transaction.open_to_write(session)
            assert isinstance(session.recorder, ChangeRecorder)
            restorer = Restorer(
                connection, session.recorder, shapes, overwrite=self.overwrite, uses_savepoints=scope.needs_savepoints
            )
            try:
                restorer.restore(
                    {n: r for n, r in unit.records.items() if n not in problems} if problems else unit.records
                )
            except NeedsSavepoints:
                scope.needs_savepoints = True
                unit.restart()
        for number, problem in (problems | restorer.problems).items():
            _report(unit, number, problem, sees_every_row=is_whole_job or scope.mode.commits)


def class_of(environment: Environment, name: str, *, is_undo: bool) -> type[Job]:
    """Return a job's class. An undo needs none of the operator's code but the hooks, if the settings name any."""
    registry = environment.registry
    if not is_undo:
        return registry.find(name)
    if environment.setup.hooks and registry.hooks is None:
        raise Invalid(" ".join(registry.problems))
    return UndoJob


def _change_sets(link: Link) -> Iterator[bytes]:
    after = 0
    while True:
        answer = link.ask(ReadChanges(after))
        if not answer.granted:
            raise ChangesErased("The changes of the job have been erased, so it can no longer be undone.")
        if not answer.payloads:
            return
        for after, payload in answer.payloads:  # noqa: B007 - The last position is where the next question starts.
            yield from split_payload(payload)


def _report(unit: UnitOfWork, number: int, problem: Problem, *, sees_every_row: bool) -> None:
    if not problem.type or (problem.cause and not sees_every_row):
        unit.results.skip(number, _NOT_TRIED if problem.type else problem.message)
        return
    cause = problem.cause or cause_of(problem.type, problem.message)
    unit.results.fail(number, Failure(cause, problem.type, sanitize(problem.message)))
    if problem.detail:
        unit.results.details[number] = sanitize(problem.detail)
