"""The bodies that the API takes, and the answers that are not views of the ledger. The client shares them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from batchwright_events.options import Name, Positive, Rate, TimeLimit
from batchwright_events.statuses import Role
from batchwright_events.types import MissedPolicy


class Shape(Struct, forbid_unknown_fields=True):
    pass


class Problem(Struct):
    title: str
    status: int
    code: str
    detail: str


class ResumeBody(Shape):
    retry_failed: bool | None = None
    allow_repeats: bool = False


class RetryBody(Shape):
    requests: Annotated[list[Positive], Meta(min_length=1)] | None = None
    error_type: str | None = None
    isolate: bool | None = None
    batch_size: Positive | None = None
    finish: bool = False
    allow_repeats: bool = False


class MoveBody(Shape):
    to: Literal["front", "end"] | None = None
    before: str | None = None
    after: str | None = None


class OptionChanges(Shape):
    threads: Positive | UnsetType = UNSET
    concurrency: Positive | UnsetType = UNSET
    rate_limit: Rate | Name | UnsetType | None = UNSET
    time_limit: TimeLimit | UnsetType | None = UNSET


class CorrectionBody(Shape):
    input: Any


class NewSchedule(Shape):
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    cron: Annotated[str, Meta(max_length=500)]
    submission: dict[str, Any]
    timezone: str | None = None
    missed: MissedPolicy = "latest"
    overlap: bool = False


class PruneBody(Shape):
    jobs: Annotated[list[str], Meta(max_length=200)] | None = None
    older_than_days: Annotated[float, Meta(ge=0, le=36_500)] | None = None
    only_payloads: bool = False


class NewToken(Shape):
    name: str
    role: Role


class IssuedToken(Struct):
    name: str
    role: Role
    token: str


class SignIn(Shape):
    token: str  # or the code of a one-time link


class Session(Struct):
    name: str | None
    role: Role | None


class EventView(Struct):
    position: int
    job: str | None
    type: str
    at: datetime
    actor: str
    data: dict[str, Any] | None
    payload_hash: str | None
    hash: str
    data_hash: str | None


class Allowance(Struct):
    used: float
    limit: float | None


class LimitsView(Struct):
    profile: str
    per_attempt: dict[str, float]
    daily_executions: Allowance
    slots: Allowance
    active_jobs: Allowance
    flex_queue: Allowance
    unfinished_jobs: Allowance
    max_records: int


class Health(Struct):
    status: str
    version: str
