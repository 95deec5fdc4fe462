"""What a dry run shows: what would change, and what the whole job would take."""

from msgspec import Struct

from batchwright_events.types import DryRunTotals
from batchwright_projections.folds.job_row import Job


class Estimate(Struct):
    """A dry run's sample, scaled to the whole job. It is rough, since the first records may be unlike the rest."""

    requests: int
    failed: int
    rows: dict[str, dict[str, int]]
    seconds: float


class DryRunView(Struct):
    rows: dict[str, dict[str, int]]  # Rows are counted by table, then by what would be done to them.
    emails: int
    jobs: int
    estimate: Estimate | None


def dry_run_view(job: Job) -> DryRunView | None:
    if not job.options.dry_run:
        return None
    done = job.output.dry_run or DryRunTotals()
    return DryRunView(dict(done.rows), done.emails, done.jobs, _estimate(job, done) if job.counts.done else None)


def _estimate(job: Job, done: DryRunTotals) -> Estimate:
    scale, options = job.records.sampled_from / job.counts.done, job.options
    rows = {
        table: {verb: round(count * scale) for verb, count in counts.items()} for table, counts in done.rows.items()
    }
    seconds = done.work_ms / 1000 * scale / (options.threads * options.concurrency)
    rate_limited_seconds = job.records.sampled_from / options.rate_limit if isinstance(options.rate_limit, float) else 0
    return Estimate(
        job.records.sampled_from, round(job.counts.failed * scale), rows, round(max(seconds, rate_limited_seconds), 1)
    )
