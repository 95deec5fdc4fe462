"""The events that follow from the end of an attempt: its outcomes, its data and effects, and any wait of its job."""

from datetime import datetime, timedelta
from itertools import groupby

import msgspec

from batchwright.engine.contention import slow_down_for_locks
from batchwright.engine.creation import create_job
from batchwright.engine.lifecycle import fail
from batchwright.engine.outcomes import end_requests
from batchwright.engine.preparing import over_daily_limit, prepared_event
from batchwright.engine.sizing import resize
from batchwright.engine.state import State
from batchwright.engine.try_later import postpone_requests, slow_down
from batchwright.engine.waiting import current_backoff
from batchwright.protocol.report import (
    Blocked,
    Failed,
    RateLimited,
    Report,
    Throttled,
    TransactionResult,
    TryLater,
    Unavailable,
)
from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Draft
from batchwright_events.statuses import Loss, Phase, Status
from batchwright_events.types import DryRunTotals, Failure, Wait, add_amounts, add_row_counts
from batchwright_projections.folds.blocks import block_of
from batchwright_projections.folds.job_row import BREAKER_THRESHOLD, Job

_QUEUED_EVENTS = {body.KIND: body for body in e.MessageQueued.__subclasses__()}
_MAX_PROBE_S = 60
_CLOSING_HOOKS = (Phase.ON_ERROR, Phase.ON_END)


def end_attempt(state: State, job: Job, id: str, report: Report, crashes: int, now: datetime) -> list[Draft]:
    """Return all the events that follow from an attempt's report, whether a worker sent it or receipts gave it."""
    attempt, parts = job.attempts[id], sorted(report.parts, key=lambda part: part.sequence)
    ended: e.AttemptEnded
    if attempt.phase is Phase.CHUNK:
        ended = end_requests(state, job, id, report, now)
        following = [*_after_chunk(state, job, ended, report, now), *resize(job, attempt, report)]
        runs_again = bool(ended.returned)
    else:
        ended, following = _end_step(state, job, id, report, now)
        runs_again = not ended.done and not ended.failure
        parts = parts if ended.done else []
    ended.thread, ended.usage, ended.peak = attempt.thread, report.usage, report.peak
    ended.warnings = [warning for warning in report.warnings if warning not in job.output.warnings]
    ended.blocked_by = report.end.by if isinstance(report.end, Blocked) else None
    ended.crashes = crashes if runs_again else 0
    ended.loss = attempt.lost.loss if attempt.lost else None
    ended.duration_ms = 0 if attempt.lost else round(max(0, (now - attempt.at).total_seconds()) * 1000, 1)
    for part in parts:
        add_amounts(ended.counters, part.counters)
        add_row_counts(ended.written, part.written)
        for table, count in part.by_triggers.items():
            ended.by_triggers[table] = ended.by_triggers.get(table, 0) + count
    states = [part.state for part in parts if part.state is not None]
    drafts = [Draft(job.id, ended, states[-1] if states else None), *_production_data(job, parts, report)]
    drafts += [*_effects(state, job, parts, now), *following]
    return [*_code_loaded(job, report), *drafts, *_job_waits(state, job, ended, report, now)]


def _production_data(job: Job, parts: list[TransactionResult], report: Report) -> list[Draft]:
    """Return the events whose payloads hold users' values, which must be erasable."""
    drafts = []
    if details := {number: message for part in parts for number, message in part.details.items()}:
        drafts.append(Draft(job.id, e.RequestsDetailed(spans.pack(sorted(details))), msgspec.msgpack.encode(details)))
    # Each block gets a payload of its own, so that reading a block's results reads no others.
    results = sorted(pair for part in parts for pair in part.results.items())
    for _, pairs in groupby(results, key=lambda pair: block_of(pair[0])):
        encoded = {number: msgspec.Raw(data) for number, data in pairs}
        drafts.append(Draft(job.id, e.ResultsStored(spans.pack(list(encoded))), msgspec.msgpack.encode(encoded)))
    if recorded := [part.recorded for part in parts if part.recorded]:
        tables = sorted({table for part in parts for table in part.written})
        body = e.ChangesRecorded(tables, (report.code or job.code).fingerprint)
        drafts.append(Draft(job.id, body, msgspec.msgpack.encode(recorded)))
    return drafts


def _code_loaded(job: Job, report: Report) -> list[Draft]:
    """Return the event that records which code the attempt ran, unless this run has recorded it already."""
    code, could_not_run = report.code, isinstance(report.end, Unavailable) and report.end.is_about_code
    if code is None or could_not_run or (code == job.code and code.fingerprint in job.run.fingerprints):
        return []
    return [Draft(job.id, e.CodeLoaded(job.run.number, code))]


