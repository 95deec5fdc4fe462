"""The fold that follows a job's work: its threads, attempts and counts."""

import math
from datetime import datetime, timedelta

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event, LedgerError
from batchwright_events.statuses import FAILED, SKIPPED, SUCCEEDED, Loss, Phase
from batchwright_events.types import Failure, Wait, add_amounts, add_row_counts
from batchwright_projections.folds import sliding
from batchwright_projections.folds.job_row import JOBS, Attempt, Counts, Job
from batchwright_projections.folds.threads import THREADS, Piece, Thread
from batchwright_projections.rows import Rows

_WARNINGS_KEPT = 20
_CAUSES_KEPT = 200
_PACE_SAMPLES = 10
_SHORT_LOCK_WAITS_FOR = timedelta(seconds=10)


def fold_work(rows: Rows, event: Event) -> None:
    if event.job is None:
        return
    job = rows.edit(JOBS, event.job)
    touched = _threads_of(job, event.body)
    threads = rows.many(THREADS, job.id, touched)
    for number in touched:
        rows.edit(THREADS, job.id, number)
    match event.body:
        case e.AttemptExtended(thread=int(number)) as extended:
            sliding.take_chunk(job.attempts[extended.attempt], threads[number], extended.numbers, event.position)
        case e.AttemptStarted() as started:
            _start_attempt(job, threads.get(started.thread or 0), started, event)
        case e.AttemptLost() as lost:
            job.attempts[lost.attempt].lost = lost
        case e.RequestsEnded(thread=int(number)) as ended:
            attempt = _end_attempt(job, threads[number], ended, event)
            _add_output(rows, job, ended, event)
            _end_requests(job, threads[number], attempt, ended, event)
        case e.StepEnded() as ended:
            _end_attempt(job, threads.get(ended.thread or 0), ended, event)
            _add_output(rows, job, ended, event)
            _end_step(job, threads.get(ended.thread or 0), ended, event)
        case e.ThreadStarted(thread=number, first=first, last=last, split_from=split_from):
            if split_from:
                threads[split_from].last = first - 1
            threads[number] = Thread(number, first, last, first, Counts(), event.at)
            rows.put(THREADS, job.id, number, threads[number])
            job.threads.started, job.threads.assigned = number, max(job.threads.assigned, last)
            job.threads.open.append(number)
        case e.ThreadEnded(thread=number):
            threads[number].ended_at = event.at
            job.threads.open.remove(number)
        case e.RequestsDeferred(thread=number, numbers=numbers):
            threads[number].cursor = numbers[-1][1] + 1
        case e.RequestsReopened(block=block, numbers=by_thread):
            job.failures.retry_from_block = block + 1
            for number, numbers in by_thread.items():
                _reopen(job, threads[number], spans.size(numbers))
    for thread in threads.values():
        ahead = _chunks_ahead(job, thread)
        job.progress.chunks_ahead += ahead - thread.chunks_ahead
        thread.chunks_ahead = ahead


def _chunks_ahead(job: Job, thread: Thread) -> int:
    """Return how many chunks a thread has left. Those that have begun count apart, as no other requests join them."""
    attempt = job.attempts.get(thread.attempt or "")
    if attempt and attempt.open_chunks is not None:
        begun = len(attempt.open_chunks) + len(thread.pieces)
    else:
        begun = math.ceil(thread.in_chunk / job.chunk_size)
    return begun + math.ceil((thread.pending - thread.in_chunk) / job.chunk_size)


def _threads_of(job: Job, body: e.Body) -> list[int]:
    """Return the numbers of the existing threads that an event changes."""
    match body:
        case e.AttemptStarted() | e.AttemptEnded() | e.ThreadEnded() | e.RequestsDeferred():
            return [body.thread] if body.thread else []
        case e.ThreadStarted(split_from=int(number)):
            return [number]
        case e.RequestsReopened():
            return list(body.numbers)
        case e.OptionsChanged() | e.JobResized():
            return job.threads.open
    return []


def _start_attempt(job: Job, thread: Thread | None, started: e.AttemptStarted, event: Event) -> None:
    crashes = job.run.step_crashes
    job.served_at = event.position
    if job.backoff.wait and job.backoff.wait.reason == "rest":
        job.backoff.wait = None
    if thread:
        thread.attempt, thread.served_at = started.attempt, event.position
    if thread and started.phase is Phase.CHUNK:
        size = spans.size(started.numbers)
        if thread.pieces:
            crashes = thread.pieces.pop(0).crashes
        else:
            crashes, thread.in_chunk = 0, size
            thread.cursor = max(thread.cursor, started.numbers[-1][1] + 1)
    attempt = Attempt(
        event.position, event.at, started.phase, started.thread, started.numbers, started.chunk_size, crashes
    )
    job.attempts[started.attempt] = attempt


