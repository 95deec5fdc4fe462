"""How a job is run: the options that a class or a submission may set."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

MAX_BATCH_SIZE = 2_000
MAX_THREADS = 100
MAX_CONCURRENCY = 200
DEFAULT_SAMPLE = 1_000

Positive = Annotated[int, Meta(ge=1, le=2**53)]
Rate = Annotated[float, Meta(ge=0.001, le=1e9)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class _TimeLimit(Struct, frozen=True, tag_field="type", forbid_unknown_fields=True):
    pass


class NoLimit(_TimeLimit, frozen=True, tag="None"):
    pass


class Fixed(_TimeLimit, frozen=True, tag="Fixed"):
    """Stop a run this long after it began to prepare or process."""

    seconds: Annotated[float, Meta(gt=0, le=1e9)]


class Until(_TimeLimit, frozen=True, tag="Until"):
    """Stop at this moment."""

    at: datetime


class Window(_TimeLimit, frozen=True, tag="Window"):
    """Run only between these times of day, such as "22:00" and "06:00"."""

    opens: str = field(name="from")
    closes: str = field(name="to")
    timezone: str | None = None


TimeLimit = NoLimit | Fixed | Until | Window


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A job's options. As `options = Options(...)` in a job class, they are the defaults for its submissions."""

    scheduled_at: datetime | None = None
    after: Name | None = None
    lock: Name | None = None
    batch_size: Positive = 200
    threads: Positive = 1
    thread_size_threshold: Positive | None = None
    concurrency: Positive = 1
    avoid_requests: bool = False
    retry_failed: bool = False
    max_attempts: Annotated[int, Meta(ge=1, le=100)] = 1
    isolate: bool = False
    max_failures: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    max_failure_ratio: Annotated[float, Meta(ge=0, le=1)] | None = None
    time_limit: TimeLimit | None = None
    rate_limit: Rate | Name | None = None
    dry_run: bool = False
    sample: Positive | None = None
    pause_after: Positive | None = None
