"""Everything that a decision may depend on.

Decisions are pure. They are given the time, and they only return drafts, which are events not yet in the ledger.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from batchwright_events.event import Draft
from batchwright_projections.folds.job_row import JOBS, Job
from batchwright_projections.folds.queue import QUEUE, Queue
from batchwright_projections.lookup import find_job
from batchwright_projections.rows import Rows


@dataclass(frozen=True)
class Policy:
    """The settings that the engine's rules depend on."""

    slots: int = 5
    flex_queue: int = 100
    max_records: int = 50_000_000
    daily_executions: float | None = None
    timezone: str = "UTC"
    outage_pause_s: float = 3600
    rate_limits: Mapping[str, float] = field(default_factory=dict)
    webhooks: Mapping[str, Collection[str]] = field(default_factory=dict)  # Says what each receiver wants to hear of.

    def rate_of(self, job: Job) -> float | None:
        """Return the job's rate limit in requests a second, or None if it has no limit.

        A named limit that is no longer in the settings gives 0.
        """
        limit = job.options.rate_limit
        return self.rate_limits.get(limit, 0) if isinstance(limit, str) else limit


@dataclass
class State:
    """The rows folded from the ledger so far, with the settings and what is known about this process."""

    rows: Rows
    policy: Policy
    boot: str  # The commit loop picks this random id when it starts, so ids made from it are never reused.
    position: int = 0  # The ledger's last event has this position.
    booted_at: int = 0  # Events up to this position were written before this process took over the ledger.
    draining: bool = False  # The service is stopping, so no attempt may start.
    # `batchwright run` lists its own jobs here, so as not to start the others in the data folder.
    # With None, every job may run and schedules fire.
    runnable_jobs: set[str] | None = None

    @property
    def queue(self) -> Queue:
        return self.rows.get(QUEUE)

    def job(self, id: str) -> Job:
        return find_job(self.rows, id)

    def may_run(self, id: str) -> bool:
        return self.runnable_jobs is None or id in self.runnable_jobs

    def jobs(self, ids: list[str]) -> list[Job]:
        """Return the jobs with these ids, leaving out those that this process may not run."""
        return [self.rows.get(JOBS, id) for id in ids if self.may_run(id)]


class Command(Protocol):
    def decide(self, state: State, now: datetime) -> list[Draft]:
        """Return the events that follow from this command, or raise a Refusal."""


class NoOp:
    """A command that changes nothing. Waiting for its answer waits for the commands and commit ahead of it."""

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return []


NEVER = datetime.max.replace(tzinfo=UTC)