def _end_attempt(job: Job, thread: Thread | None, ended: e.AttemptEnded, event: Event) -> Attempt:
    """Return the attempt that the event is about, and remove it from its job unless it goes on."""
    if (attempt := job.attempts.get(ended.attempt)) is None:
        raise LedgerError(f"Event {event.position} ends the attempt {ended.attempt}, which is not running.")
    if not (isinstance(ended, e.RequestsEnded) and ended.goes_on):
        del job.attempts[ended.attempt]
        if thread:
            thread.attempt = None
    return attempt


def _add_output(rows: Rows, job: Job, ended: e.AttemptEnded, event: Event) -> None:
    """Record what every report leaves behind: the job's new state, its counters and its usage."""
    if event.has_payload:
        if job.output.state_at:
            rows.erase_payloads(job.id, job.output.state_at, job.output.state_at)
        job.output.state_at = event.position
    add_amounts(job.output.counters, ended.counters)
    add_row_counts(job.changes.written, ended.written)
    for table, count in ended.by_triggers.items():
        job.changes.by_triggers[table] = job.changes.by_triggers.get(table, 0) + count
    if ended.warnings:
        job.output.warnings = [*job.output.warnings, *ended.warnings][-_WARNINGS_KEPT:]
    for name, used in ended.usage.items():
        job.output.usage[name] = job.output.usage.get(name, 0) + used
        job.output.peak_usage[name] = max(job.output.peak_usage.get(name, 0), ended.peak.get(name, used))


def _end_requests(job: Job, thread: Thread, attempt: Attempt, ended: e.RequestsEnded, event: Event) -> None:
    """Add an attempt's outcomes to the counts of its job and thread."""
    statuses = ended.outcomes.statuses
    succeeded, failed = statuses.count(SUCCEEDED), statuses.count(FAILED) - len(ended.retry_at)
    for counts in (job.counts, thread.counts):
        counts.succeeded += succeeded
        counts.failed += failed
        counts.skipped += statuses.count(SKIPPED)
    job.run.succeeded += succeeded
    job.run.failed += failed
    has_advanced = len(statuses) > ended.postponed
    _note_contention(job, ended, event.at, has_advanced=has_advanced)
    if ended.rest_ms:
        _rest(job, event.at + timedelta(milliseconds=ended.rest_ms))
    if has_advanced:
        job.backoff.times_unavailable = 0
        if succeeded or not ended.rebuffed:
            job.backoff.breaker = None
        is_too_long = any(failure.type == "TransactionTooLong" for failure in ended.outcomes.failures)
        poisoned = (ended.loss in (Loss.CRASH, Loss.TIMEOUT) or is_too_long) and not succeeded
        job.run.poisoned_in_a_row = job.run.poisoned_in_a_row + 1 if poisoned else 0
    if failed:
        _record_failures(job, ended.final_failures(), event.position)
    _keep_returned(thread, ended)
    if ended.goes_on or attempt.open_chunks is not None:
        sliding.close_chunks(job, thread, attempt, ended, event.at)
    else:
        _count_chunks(job, thread, attempt, ended)
    _update_rate(job, event.at)


def _note_contention(job: Job, ended: e.AttemptEnded, at: datetime, *, has_advanced: bool) -> None:
    contention = job.contention
    if has_advanced:
        contention.in_a_row = 0
    if ended.blocked_by:
        contention.since = contention.since if contention.in_a_row else at
        contention.by, contention.in_a_row = ended.blocked_by, contention.in_a_row + 1
    if ended.blocked_by == "row" and (contention.impatient_until or at) <= at:
        contention.impatient_until = at + _SHORT_LOCK_WAITS_FOR


def _rest(job: Job, until: datetime) -> None:
    wait = job.backoff.wait
    if not (wait and wait.until and wait.until > until):
        job.backoff.wait = Wait("rest", "Resting between chunks, as rest_ratio asks.", until)


