"""Commands that submit and control jobs. If no service is running, they run the job in the foreground."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from batchwright.cli.connection import connect
from batchwright.cli.flags import ChangeFlags, JobFlags, JobId, Json, ServiceFlags, Switch, Toggle
from batchwright.cli.options import parse_options
from batchwright.cli.progress import follow, follow_to_end
from batchwright.cli.render import show_job
from batchwright.cli.terminal import print_json, say
from batchwright.refusal import Invalid, suggest
from batchwright_events.statuses import Status
from batchwright_projections.job_ids import full_id

if TYPE_CHECKING:
    from batchwright.client.client import Client
    from batchwright_projections.views.types import JobView

Wait = Annotated[Switch, Parameter(help="Follow the job to its end, and exit by its outcome.")]
AllowRepeats = Annotated[Switch, Parameter(help="After a restore: go on, though chunks may repeat.")]


def submit(
    name: str,
    /,
    *,
    wait: Wait = False,
    start: Annotated[bool, Parameter(help="With --no-start, it stays New until `batchwright start`.")] = True,
    idempotency_key: Annotated[str | None, Parameter(help="Submitting with it again gives the same job.")] = None,
    as_json: Json = False,
    job: JobFlags = JobFlags(),
    where: ServiceFlags = ServiceFlags(),
) -> int:
    """Submit a job to the service.

    Example: batchwright submit Geocode --input cities.csv --threads 4 --wait

    Parameters
    ----------
    name
        The job's class.
    """
    from batchwright.cli.inputs import input_paths, read_options_of
    from batchwright.cli.submissions import build_submission

    def send(client: "Client") -> "JobView":
        fields = build_submission(name, job, client.job_classes())
        options = read_options_of(job).as_query()
        return client.submit(**fields, **options, start=start, file=paths or None, idempotency_key=idempotency_key)

    with input_paths(job) as paths:
        return send_and_follow(send, None, where, wait, as_json)


def start(job: JobId, /, *, wait: Wait = False, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> int:
    """Start a New job, or one that is Scheduled for a date.

    Example: batchwright start JOB-000001
    """
    return send_and_follow(lambda client: client.start(job), job, where, wait, as_json)


def resume(
    job: JobId,
    /,
    *,
    retry_failed: Annotated[Toggle, Parameter(help="Take the failed requests too.")] = None,
    allow_repeats: AllowRepeats = False,
    wait: Wait = False,
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> int:
    """Go on with a job that is Paused, Aborted or Failed.

    Example: batchwright resume JOB-000001 --retry-failed
    """
    return send_and_follow(
        lambda client: client.resume(job, retry_failed=retry_failed, allow_repeats=allow_repeats),
        job,
        where,
        wait,
        as_json,
    )


def retry(
    job: JobId,
    /,
    *,
    request: Annotated[
        list[int] | None, Parameter(negative=(), consume_multiple=True, help="Only these numbers.")
    ] = None,
    error_type: Annotated[str | None, Parameter(help="Only those that failed with this, such as ValueError.")] = None,
    cause: Annotated[str | None, Parameter(help="Only those with this cause, as `errors` shows it.")] = None,
    isolate: Annotated[Toggle, Parameter(help="Halve a failed chunk until the bad records stand alone.")] = None,
    batch_size: Annotated[str | None, Parameter(help="Records in a chunk from now on, or auto.")] = None,
    finish: Annotated[Switch, Parameter(help="Run finish again afterwards.")] = False,
    overwrite: Annotated[Switch, Parameter(help="For an undo: also take back rows that were edited since.")] = False,
    forget: Annotated[Switch, Parameter(help="Make remembered calls and Salesforce writes again.")] = False,
    allow_repeats: AllowRepeats = False,
    wait: Wait = False,
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> int:
    """Run a Completed job's failed requests again, with its code as it is now.

    Example: batchwright retry JOB-000001 --error-type ValueError
    """
    options = {
        "requests": request,
        "error_type": error_type,
        "cause": cause,
        "isolate": isolate,
        **parse_options({"batch_size": batch_size} if batch_size else {}),
        "finish": finish,
        "overwrite": overwrite,
        "forget": forget,
        "allow_repeats": allow_repeats,
    }
    return send_and_follow(lambda client: client.retry(job, **options), job, where, wait, as_json)


def clone(
    job: JobId,
    /,
    *,
    options: ChangeFlags = ChangeFlags(),
    wait: Wait = False,
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> int:
    """Submit a job with the same class, parameters and input. The clone of a dry run is real.

    Example: batchwright clone JOB-000001 --undoable
    """
    changes = parse_options(options.given())
    return send_and_follow(lambda client: client.clone(job, **changes), job, where, wait, as_json)


def pause(job: JobId, /, *, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """Pause a job once its work in flight is recorded.

    Example: batchwright pause JOB-000001
    """
    _send_and_show(lambda client: client.pause(job), job, where, as_json)


def abort(job: JobId, /, *, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """End a job once its work in flight is recorded. What it has committed stays.

    Example: batchwright abort JOB-000001
    """
    _send_and_show(lambda client: client.abort(job), job, where, as_json)


def move(
    job: JobId,
    /,
    *,
    to: Annotated[Literal["front", "end"] | None, Parameter(help="One end of the flex queue.")] = None,
    before: Annotated[str | None, Parameter(help="Another job in it.")] = None,
    after: Annotated[str | None, Parameter(help="Another job in it.")] = None,
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> None:
    """Give a job another place in the flex queue.

    Example: batchwright move JOB-000009 --to front
    """
    if [to, before, after].count(None) != 2:
        raise Invalid("Say where to, with one of --to, --before and --after.")
    place = {"to": to, "before": before and full_id(before), "after": after and full_id(after)}
    _send_and_show(lambda client: client.move(job, **place), job, where, as_json)


def change(
    job: JobId,
    /,
    *,
    options: ChangeFlags = ChangeFlags(),
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> None:
    """Change a job's options: any before it has begun, and some while it runs.

    Example: batchwright change JOB-000001 --threads 4
    """
    changes = parse_options(options.given())
    if not changes:
        raise Invalid("Say what to change, as in --threads 4.")
    _send_and_show(lambda client: client.change(job, **changes), job, where, as_json)


def correct(
    job: JobId, number: int, /, *fields: str, as_json: Json = False, where: ServiceFlags = ServiceFlags()
) -> None:
    """Correct the input of a failed request, for its next retry.

    Example: batchwright correct JOB-000001 17 city=Oslo

    Parameters
    ----------
    number
        The request's number within the job, from 1.
    fields
        Each as name=text, or one JSON value to replace the whole input.
    """
    with connect(where, writable=True, job=job) as (client, _):
        request = client.correct(job, number, _corrected_input(client.request(job, number).input, fields))
    if as_json:
        print_json(request)
    else:
        say(f"Corrected. `batchwright retry {job}` runs it again.")


def _corrected_input(input: Any, fields: tuple[str, ...]) -> Any:
    """Return a request's input with the `name=text` fields applied, or replaced by a single JSON value."""
    from batchwright.validation import parse_json

    if len(fields) == 1 and (fields[0].startswith(("{", "[", '"')) or "=" not in fields[0]):
        return parse_json(fields[0].encode(), "The input")
    if not fields or not isinstance(input, dict) or not all("=" in field for field in fields):
        raise Invalid("Give fields as name=text, or the whole input as one JSON value.")
    for name, _, value in (field.partition("=") for field in fields):
        if name not in input:
            raise Invalid(
                f"The input has no field {name!r}. {suggest(name, input)} To add one, give the whole input as JSON."
            )
        is_text = isinstance(input[name], str | None)
        input[name] = value if is_text else parse_json(value.encode(), f"The value of {name}")
    return input


