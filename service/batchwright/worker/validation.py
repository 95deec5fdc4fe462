"""Checking a submission against its class, and running the class's own `validate` hooks."""

from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from batchwright.authoring.jobs import AllowsCallouts, Job
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import Interruption, Outage
from batchwright.databases.mode import TransactionMode
from batchwright.protocol.messages import Undone
from batchwright.protocol.submission import NewJob, Submission
from batchwright.redaction import sanitize
from batchwright.refusal import Invalid, Unavailable
from batchwright.validation import convert
from batchwright.worker import submissions
from batchwright.worker.context import call_hook
from batchwright.worker.environment import Environment
from batchwright.worker.failures import failure_of
from batchwright.worker.job_fields import describe_values, first_change
from batchwright.worker.scope import JobScope
from batchwright.worker.undo import class_of
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events.bodies import JobSubmitted
from batchwright_events.statuses import Phase
from batchwright_projections.folds.jobs import new_job
from batchwright_projections.views.jobs import job_view

_HOOKS = ("before_validate", "validate", "after_validate")


def review(
    environment: Environment, fields: Any, actor: str, *, has_file: bool = False, undoes: Undone | None = None
) -> NewJob:
    """Check a submission, run the `validate` hooks on it, and return the new job or raise a Refusal."""
    fields = submissions.fields_of_undo(fields, undoes) if undoes else fields
    submission = convert(fields, Submission, "The submission")
    cls = class_of(environment, submission.job, is_undo=bool(undoes))
    job = submissions.accept(submission, fields, cls, environment.registry, environment.setup, has_file=has_file)
    if undoes:
        job.spec.undoes, job.spec.databases = undoes.id, undoes.databases
        try:
            for name, url in undoes.databases.items():
                environment.pool(name, url)
        except Outage as outage:
            raise Invalid(str(outage)) from None
    if any(hook in job.spec.code.methods for hook in _HOOKS):
        try:
            _validate(_scope_of(environment, cls, job, actor))
        except BaseException as error:
            if isinstance(error, Interruption) or try_later_of(error):
                raise Unavailable(
                    f"{job.spec.job} cannot validate the submission now. {sanitize(str(error))}"
                ) from None
            message = failure_of(error).message
            raise Invalid(f"{job.spec.job} refused the submission: {message}", "rejected_by_job") from None
    return job


def _scope_of(environment: Environment, cls: type[Job], job: NewJob, actor: str) -> JobScope:
    """Return a read-only scope for the `validate` hooks of a job that has not been submitted yet."""
    spec = job.spec
    view = job_view(new_job("", JobSubmitted(spec, ""), actor, datetime.now(UTC)))
    return JobScope(
        environment=environment,
        cls=cls,
        spec=spec,
        phase=Phase.START,
        mode=TransactionMode(
            is_read_only=True, commits=not spec.options.dry_run, calls_out=issubclass(cls, AllowsCallouts)
        ),
        encoded_view=msgspec.msgpack.encode(view),
        review=partial(review, environment),
    )


def _validate(scope: JobScope) -> None:
    with (
        closing(WorkerThread(scope.cls)) as worker_thread,
        closing(UnitOfWork(scope, worker_thread, scope.new_instance())) as unit,
    ):
        before = describe_values(unit.instance)
        try:
            for hook in _HOOKS:
                call_hook(unit, hook)
        finally:
            unit.check()
        if unit.effects.items:
            raise Invalid("validate can only read: it cannot count, enqueue or email.")
        if name := first_change(unit.instance, before):
            raise Invalid(f"validate sets self.{name}, which the job would not see. Set it in start, with Stateful.")
