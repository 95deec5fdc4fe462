"""The HTTP API's request bodies, and its responses other than views of the ledger. The client uses them too."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct, structs

from batchwright.protocol.submission import JobClass
from batchwright_events.options import BatchSize, Positive, declared_options
from batchwright_events.statuses import Role
from batchwright_events.types import MissedPolicy
from batchwright_projections.views.base import View


class RequestBody(Struct, forbid_unknown_fields=True):
    """The base of request bodies, which refuse unknown fields."""


class Problem(Struct):
    """The body of every error response."""

    title: str
    status: int
    code: str
    detail: str


class ResumeBody(RequestBody):
    retry_failed: bool | None = None
    allow_repeats: bool = False


class RetryBody(RequestBody):
    requests: Annotated[list[Positive], Meta(min_length=1)] | None = None
    error_type: str | None = None
    cause: Annotated[str, Meta(description="The `id` of one of the job's errors.")] | None = None
    isolate: bool | None = None
    batch_size: BatchSize | None = None
    finish: bool = False
    overwrite: bool = False
    forget: bool = False
    allow_repeats: bool = False


class MoveBody(RequestBody):
    to: Literal["front", "end"] | None = None
    before: str | None = None
    after: str | None = None


_ALWAYS = Meta(extra_json_schema={"x-changeable": True})
_AnyOptions: Any = defstruct(
    "_AnyOptions",
    [
        (name, Annotated[annotation | UnsetType, _ALWAYS] if is_changeable else annotation | UnsetType, UNSET)
        for name, annotation, _, _, is_changeable in declared_options()
    ],
    bases=(RequestBody,),
)


class OptionChanges(_AnyOptions):  # type: ignore[misc]
    """New values for a job's options. An option that is left out keeps its value."""


def given_fields(body: Struct) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(body).items() if value is not UNSET}


class CorrectionBody(RequestBody):
    input: Any


class NewSchedule(RequestBody):
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    cron: Annotated[str, Meta(max_length=500)]
    submission: dict[str, Any]
    timezone: str | None = None
    missed: MissedPolicy = "latest"
    overlap: bool = False


class ScheduleChanges(RequestBody):
    """What is left out stays as it is. `params` and `options` are merged in, and `submission` replaces the whole."""

    cron: Annotated[str, Meta(max_length=500)] | UnsetType = UNSET
    timezone: str | UnsetType = UNSET
    missed: MissedPolicy | UnsetType = UNSET
    overlap: bool | UnsetType = UNSET
    params: dict[str, Any] | UnsetType = UNSET
    options: OptionChanges | UnsetType = UNSET
    submission: dict[str, Any] | UnsetType = UNSET


class PruneBody(RequestBody):
    jobs: Annotated[list[str], Meta(max_length=200)] | None = None
    older_than_days: Annotated[float, Meta(ge=0, le=36_500)] | None = None
    only_payloads: bool = False


class NewToken(RequestBody):
    name: str
    role: Role


class IssuedToken(View):
    name: str
    role: Role
    token: str


class SignIn(RequestBody):
    token: str  # The code from a one-time sign-in link is accepted here too.


class Session(Struct):
    """The user whom a browser is signed in as. Both fields are null if it is not signed in."""

    name: str | None
    role: Role | None


class EventView(View):
    position: int
    job: str | None
    type: str
    at: datetime
    actor: str
    data: dict[str, Any] | None
    payload_hash: str | None
    hash: str
    data_hash: str | None


class HeadView(View):
    """The ledger's last event."""

    position: int
    hash: str


class JobClasses(Struct):
    items: list[JobClass]
    problems: list[str]  # Each says why a file or a class cannot be loaded.
    next: str | None = None


class Allowance(View):
    """A limit, and how much of it is used."""

    used: float
    limit: float | None


class LimitsView(View):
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
