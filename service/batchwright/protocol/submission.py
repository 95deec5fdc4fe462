"""What a client sends to create a job, and the rules that its options must meet."""

from collections.abc import Collection, Mapping
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from msgspec import Struct, structs, to_builtins

from batchwright.refusal import Invalid, suggest
from batchwright.validation import in_utc, zone
from batchwright_events.options import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_CHUNK_TIME_S,
    DEFAULT_LOCK_TIMEOUT_S,
    DEFAULT_SAMPLE,
    MAX_BATCH_SIZE,
    MAX_CONCURRENCY,
    MAX_THREADS,
    NoLimit,
    Options,
    Until,
    Window,
)
from batchwright_events.statuses import Kind
from batchwright_events.types import Page, Spec, SubmittedQuery
from batchwright_projections.job_ids import full_id


class NewRequest(Struct, forbid_unknown_fields=True):
    input: Any
    scheduled_at: datetime | None = None


class Submission(Options, frozen=True, kw_only=True):
    job: str
    params: dict[str, Any] = {}
    requests: list[NewRequest] | None = None
    query: SubmittedQuery | None = None
    start: bool = True


class UndoSubmission(Options, frozen=True, kw_only=True):
    """The options of an undo. With `overwrite`, it also takes back rows that have been edited since."""

    overwrite: bool = False


class NewJob(Struct):
    """A submission that a worker has checked against the job's class."""

    spec: Spec
    pages: list[Page] = []
    start: bool = True
    signature: str | None = None
    clone_of: str | None = None


def submission_of(spec: Spec, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the submission that gave `spec`, without its records and with some options changed."""
    options = to_builtins(spec.options) | ({} if changes.get("dry_run", True) else {"sample": None}) | dict(changes)
    return {"job": spec.job, "params": spec.params, "query": spec.query, **options}


def was_given_records(spec: Spec) -> bool:
    return spec.origin == "requests" and spec.kind is not Kind.QUEUEABLE


def checked_options(options: Options, job: str, kind: Kind, stateful: bool, timezone: str) -> Options:
    """Return the options with sizes capped and times in UTC. Refuse options that do not go together."""
    if options.sample and not options.dry_run:
        raise Invalid("sample is for a dry_run. To run some records for real and then stop, use pause_after.")
    if options.undoable and options.isolation_level == "read committed":
        raise Invalid('An undoable job cannot run at "read committed", where rows may change as they are recorded.')
    for name in ("threads", "concurrency"):
        if stateful and getattr(options, name) > 1:
            raise Invalid(
                f"{job} is Stateful, so its requests run one after another and {name} must be 1. "
                "For totals across threads, drop Stateful and use ctx.count."
            )
    if options.concurrency > 1 and kind is not Kind.REQUEST_JOB:
        raise Invalid(f"concurrency is for a RequestJob, and {job} is a {kind}. Use threads.")
    for name, amount in (options.budget or {}).items():
        if not Decimal(amount).is_finite() or amount < 0:
            raise Invalid(f"The budget for {name!r} must be a finite number that is not negative.")
    size = options.batch_size
    return structs.replace(
        options,
        batch_size=size if size == "auto" else min(size or DEFAULT_BATCH_SIZE, MAX_BATCH_SIZE),
        chunk_time_s=options.chunk_time_s or DEFAULT_CHUNK_TIME_S,
        lock_timeout_s=options.lock_timeout_s or DEFAULT_LOCK_TIMEOUT_S,
        threads=min(options.threads, MAX_THREADS),
        concurrency=min(options.concurrency, MAX_CONCURRENCY),
        sample=(options.sample or DEFAULT_SAMPLE) if options.dry_run else None,
        scheduled_at=options.scheduled_at and in_utc(options.scheduled_at, timezone),
        after=options.after and full_id(options.after.strip()),
        time_limit=_checked_time_limit(options, timezone),
    )


def _checked_time_limit(options: Options, timezone: str) -> Any:
    match limit := options.time_limit:
        case NoLimit():
            return None
        case Until(at=at):
            return Until(in_utc(at, timezone))
        case Window():
            opens, closes = _time_of_day(limit.opens), _time_of_day(limit.closes)
            if opens == closes:
                raise Invalid("A Window's `from` and `to` are the same time. For the whole day, set no time limit.")
            return Window(opens, closes, zone(limit.timezone or timezone).key)
    return limit


def _time_of_day(text: str) -> str:
    try:
        if (parsed := time.fromisoformat("00:00" if text == "24:00" else text.zfill(5))).tzinfo is None:
            return parsed.isoformat("seconds" if parsed.second else "minutes")
    except ValueError:
        pass
    raise Invalid(f'A Window takes times of day such as "22:00", not {text[:50]!r}.')


def check_rate_limit(options: Options, named: Collection[str]) -> None:
    """Refuse a rate limit that is given by a name which the settings do not define."""
    if isinstance(name := options.rate_limit, str) and name not in named:
        raise Invalid(
            f"rate_limit is a number, or a name under [rate_limits] in the settings, not {name!r}. "
            f"{suggest(name, named)}"
        )


class JobClass(Struct):
    name: str
    kind: Kind
    description: str
    stateful: bool
    allows_callouts: bool
    has_start: bool
    # The parameters and the input are each described by a JSON Schema.
    params: dict[str, Any]
    input: dict[str, Any] | None
    options: Options
    fingerprint: str
