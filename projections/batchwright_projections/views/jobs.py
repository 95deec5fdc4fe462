"""How the view of a job, and of each of its threads, is made from their rows."""

from batchwright_events.statuses import ACTIVE, ENDED, Status
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import Counts, Job
from batchwright_projections.folds.threads import Thread, chunks_in_new_threads
from batchwright_projections.views.dry_run import dry_run_view
from batchwright_projections.views.types import JobView, Moment, ThreadView, UsageView


def success_ratio(counts: Counts) -> float | None:
    """Return the share of succeeded requests among those that succeeded or failed, or None if there are none."""
    attempted = counts.succeeded + counts.failed
    return counts.succeeded / attempted if attempted else None


def job_view(job: Job) -> JobView:
    counts, stop = job.counts, job.stop.reached or job.stop.requested
    unassigned_chunks = chunks_in_new_threads(job, job.records.requests - job.threads.assigned, job.threads.started)
    percent_if_empty = 100.0 if job.status is Status.COMPLETED else 0.0
    return JobView(
        id=job.id,
        job=job.spec.job,
        kind=job.spec.kind,
        status=job.status,
        stopping=job.stop.requested is not None and job.stop.requested.status is not Status.COMPLETED,
        waiting_for=_waiting_for(job),
        outcome=job.outcome,
        stop_reason=stop.reason if stop else None,
        extended_status=(stop.detail if stop else None) or job.failures.first_error,
        warnings=[*job.output.warnings, *_code_changes(job), *_delivery_problems(job)],
        erased=job.records.is_erased,
        keyed=job.records.source is not None and not job.spec.undoes,
        active_s=round(job.progress.active_s, 3),
        records_read=job.records.stored,
        requests=job.records.requests,
        succeeded=counts.succeeded,
        failed=counts.failed,
        skipped=counts.skipped,
        pending=job.pending,
        success_ratio=success_ratio(counts),
        percent_completed=counts.done * 10_000 // job.records.requests / 100
        if job.records.requests
        else percent_if_empty,
        rate=None if job.progress.rate is None else round(job.progress.rate, 2),
        eta_s=round(job.pending / job.progress.rate, 1) if job.progress.rate and job.status not in ENDED else None,
        total_job_items=job.progress.chunks_done + job.progress.chunks_ahead + unassigned_chunks,
        job_items_processed=job.progress.chunks_done,
        number_of_errors=job.progress.chunks_failed,
        chunk_size=job.chunk_size,
        running=job.running,
        result=job.output.result,
        result_run=job.output.result_run,
        counters=dict(job.output.counters),
        spent=dict(job.output.spent),
        usage=UsageView(
            *({k: round(v, 3) for k, v in usage.items()} for usage in (job.output.usage, job.output.peak_usage))
        ),
        written={table: dict(counts) for table, counts in job.changes.written.items()},
        written_by_triggers=dict(job.changes.by_triggers),
        undoes=job.spec.undoes,
        undone_by=job.changes.undone_by,
        cloned_as=job.cloned_as,
        dry_run=dry_run_view(job),
        params=job.spec.params,
        options=job.options,
        run=job.run.number,
        fingerprint=job.code.fingerprint,
        fingerprints=list(job.fingerprints),
        parent=job.parent,
        schedule=job.schedule,
        created_by=job.created_by,
        created_at=job.created_at,
        scheduled_at=job.options.scheduled_at,
        started_at=job.started_at,
        ended_at=job.ended_at,
        timeline=[Moment(*moment) for moment in job.timeline],
        first_position=job.first_position,
        position=job.position,
    )


def _waiting_for(job: Job) -> Wait | None:
    if job.status not in ACTIVE:
        return job.wait
    wait, contention = job.backoff.wait, job.contention
    if wait and (job.is_probing or wait.reason == "rest"):
        return wait
    return Wait.for_locks(contention.by) if contention.in_a_row or 0 < contention.postponed == job.pending else None


def _code_changes(job: Job) -> list[str]:
    """Return a warning if the job has run more than one version of its code."""
    if len(job.fingerprints) < 2:
        return []
    versions = ", then ".join(job.fingerprints)
    return [f"Its code changed between attempts: it ran {versions}. Its report says which requests ran under which."]


def _delivery_problems(job: Job) -> list[str]:
    delayed = job.output.delayed_webhooks.values()
    return [*job.output.undelivered, *(f"A webhook has not been sent yet. {error}" for error in delayed)]


def thread_view(job: Job, thread: Thread) -> ThreadView:
    counts = thread.counts
    return ThreadView(
        id=thread.id,
        status=Status.COMPLETED if thread.ended_at else job.status,
        first=thread.first,
        last=thread.last,
        requests=thread.requests,
        succeeded=counts.succeeded,
        failed=counts.failed,
        skipped=counts.skipped,
        pending=thread.pending,
        success_ratio=success_ratio(counts),
        started_at=thread.started_at,
        ended_at=thread.ended_at,
    )
