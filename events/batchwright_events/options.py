"""The options that say how a job is run.

Each option is declared once, in `Options`. The command line's flags, the dashboard's form and the body of the route
that changes a job's options are all generated from that declaration.
"""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, field, structs

MAX_BATCH_SIZE = 2_000
MAX_THREADS = 100
MAX_CONCURRENCY = 200
DEFAULT_SAMPLE = 1_000
DEFAULT_BATCH_SIZE, DEFAULT_CHUNK_TIME_S, DEFAULT_LOCK_TIMEOUT_S = 200, 0.1, 1.0

Positive = Annotated[int, Meta(ge=1, le=2**53)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0.001, le=1e9)]
BatchSize = Positive | Literal["auto"]
Seconds = Annotated[float, Meta(ge=0.001, le=86_400)]
RestRatio = Annotated[float, Meta(ge=0, le=1000)]
IsolationLevel = Literal["repeatable read", "read committed"]
Name = Annotated[str, Meta(min_length=1, max_length=200)]

# This marks an option that can be changed after the job has been submitted, also while it runs.
CHANGEABLE = Meta(extra={"changeable": True})


class _TimeLimit(Struct, frozen=True, tag_field="type", forbid_unknown_fields=True):
    pass


class NoLimit(_TimeLimit, frozen=True, tag="None"):
    """Run without a time limit, even if the job's class sets one."""


class Fixed(_TimeLimit, frozen=True, tag="Fixed"):
    """Stop a run this long after it began to prepare or process."""

    seconds: Annotated[float, Meta(gt=0, le=1e9)]


class Until(_TimeLimit, frozen=True, tag="Until"):
    """Stop a run at the given time."""

    at: datetime


class Window(_TimeLimit, frozen=True, tag="Window"):
    """Run only between these times of day, such as "22:00" and "06:00"."""

    opens: str = field(name="from")
    closes: str = field(name="to")
    timezone: str | None = None


TimeLimit = NoLimit | Fixed | Until | Window


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A job's options. As `options = Options(...)` in a job class, they are the defaults for its submissions.

    Where a setting is named like an option, it replaces None.
    """

    scheduled_at: Annotated[datetime | None, Meta(description="Do not start before this time.")] = None
    after: Annotated[Name | None, Meta(description="A job that must end in Success first.")] = None
    lock: Annotated[Name | None, Meta(description="Jobs with the same lock are never active together.")] = None
    batch_size: Annotated[
        BatchSize | None, Meta(description=f"Records in a chunk, or auto. Default: {DEFAULT_BATCH_SIZE}"), CHANGEABLE
    ] = None
    chunk_time_s: Annotated[
        Seconds | None,
        Meta(description=f"With batch_size auto, how long a chunk should take. Default: {DEFAULT_CHUNK_TIME_S}"),
        CHANGEABLE,
    ] = None
    threads: Annotated[Positive, Meta(description="How many chunks run side by side."), CHANGEABLE] = 1
    thread_size_threshold: Annotated[Positive | None, Meta(description="The most requests that a thread gets.")] = None
    concurrency: Annotated[
        Positive, Meta(description="How many requests of a RequestJob's thread run at once."), CHANGEABLE
    ] = 1
    avoid_requests: Annotated[bool, Meta(description="Keep no detail of requests that succeed.")] = False
    retry_failed: Annotated[bool, Meta(description="Have resume take the failed requests too.")] = False
    max_attempts: Annotated[int, Meta(ge=1, le=100, description="How often a request is tried, with back-off.")] = 1
    max_try_later: Annotated[
        Positive | None, Meta(description="Fail a request once it has been told to try later this often."), CHANGEABLE
    ] = None
    isolate: Annotated[
        bool, Meta(description="Halve a failed chunk until the bad records stand alone."), CHANGEABLE
    ] = False
    max_failures: Annotated[
        Count | None, Meta(description="Fail the job once more requests than this have failed.")
    ] = None
    max_failure_ratio: Annotated[
        Ratio | None, Meta(description="Fail the job once more than this share has failed.")
    ] = None
    time_limit: Annotated[TimeLimit | None, Meta(description="How long, or when, the job may run."), CHANGEABLE] = None
    rate_limit: Annotated[
        Rate | Name | None, Meta(description="Requests a second, or the name of a limit in the settings."), CHANGEABLE
    ] = None
    budget: Annotated[
        dict[Name, int | float | Decimal] | None,
        Meta(description="Pause before ctx.spend would pass these amounts, by name."),
        CHANGEABLE,
    ] = None
    lock_timeout_s: Annotated[
        Seconds | None,
        Meta(description=f"The longest that a chunk waits for a lock. Default: {DEFAULT_LOCK_TIMEOUT_S:g}"),
        CHANGEABLE,
    ] = None
    isolation_level: Annotated[
        IsolationLevel | None,
        Meta(description="The isolation level of a PostgreSQL job that reads after taking a lock."),
        CHANGEABLE,
    ] = None
    max_lag_s: Annotated[
        Seconds | None, Meta(description="Wait while a replica is more seconds behind than this."), CHANGEABLE
    ] = None
    rest_ratio: Annotated[
        RestRatio | None, Meta(description="After a chunk, rest for this many times as long as it took."), CHANGEABLE
    ] = None
    dry_run: Annotated[bool, Meta(description="Run a sample, report what would change, and roll it all back.")] = False
    sample: Annotated[
        Positive | None, Meta(description=f"How many records a dry run takes. Default: {DEFAULT_SAMPLE}")
    ] = None
    undoable: Annotated[
        bool | None, Meta(description="Keep each changed row's values before and after, so that the job can be undone.")
    ] = None
    allow_outside_effects: Annotated[
        bool, Meta(description="Let a dry run's code use connections and programs of its own, which really act.")
    ] = False
    pause_after: Annotated[
        Positive | None, Meta(description="Run this many requests for real, then wait for resume.")
    ] = None


class DeclaredOption(NamedTuple):
    """What `Options` says about one option."""

    name: str
    annotation: Any
    default: Any
    description: str
    is_changeable: bool


def declared_options() -> list[DeclaredOption]:
    """Return the fields of `Options` in order. Raise TypeError if one of them has no description."""
    options = []
    for option in structs.fields(Options):
        metadata = getattr(option.type, "__metadata__", ())
        description = next((meta.description for meta in metadata if meta.description), None)
        if description is None:
            raise TypeError(f'Declare Options.{option.name} as Annotated[..., Meta(description="...")].')
        options.append(DeclaredOption(option.name, option.type, option.default, description, CHANGEABLE in metadata))
    return options
