"""Commands by which users steer a job that exists."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs

from batchwright import bounds
from batchwright.engine.commands.options import changed_options
from batchwright.engine.state import State
from batchwright.engine.waiting import enqueue
from batchwright.refusal import Busy, Invalid, NotFound, TooLarge, WrongStatus, suggest
from batchwright_events import bodies as e
from batchwright_events import spans, values
from batchwright_events.event import Draft
from batchwright_events.options import BatchSize, Options, Until
from batchwright_events.statuses import ENDED, FAILED, STATUS_OF_LETTER, Status
from batchwright_events.types import Selection
from batchwright_projections.folds.blocks import BLOCK_SIZE, BLOCKS, JOB_ERRORS, block_of
from batchwright_projections.folds.job_row import Job
from batchwright_projections.folds.statistics import OVERALL, executions_in_last_day


class Abort(Struct):
    job: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return _stop(state.job(self.job), Status.ABORTED, "aborted")


class Pause(Struct):
    job: str

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return _stop(state.job(self.job), Status.PAUSED, "paused")


def _stop(job: Job, status: Status, verb: str) -> list[Draft]:
    """Ask a job to stop in `status`. Asking again while it is on its way there is no error."""
    if job.status in ENDED or job.status is status:
        raise WrongStatus(f"{job.id} is {job.status}, so it cannot be {verb}.")
    if job.stop.requested and job.stop.requested.status is status:
        return [Draft(job.id, job.stop.requested)]
    if job.stop.requested and job.stop.requested.status in ENDED:
        raise WrongStatus(f"{job.id} is already ending as {job.stop.requested.status}, so it cannot be {verb}.")
    return [Draft(job.id, e.StopRequested(status, "User"))]


class Resume(Struct):
    """Let a paused or ended job go on with its Pending requests and, if asked, its failed ones."""

    job: str
    retry_failed: bool | None = None
    allow_repeats: bool = False

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.job(self.job)
        retry_failed = job.options.retry_failed if self.retry_failed is None else self.retry_failed
        retry = e.RetryRequested(Selection()) if retry_failed and job.counts.failed else None
        if job.stop.requested:
            raise WrongStatus(f"{job.id} is still stopping. Resume it once it is {job.stop.requested.status}.")
        if job.status is Status.COMPLETED and not retry:
            raise WrongStatus(f"{job.id} is Completed and has nothing Pending. To run its failed requests, use retry.")
        if job.status is not Status.PAUSED and job.status not in ENDED:
            hint = "Use start." if job.status is Status.NEW else "It goes on by itself."
            raise WrongStatus(f"{job.id} is {job.status}, so it cannot be resumed. {hint}")
        _check_can_run(state, job, self.allow_repeats)
        return _run_again(state, job, job.options, retry, now)


class Retry(Struct):
    """Run a Completed job's failed requests again, or a selection of them."""

    job: str
    requests: list[int] | None = None
    error_type: str | None = None
    isolate: bool | None = None
    batch_size: BatchSize | None = None
    finish: bool = False
    allow_repeats: bool = False
    overwrite: bool = False
    forget: bool = False
    cause: str | None = None

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.job(self.job)
        if job.status is not Status.COMPLETED:
            hint = (
                "Resume it with retry_failed." if job.status in (*ENDED, Status.PAUSED) else "Wait until it has ended."
            )
            raise WrongStatus(f"{job.id} is {job.status}, and retry is for a Completed job. {hint}")
        if not job.counts.failed and not self.finish:
            raise WrongStatus(f"{job.id} has no failed requests to retry.")
        _check_can_run(state, job, self.allow_repeats)
        if self.overwrite and not job.spec.undoes:
            raise Invalid(f"overwrite is for an undo, and {job.id} is not one. Retry without it.")
        changes = {"isolate": self.isolate, "batch_size": self.batch_size}
        options = changed_options(state, job, {name: value for name, value in changes.items() if value is not None})
        limit = state.policy.daily_executions
        if limit is not None and executions_in_last_day(state.rows.get(OVERALL), now) >= limit:
            raise Busy(f"The limit of {limit:,.0f} executions in 24 hours is used up. Retry later.", "daily_limit")
        retry = e.RetryRequested(self._selection(state, job), self.overwrite)
        return _run_again(state, job, options, retry, now, finish_again=self.finish)

    def _selection(self, state: State, job: Job) -> Selection:
        if self.requests is not None:
            _check_failed(state, job, self.requests)
        groups = [group for group in state.rows.get(JOB_ERRORS, job.id).groups if group.count]
        if self.cause is not None and self.cause not in (group.cause for group in groups):
            raise Invalid(f"No request of {job.id} is Failed with the cause {self.cause[:100]!r}. See its errors.")
        types = {group.type for group in groups}
        if self.error_type is not None and self.error_type not in types:
            raise Invalid(f"No request of {job.id} failed with {self.error_type!r}. {suggest(self.error_type, types)}")
        chosen = self.requests
        # An undo's later rounds choose by causes of their own, so only numbers keep `overwrite` from other rows.
        if self.cause is not None and job.spec.undoes:
            with_cause = _numbers_with_cause(state, job, self.cause)
            chosen = with_cause if chosen is None else list(set(chosen).intersection(with_cause))
        numbers = None if chosen is None else spans.pack(sorted(set(chosen)))
        return Selection(numbers, self.error_type, None if self.cause is None else [self.cause], self.forget)


