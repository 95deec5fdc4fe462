"""The fold of the events that concern a job as a whole."""

from datetime import datetime, timedelta

from msgspec import structs

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.statuses import ACTIVE, ENDED, Loss, Status
from batchwright_events.types import DryRunTotals
from batchwright_projections.folds.job_row import JOBS, CircuitBreaker, Counts, Job, Run, Throttle
from batchwright_projections.rows import Rows

_TIMELINE_HEAD, _TIMELINE_TAIL = 10, 90  # A long timeline keeps only this many of its first and last entries.
_UNDELIVERED_WARNINGS = 10
_LONGEST_PACING = timedelta(seconds=6)  # For a longer wait, a job goes back to Scheduled.


def new_job(id: str, body: e.JobSubmitted, actor: str, at: datetime) -> Job:
    job = Job(id, body.uid, body.spec, body.spec.code, body.on_behalf_of or actor, at, Run(), Counts())
    job.parent, job.schedule, job.signature = body.parent, body.schedule, body.signature
    job.output.warnings = list(body.warnings)
    job.idempotency = idempotency_scope(actor, body.idempotency.key) if body.idempotency else None
    return job


def idempotency_scope(actor: str, key: str) -> str:
    """Return the scope of an idempotency key's row. Each actor has keys of its own."""
    return f"{actor}\n{key}"


def fold_job(rows: Rows, event: Event) -> None:
    if event.job is None:
        return
    if isinstance(event.body, e.JobSubmitted):
        rows.put(JOBS, event.job, 0, new_job(event.job, event.body, event.actor, event.at))
    job = rows.edit(JOBS, event.job)
    job.position = event.position
    _count_time(job, event)
    match event.body:
        case e.JobSubmitted():
            job.first_position = job.allowed_at = event.position
        case e.StatusChanged() as change:
            _change_status(job, change, event.at)
            # A job that has just arrived must not overtake those that have been waiting.
            job.served_at = event.position
            if change.is_resumption:
                job.allowed_at = event.position
        case e.WebhookQueued(about=about):  # A webhook is no effect of the job's code, so it is not counted as one.
            job.output.unsent_messages += 1
            job.output.told_waiting_at = event.at if about == "waiting" else job.output.told_waiting_at
        case e.MessageQueued():
            job.output.queued_messages += 1
            job.output.unsent_messages += 1
        case e.WebhookDelayed(queued_at=queued_at, error=why):
            job.output.delayed_webhooks[queued_at] = why
        case e.MessageEnded() as ended:
            _end_message(job, ended)
        case e.PayloadsErased():
            rows.erase_payloads(job.id, job.first_position, event.position)
            rows.pending.is_pruning = job.records.is_erased = job.changes.are_erased = True
        case e.ChangesErased(positions=positions):
            for position in positions:
                rows.erase_payloads(job.id, position, position)
            rows.pending.is_pruning = job.changes.are_erased = True
        case e.AmountSpent(name=name, amount=amount):
            job.output.spent[name] = job.output.spent.get(name, 0) + amount
        case e.UndoSubmitted(undo=undo):
            job.changes.undone_by = undo
        case e.JobCloned(clone=clone):
            job.cloned_as = clone
        case e.StopRequested() as stop:
            job.stop.requested = stop
        case e.JobHeld(wait=wait):
            job.stop.hold = wait
            job.backoff.times_unavailable += wait.reason == "unavailable"
        case e.OptionsChanged(options=options):
            job.spec = structs.replace(job.spec, options=options)
            if job.backoff.wait and job.backoff.wait.reason in ("rate_limit", "rest"):
                job.backoff.wait = None  # The new options may set another pace.
            job.backoff.throttle = None
        case e.JobThrottled(wait=wait):
            job.backoff.throttle = Throttle(wait, event.at, event.position) if wait else None
        case e.JobResized(size=size, chunk_ms=chunk_ms, fixed_ms=fixed_ms):
            progress = job.progress
            progress.shrinks = [*progress.shrinks, (progress.auto_size, chunk_ms)] if size < progress.auto_size else []
            progress.auto_size, progress.fixed_ms = size, fixed_ms
        case e.JobSlowed(wait=wait, dependency=dependency, rebuffs=try_laters):
            job.backoff.wait = wait or job.backoff.wait
            if dependency:
                since = job.backoff.breaker.since if job.backoff.breaker else event.at
                job.backoff.breaker = CircuitBreaker(dependency, try_laters, since)
        case e.DryRunRecorded(rehearsed=totals):
            job.output.dry_run = job.output.dry_run or DryRunTotals()
            job.output.dry_run.add(totals)
        case e.RunStarted(run=number, finish_again=finish_again):
            job.run = Run(number, finish_again=finish_again)
            if not job.counts.failed:
                job.failures.first_error = None
        case e.RetryRequested(selection=selection) as retry:
            job.failures.retrying, job.failures.retry_from_block = selection, 0
            if retry.is_round:
                job.run.last_round, job.run.failed_at_last_round = selection.causes, job.counts.failed
            else:
                job.run.selection, job.run.overwrite = selection, retry.overwrite
        case e.RetryBegan():
            job.failures.retrying = None
        case e.CodeLoaded(code=code):
            job.code = code
            for used in (job.fingerprints, job.run.fingerprints):
                if code.fingerprint not in used:
                    used.append(code.fingerprint)
        case e.WritesDeclared(database=name, url=url):
            job.output.written_databases.append(name)
            job.spec = structs.replace(job.spec, databases=job.spec.databases | {name: url})
        case e.RecordsStored(first=first, count=count, due=due):
            job.records.stored = first + count - 1
            job.records.staged_from = job.records.staged_from or event.position
            job.records.last_page_at = event.position
            job.records.have_dates |= bool(due)
        case e.RecordsDiscarded(last_page_at=last) if job.records.staged_from:
            rows.erase_payloads(job.id, job.records.staged_from, last or event.position)
            job.records.stored, job.records.staged_from = job.records.requests, None
        case e.RequestsAdded(requests=requests, warnings=warnings):
            job.output.warnings = [*job.output.warnings, *warnings]
            job.records.requests, job.records.staged_from = requests, None
            job.spec = structs.replace(job.spec, origin="requests")
        case e.JobPrepared() as prepared:
            job.records.requests, job.records.staged_from, job.records.is_prepared = prepared.requests, None, True
            job.records.source, job.records.key = prepared.source, prepared.key
            job.output.warnings = [*job.output.warnings, *prepared.warnings]
            job.records.sampled_from, job.records.layouts = prepared.sampled_from or 0, prepared.layouts