def _keep_returned(thread: Thread, ended: e.RequestsEnded) -> None:
    """Keep what an attempt returned as pieces to run next."""
    returned = ended.returned
    if ended.unreached:
        returned, thread.cursor = spans.up_to(returned, ended.unreached - 1), ended.unreached
    if returned:
        thread.pieces[:0] = [
            Piece(part, ended.crashes) for part in (spans.halves(returned) if ended.halve else [returned])
        ]
    if ended.loss and ended.returned:
        thread.suspect_to = max(thread.suspect_to, ended.returned[-1][1])
    ran_through = ended.chunks and not (returned or ended.loss or ended.postponed)
    thread.chunk_ms = ended.duration_ms / ended.chunks if ran_through else None
    thread.in_chunk = sum(spans.size(piece.numbers) for piece in thread.pieces)


def _count_chunks(job: Job, thread: Thread, attempt: Attempt, ended: e.RequestsEnded) -> None:
    """Count the chunks that an attempt finished, and those of them in which a request failed for good."""
    failed = (number for failure in ended.outcomes.failures for number in spans.unpack(failure.numbers))
    size, first = attempt.chunk_size, attempt.numbers[0][0]
    with_failures = {(number - first) // size if size else 0 for number in failed if number not in ended.retry_at}
    thread.chunk_failed |= ended.chunks - 1 in with_failures
    job.progress.chunks_failed += len(with_failures - {ended.chunks - 1})
    last_is_unfinished = bool(thread.in_chunk) or 0 < ended.postponed == len(ended.outcomes.statuses)
    job.progress.chunks_done += ended.chunks - 1 if last_is_unfinished else ended.chunks
    if not thread.in_chunk:
        job.progress.chunks_failed += thread.chunk_failed
        thread.chunk_failed = False


def _end_step(job: Job, thread: Thread | None, ended: e.StepEnded, event: Event) -> None:
    phase = ended.phase
    job.run.step_crashes = ended.crashes
    _note_contention(job, ended, event.at, has_advanced=ended.done)
    if ended.done:
        job.backoff.times_unavailable, job.backoff.breaker = 0, None
    if ended.failure:
        job.run.failed_steps = [*job.run.failed_steps[-4:], event.position]
    if phase in (Phase.ON_ERROR, Phase.ON_END):  # These hooks are not run again when they fail.
        if ended.failure:
            job.output.warnings = [
                *job.output.warnings[-9:],
                f"{phase} raised {ended.failure.type}: {ended.failure.message}",
            ]
        if phase is Phase.ON_ERROR and (ended.done or ended.failure):
            del job.failures.unreported[:1]
        elif ended.done or ended.failure:
            job.run.steps_done.append(phase)
    elif ended.failure:
        _record_failures(job, [ended.failure], event.position)
    elif ended.done:
        (thread or job.run).steps_done.append(phase)
        if phase is Phase.FINISH:
            job.output.result, job.output.result_run = ended.result, job.run.number


def _record_failures(job: Job, failures: list[Failure], position: int) -> None:
    """Keep the job's first error. If the job has `on_error`, queue the causes that are new in this run for it."""
    job.failures.first_error = job.failures.first_error or f"{failures[0].type}: {failures[0].message}"
    seen = job.run.first_failed_at
    if Phase.ON_ERROR in job.code.methods and (new := [each.cause for each in failures if each.cause not in seen]):
        job.failures.unreported.append(position)
        seen.update(dict.fromkeys(new[: max(_CAUSES_KEPT - len(seen), 0)], position))


def _reopen(job: Job, thread: Thread, count: int) -> None:
    """Take `count` reopened requests out of the failed counts, and open their thread again if it has ended."""
    job.counts.failed -= count
    thread.counts.failed -= count
    job.progress.pace = [(at, done - count) for at, done in job.progress.pace]
    if not job.counts.failed:
        job.failures.first_error = None
    if thread.ended_at:
        thread.ended_at, thread.steps_done = None, []
        job.threads.open.append(thread.id)


def _update_rate(job: Job, at: datetime) -> None:
    """Work out the job's rate from its recent samples, and add a sample at most once a second."""
    if not job.progress.pace:
        return
    since, done_then = job.progress.pace[0]
    if at > since:
        job.progress.rate = (job.counts.done - done_then) / (at - since).total_seconds()
    if at - job.progress.pace[-1][0] >= timedelta(seconds=1):
        job.progress.pace = [*job.progress.pace[1 - _PACE_SAMPLES :], (at, job.counts.done)]
