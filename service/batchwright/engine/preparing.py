"""The end of Preparing: what is recorded, and whether the job fits the daily limit."""

from datetime import datetime

from batchwright.engine.state import State
from batchwright.protocol.report import Prepared
from batchwright_events import bodies as e
from batchwright_projections.folds.job_row import Job
from batchwright_projections.folds.statistics import OVERALL, cost_in_executions, executions_in_last_day


def prepared_event(job: Job, stored: int, prepared: Prepared) -> e.JobPrepared:
    """Build the event that fixes the job's records. A dry run with `sample` takes only that many as requests."""
    sample = job.options.sample
    sampled_from = max(stored, prepared.count or 0) if sample else None
    requests = min(stored, sample or stored)
    return e.JobPrepared(requests, prepared.source, prepared.key, prepared.warnings, sampled_from, prepared.layouts)


def over_daily_limit(state: State, job: Job, requests: int, now: datetime) -> str | None:
    """Return why this many requests would exceed the daily limit of executions, or None if they fit."""
    if (limit := state.policy.daily_executions) is None:
        return None
    cost, used = cost_in_executions(job, requests), executions_in_last_day(state.rows.get(OVERALL), now)
    if cost + used <= limit:
        return None
    return (
        f"The job needs {cost:,} executions, and {max(limit - used, 0):,.0f} of the {limit:,.0f} allowed in 24 hours "
        "are left. Use a larger batch_size, or resume it later."
    )