def _count_time(job: Job, event: Event) -> None:
    """Count the time since the job's last event if the job was at work, and else keep that time out of its rate."""
    # These come from outside, perhaps long after a crash. The next event shows whether the attempt was still running.
    if job.running and isinstance(event.body, e.StopRequested | e.OptionsChanged | e.MessageEnded | e.WebhookDelayed):
        return
    progress = job.progress
    gap, progress.counted_to = event.at - (progress.counted_to or event.at), event.at
    if not gap or job.status not in ACTIVE:
        return
    was_down = isinstance(event.body, e.AttemptLost) and event.body.loss is Loss.RESTART
    is_pacing = job.backoff.wait is not None and job.backoff.wait.reason in ("rest", "rate_limit")
    if gap > timedelta() and ((job.running and not was_down) or (is_pacing and gap <= _LONGEST_PACING)):
        progress.active_s += gap.total_seconds()
        job.run.active_s += gap.total_seconds()
    else:
        progress.pace = [(at + gap, done) for at, done in progress.pace]


def _end_message(job: Job, ended: e.MessageEnded) -> None:
    output, warning = job.output, f"One of its {ended.KIND}s was not sent. {ended.error}"
    output.unsent_messages -= 1
    output.delayed_webhooks.pop(ended.queued_at, None)
    if ended.error and warning not in output.undelivered and len(output.undelivered) < _UNDELIVERED_WARNINGS:
        output.undelivered.append(warning)


def _change_status(job: Job, change: e.StatusChanged, at: datetime) -> None:
    status = change.status
    if status is not job.status or not job.timeline:
        job.timeline.append((status, at))
        del job.timeline[_TIMELINE_HEAD:-_TIMELINE_TAIL]
    job.stop.reached = job.stop.requested if job.stop.requested and job.stop.requested.status is status else None
    if job.stop.reached:
        job.stop.requested = None
        job.stop.has_paused_for_approval |= job.stop.reached.reason == "PauseAfter"
    job.status, job.wait, job.stop.hold, job.outcome = status, change.wait, None, change.outcome
    if status in (Status.PAUSED, *ENDED):
        job.backoff.wait = job.backoff.breaker = job.backoff.throttle = None
        job.contention.in_a_row = 0
    job.ended_at = at if status in ENDED else None
    if status in (Status.PREPARING, Status.PROCESSING):
        job.started_at = job.started_at or at
        job.run.began_at = job.run.began_at or at
    job.progress.pace = [(at, job.counts.done)] if status is Status.PROCESSING else []
    if status in ENDED and job.run.active_s:
        job.progress.rate = (job.run.succeeded + job.run.failed) / job.run.active_s
    elif status not in ACTIVE:
        job.progress.rate = None