def _job_waits(state: State, job: Job, ended: e.AttemptEnded, report: Report, now: datetime) -> list[Draft]:
    """Return the event that makes the job wait, if the way the attempt ended calls for one."""
    match report.end:
        case TryLater() as reason if isinstance(ended, e.StepEnded) and not job.stop.requested:
            return slow_down(state, job, reason, BREAKER_THRESHOLD, now)
        case RateLimited(wait_s=wait_s) if not _reason_to_try_later(report) and not current_backoff(job, now):
            wait = Wait("rate_limit", "Waiting for its rate limit.", now + timedelta(seconds=wait_s))
            return [Draft(job.id, e.JobSlowed(wait))]
        case Blocked() as blocked if not current_backoff(job, now):
            return slow_down_for_locks(job, ended, blocked, now)
        case Throttled(wait=wait) if not job.backoff.throttle:
            return [Draft(job.id, e.JobThrottled(wait))]
        case Unavailable(detail=detail) if (
            not job.stop.requested and not job.stop.hold and job.id in state.queue.active
        ):
            probe_at = now + timedelta(seconds=min(2 ** min(job.backoff.times_unavailable, 10), _MAX_PROBE_S))
            return [Draft(job.id, e.JobHeld(Wait("unavailable", detail, probe_at)))]
    return []


def _reason_to_try_later(report: Report) -> TryLater | None:
    return next((part.try_later for part in reversed(report.parts) if part.try_later), None)


def _after_chunk(state: State, job: Job, ended: e.RequestsEnded, report: Report, now: datetime) -> list[Draft]:
    """Return what a chunk means for its job: failing if the job is to blame, or slowing down after "try later"."""
    end, reason = report.end, _reason_to_try_later(report)
    failing = fail(job, end.failure.type, end.failure.message) if isinstance(end, Failed) and end.blame == "job" else []
    return [*failing, *(postpone_requests(state, job, ended, reason, now) if reason else ())]


def _end_step(state: State, job: Job, id: str, report: Report, now: datetime) -> tuple[e.StepEnded, list[Draft]]:
    """Return the event that ends an attempt at start, finish or a hook, and the events that follow from it."""
    phase, failure = job.attempts[id].phase, report.end.failure if isinstance(report.end, Failed) else None
    part = report.parts[0] if report.parts else None
    requests = min(job.records.stored, job.options.sample or job.records.stored)
    if part and part.prepared and (problem := over_daily_limit(state, job, requests, now)):
        part, failure = None, Failure("DailyLimit", "DailyLimit", problem)
    if part:
        ended = e.StepEnded(attempt=id, phase=phase, done=True, result=part.result)
        if prepared := part.prepared:
            return ended, [Draft(job.id, prepared_event(job, job.records.stored, prepared))]
        return ended, []
    cut_short = report.end.detail if isinstance(report.end, Unavailable | TryLater) else None
    is_completing = job.stop.requested and job.stop.requested.status is Status.COMPLETED
    if isinstance(report.end, Blocked) and not is_completing:
        cut_short = Wait.for_locks(report.end.by).detail
    if (lost := job.attempts[id].lost) and lost.loss is Loss.STOPPED:
        cut_short = lost.detail
    # A job that is stopping must be able to end, so a closing hook that could not run is not tried again.
    if phase in _CLOSING_HOOKS and job.stop.requested and cut_short and not failure:
        failure = Failure("NotRun", "NotRun", cut_short)
    ended = e.StepEnded(attempt=id, phase=phase, failure=failure)
    if not failure or phase in _CLOSING_HOOKS:
        return ended, []
    reason = "DailyLimit" if failure.type == "DailyLimit" else "Error"
    return ended, fail(job, reason, f"{phase} failed with {failure.type}: {failure.message}")


def _effects(state: State, job: Job, parts: list[TransactionResult], now: datetime) -> list[Draft]:
    """Return the events for the emails and jobs that committed transactions asked for, or a dry run's results."""
    if job.options.dry_run:
        return _dry_run_results(job, parts)
    messages = (message for part in parts for message in part.messages)
    drafts = [Draft(job.id, _QUEUED_EVENTS[message.kind](), message.payload) for message in messages]
    for index, new in enumerate(new for part in parts for new in part.jobs):
        drafts += create_job(state, new, now, created_before=index, parent=job.id, on_behalf_of=job.created_by)
    return drafts


def _dry_run_results(job: Job, parts: list[TransactionResult]) -> list[Draft]:
    totals, changes = DryRunTotals(), [change for part in parts for change in part.changes]
    for part in parts:
        totals.add(part.rehearsed or DryRunTotals())
    payload = msgspec.msgpack.encode(changes) if changes else None
    return [] if totals == DryRunTotals() else [Draft(job.id, e.DryRunRecorded(totals), payload)]