def _numbers_with_cause(state: State, job: Job, cause: str) -> list[int]:
    groups = state.rows.get(JOB_ERRORS, job.id).groups
    place = [group.cause for group in groups].index(cause)
    blocks = state.rows.many(BLOCKS, job.id, spans.unpack(groups[place].blocks)).values()
    return [number for block in blocks for number, request in block.states.items() if request.group == place]


def _check_can_run(state: State, job: Job, allow_repeats: bool) -> None:
    """Refuse a job that is undone, pruned or erased, or one from a backup unless repeats are allowed."""
    if undo := job.changes.undone_by:
        raise WrongStatus(f"{job.id} is undone by {undo}, so it cannot go on. Run it as a new job.", "already_undone")
    if job.records.is_erased:
        raise WrongStatus(f"The records of {job.id} have been pruned, so it cannot run again.", "pruned")
    if job.changes.are_erased:
        raise WrongStatus(
            f"The changes of {job.id} have been erased, so nothing more that it wrote could be undone. "
            "Run the rest as a new job.",
            "pruned",
        )
    if job.allowed_at < state.queue.restored_at and not allow_repeats:
        raise WrongStatus(
            f"{job.id} comes from a backup, and may have run further after that was taken. If it goes on, chunks may "
            "repeat. Confirm with allow_repeats (--allow-repeats).",
            "restored",
        )


def _run_again(
    state: State,
    job: Job,
    options: Options,
    retry: e.RetryRequested | None,
    now: datetime,
    *,
    finish_again: bool = False,
) -> list[Draft]:
    """Return the events that put a stopped job back in the queue, with a new run if it had ended."""
    drafts = []
    if job.status in ENDED:
        drafts.append(Draft(job.id, e.RunStarted(job.run.number + 1, finish_again)))
        if isinstance(options.time_limit, Until) and options.time_limit.at <= now:  # It would stop the job at once.
            options = structs.replace(options, time_limit=None)
    if options != job.options:
        drafts.append(Draft(job.id, e.OptionsChanged(options)))
    if retry:
        drafts.append(Draft(job.id, retry))
    return [*drafts, enqueue(state, job, now)]


class CorrectInput(Struct):
    """Replace the input of a failed request, for its next retry."""

    job: str
    number: int
    input: Any

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.job(self.job)
        if not 1 <= self.number <= job.records.requests:
            raise NotFound(f"{job.id} has no request {self.number}.")
        _check_failed(state, job, [self.number])
        _check_can_run(state, job, allow_repeats=True)
        if job.records.source:
            raise Invalid(f"{job.id} reads each row afresh from the database. Correct the row there, then retry.")
        if len(payload := values.encode(self.input)) > bounds.RECORD_BYTES:
            raise TooLarge(f"A record can take at most {bounds.megabytes(bounds.RECORD_BYTES)}.")
        return [Draft(job.id, e.InputCorrected(self.number), payload)]


def _check_failed(state: State, job: Job, numbers: list[int]) -> None:
    """Refuse unless every one of these requests exists and is Failed."""
    if outside := [number for number in numbers if not 1 <= number <= job.records.requests]:
        raise Invalid(f"{job.id} has no request {outside[0]}.")
    blocks = state.rows.many(BLOCKS, job.id, sorted(set(map(block_of, numbers))))
    letters = {index: block.letters() for index, block in blocks.items()}
    for number in numbers:
        if (letter := letters[block_of(number)][(number - 1) % BLOCK_SIZE]) != FAILED:
            raise WrongStatus(f"Request {number} of {job.id} is {STATUS_OF_LETTER[letter]}, not Failed.")


class Move(Struct):
    """Move a job to another place in the flex queue."""

    job: str
    to: Literal["front", "end"] | None = None
    before: str | None = None
    after: str | None = None

    def decide(self, state: State, now: datetime) -> list[Draft]:
        if [self.to, self.before, self.after].count(None) != 2:
            raise Invalid('Say where to, in one way: {"to": "front"}, {"to": "end"}, {"before": id} or {"after": id}.')
        neighbour = self.after if self.before is None else self.before
        for id in (self.job, neighbour):
            if id is not None and id not in state.queue.flex:
                raise WrongStatus(
                    f"{id} is {state.job(id).status} and not in the flex queue. Only jobs in it have an order."
                )
        if neighbour == self.job:
            raise Invalid("A job cannot be moved beside itself.")
        others = [id for id in state.queue.flex if id != self.job]
        if neighbour:
            return [Draft(self.job, e.JobMoved(others.index(neighbour) + (self.after is not None)))]
        return [Draft(self.job, e.JobMoved(0 if self.to == "front" else len(others)))]