def send_and_follow(
    send: Callable[["Client"], "JobView"], id: str | None, where: ServiceFlags, wait: bool, as_json: bool
) -> int:
    """Send a command that lets a job run, and return the exit code.

    The job is followed to its end if `wait` is set, or if the service is hosted by this process.
    """
    from batchwright.app.folder import settings_in_folder

    with connect(where, writable=True, job=id) as (client, is_hosted_here):
        if id and is_hosted_here and not settings_in_folder(where.given(), id).jobs and not client.job(id).undoes:
            raise Invalid(
                f"The data folder does not say where the code of {id} is. List its file under `jobs` in "
                "batchwright.toml, with its database as `db`, or start `batchwright serve` with them."
            )
        job = send(client)
        if is_hosted_here and job.waiting_for and not wait:
            say("No service is running. The job waits for `batchwright serve`.")
        elif (wait or is_hosted_here) and job.status is not Status.NEW:
            return follow_to_end(client, job.id, as_json=as_json, is_hosted_here=is_hosted_here)
        show_job(None, job, as_json=as_json)
        return 0


def _send_and_show(send: Callable[["Client"], "JobView"], id: str, where: ServiceFlags, as_json: bool) -> None:
    """Send a command and show the job. A service hosted by this process is kept up until the job has stopped."""
    with connect(where, writable=True, job=id) as (client, is_hosted_here):
        job = send(client)
        show_job(None, follow(client, id) if is_hosted_here and job.stopping else job, as_json=as_json)
