"""Commands that show jobs and their requests, and change nothing."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from rich.text import Text

from batchwright.cli.connection import connect
from batchwright.cli.flags import JobId, Json, Limit, ReadFlags, ServiceFlags, Switch
from batchwright.cli.progress import follow_to_end
from batchwright.cli.render import exit_code, show_job, show_threads, status_text
from batchwright.cli.terminal import out, print_json, print_table, say, text
from batchwright.refusal import NotFound
from batchwright_events.statuses import ENDED

if TYPE_CHECKING:
    from batchwright.client.client import Client
    from batchwright_projections.views.types import JobView, RequestEvent, RequestView


def jobs(
    *,
    status: Annotated[str | None, Parameter(help="Such as Processing.")] = None,
    outcome: Annotated[str | None, Parameter(help="Success, Errors or Incomplete.")] = None,
    job: Annotated[str | None, Parameter(help="A class.")] = None,
    created_by: Annotated[str | None, Parameter(help="A token's name.")] = None,
    queue: Annotated[Switch, Parameter(help="Show the flex queue instead, the next job first.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
    where: ReadFlags = ReadFlags(),
) -> None:
    """List jobs, the newest first.

    Example: batchwright jobs --outcome Errors
    """
    with connect(where) as (client, _):
        filters = {"status": status, "outcome": outcome, "job": job, "created_by": created_by}
        found = client.queue() if queue else list(islice(client.jobs(**filters), limit))
    if as_json:
        print_json(found)
    elif not found:
        say("There are no such jobs.")
    else:
        print_table(("ID", "JOB", "STATUS", "REQUESTS ", "FAILED ", "DONE ", "CREATED", "BY"), map(_job_row, found))


def _job_row(job: "JobView") -> tuple[object, ...]:
    counts = f"{job.requests:,}", f"{job.failed:,}", f"{int(job.percent_completed)}%"
    name = f"{job.job} (dry run)" if job.dry_run else job.job
    return job.id, name, status_text(job), *counts, job.created_at, job.created_by


def status(
    job: JobId,
    /,
    *,
    threads: Annotated[Switch, Parameter(help="Show its threads instead.")] = False,
    as_json: Json = False,
    where: ReadFlags = ReadFlags(),
) -> int:
    """Show a job. Exits 1 if it ended without Success.

    Example: batchwright status JOB-000001
    """
    with connect(where) as (client, is_hosted_here):
        view = client.job(job)
        if not threads:
            show_job(client, view, as_json=as_json)
        else:
            show_threads(list(client.threads(job)), as_json=as_json)
    if is_hosted_here and not where.file and view.status not in (*ENDED, "Paused", "New"):
        say("No service is running. `batchwright serve`, or the same `batchwright run`, goes on with it.")
    return exit_code(view)


def watch(job: JobId, /, *, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> int:
    """Follow a job until it ends or pauses, and exit by its outcome.

    Example: batchwright watch JOB-000001
    """
    with connect(where) as (client, is_hosted_here):
        if not is_hosted_here or (view := client.job(job)).status in ENDED:
            return follow_to_end(client, job, as_json=as_json, is_hosted_here=False)
        show_job(client, view, as_json=as_json)
    say("No service is running, so it will not move.")
    return 1


def requests(
    job: JobId,
    /,
    *,
    status: Annotated[str | None, Parameter(help="Pending, Running, Succeeded, Failed or Skipped.")] = None,
    key: Annotated[str | None, Parameter(help="A row's key; a composite one with commas.")] = None,
    search: Annotated[str | None, Parameter(help="Text in its input, message or error type.")] = None,
    cause: Annotated[
        str | None, Parameter(help="Only those that failed with this cause, as `errors` shows it.")
    ] = None,
    repeated: Annotated[Switch, Parameter(help="Only those whose outside effects may have been repeated.")] = False,
    format: Annotated[Literal["csv", "jsonl"] | None, Parameter(help="Write all of them, as a file.")] = None,
    limit: Limit = 50,
    as_json: Json = False,
    where: ReadFlags = ReadFlags(),
) -> None:
    """List a job's requests.

    Example: batchwright requests JOB-000001 --status Failed --format csv > failed.csv
    """
    filters = {"status": status, "key": key, "search": search, "cause": cause, "repeated": repeated or None}
    with connect(where) as (client, _):
        if format:
            client.download(job, sys.stdout.buffer, format, **filters)
            return
        found = list(islice(client.requests(job, **filters, limit=min(limit + 1, 1000)), limit + 1))
    if as_json:
        print_json(found[:limit])
    elif found:
        rows = (
            (r.number, r.status, r.attempts, _truncate(r.input), _truncate(_message(r), 200)) for r in found[:limit]
        )
        print_table(("NUMBER ", "STATUS", "ATTEMPTS ", "INPUT", "MESSAGE"), rows)
    if len(found) > limit or not found:
        say("There are more. Use --limit, or --format csv for all." if found else "There are no such requests.")


def errors(job: JobId, /, *, as_json: Json = False, where: ReadFlags = ReadFlags()) -> None:
    """Show a job's failures by cause, each with a traceback.

    Example: batchwright errors JOB-000001
    """
    with connect(where) as (client, _):
        found = client.errors(job)
    if as_json:
        print_json(found)
        return
    for error in found:
        example = f"such as request {error.example}" if error.example else f"in {error.phase}"
        out.print(text(f"{error.count:,} × {error.error_type}", "bold red") + text(f", {example}: {error.message}"))
        cause = f"Cause: {error.id}\n" if error.id else ""
        out.print(text(cause + error.traceback, "dim"))
    if not found:
        say("There are no failures.")


def history(
    job: JobId,
    /,
    *,
    request: Annotated[int | None, Parameter(help="Tell of this request instead.")] = None,
    key: Annotated[str | None, Parameter(help="Tell of the request with this key instead.")] = None,
    chunks: Annotated[Switch, Parameter(help="A line for every chunk.")] = False,
    as_json: Json = False,
    where: ReadFlags = ReadFlags(),
) -> None:
    """Tell who did what to a job, and when.

    Example: batchwright history JOB-000001 --key 4711
    """
    with connect(where) as (client, _):
        if key is not None or request is not None:
            _show_request_history(
                client, job, _request_number(client, job, key) if request is None else request, as_json
            )
        elif as_json:
            print_json(list(client.history(job, chunks=chunks)))
        else:
            for line in client.history(job, chunks=chunks):
                out.print(
                    text(f"{line.position:>7}  ", "dim") + text(line.at) + text(f"  {line.actor:<8}  {line.text}")
                )


def _request_number(client: "Client", job: str, key: str | None) -> int:
    """Return the number of the job's request that has this key."""
    if found := next(client.requests(job, key=key, limit=1), None):
        return found.number
    raise NotFound(
        f"{job} has no request with the key {key}. Only rows of a query have keys, and only while their records "
        f"are kept. Try `batchwright requests {job} --search {key}`."
    )


def _show_request_history(client: "Client", job: str, number: int, as_json: bool) -> None:
    lines = client.request_history(job, number)
    if as_json:
        print_json(lines)
        return
    request = client.request(job, number)
    out.print(text(f"Request {number} of {job} is {request.status}. Input: ") + _truncate(request.input, 500))
    rows = ((line.position, line.at, line.actor, line.type, line.status, _message(line)) for line in lines)
    print_table(("POSITION ", "AT", "BY", "EVENT", "STATUS", "MESSAGE"), rows)


def _message(item: "RequestView | RequestEvent") -> str:
    return ": ".join(filter(None, (item.error_type, item.message)))


def _truncate(value: object, width: int = 60) -> Text:
    shown = text(value)
    shown.truncate(width, overflow="ellipsis")
    return shown
