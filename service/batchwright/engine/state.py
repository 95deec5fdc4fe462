"""Everything that a decision may depend on. Decisions are pure: the time is passed in, and they only return drafts."""

from collections.abc import Mapping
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
    slots: int = 5
    flex_queue: int = 100
    max_records: int = 50_000_000
    daily_executions: float | None = None
    timezone: str = "UTC"
    outage_pause_s: float = 3600
    rate_limits: Mapping[str, float] = field(default_factory=dict)

    def rate_of(self, job: Job) -> float | None:
        """Requests a second. A name that the settings have lost allows none."""
        limit = job.options.rate_limit
        return self.rate_limits.get(limit, 0) if isinstance(limit, str) else limit


@dataclass
class State:
    rows: Rows
    policy: Policy
    boot: str
    position: int = 0  # of the last event
    booted_at: int = 0  # the position before this process's first event
    draining: bool = False
    # `batchwright run` must not start the other jobs that a folder holds. None may_run them all, and the schedules.
    runnable_jobs: set[str] | None = None

    @property
    def queue(self) -> Queue:
        return self.rows.get(QUEUE)

    def job(self, id: str) -> Job:
        return find_job(self.rows, id)

    def may_run(self, id: str) -> bool:
        return self.runnable_jobs is None or id in self.runnable_jobs

    def jobs(self, ids: list[str]) -> list[Job]:
        return [self.rows.get(JOBS, id) for id in ids if self.may_run(id)]


class Command(Protocol):
    def decide(self, state: State, now: datetime) -> list[Draft]:
        """The events that follow from this command, or a Refusal."""


class NoOp:
    """Its answer says that the engine has done all that was due before it."""

    def decide(self, state: State, now: datetime) -> list[Draft]:
        return []


NEVER = datetime.max.replace(tzinfo=UTC)
