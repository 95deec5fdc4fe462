"""The commands that show what jobs did to rows, and that take it back."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from batchwright.cli.connection import connect
from batchwright.cli.flags import JobId, Json, Limit, ReadFlags, ServiceFlags, Switch, UndoFlags
from batchwright.cli.options import parse_options
from batchwright.cli.progress import follow_to_end
from batchwright.cli.render import describe_change
from batchwright.cli.terminal import print_json, print_table, say
from batchwright.refusal import Invalid
from batchwright_projections.job_ids import full_id

if TYPE_CHECKING:
    from batchwright.client.client import Client


def changes(
    job: Annotated[str | None, Parameter(help="The job: JOB-000001, or just 1. Without one, every job.")] = None,
    /,
    *,
    table: Annotated[str | None, Parameter(help="Only this table's rows.")] = None,
    key: Annotated[str | None, Parameter(help="A row's key; a composite one with commas.")] = None,
    format: Annotated[Literal["csv", "jsonl"] | None, Parameter(help="Write all of a job's, as a file.")] = None,
    limit: Limit = 50,
    as_json: Json = False,
    where: ReadFlags = ReadFlags(),
) -> None:
    """List the rows that an undoable job changed, or that a dry run would have, with their values before and after.

    Example: batchwright changes --table account --key 4711
    """
    if job is None and (table is None or key is None or format):
        raise Invalid("Name a job. Or, for one row's changes by every job, give --table and --key, and no --format.")
    with connect(where) as (client, _):
        if job is None:
            _show_row(client, table or "", key or "", limit, as_json)
        elif format:
            client.download_changes(full_id(job), sys.stdout.buffer, format, table=table, key=key)
        else:
            _show_job(client, full_id(job), table, key, limit, as_json)


def undo(
    job: JobId,
    /,
    *,
    overwrite: Annotated[Switch, Parameter(help="Also take back rows that have been edited since.")] = False,
    options: UndoFlags = UndoFlags(),
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> int:
    """Take back what an undoable job changed, and leave later edits alone.

    Example: batchwright undo JOB-000001 --dry-run
    """
    with connect(where, writable=True, job=job) as (client, is_hosted_here):
        undoing = client.undo(job, overwrite=overwrite, **parse_options(options.given()))
        return follow_to_end(client, undoing.id, as_json=as_json, is_hosted_here=is_hosted_here)


def _show_job(client: "Client", job: str, table: str | None, key: str | None, limit: int, as_json: bool) -> None:
    found = list(islice(client.changes(job, table=table, key=key), limit + 1))
    if as_json:
        print_json(found[:limit])
    elif found:
        print_table(("ROW", "CHANGE"), map(describe_change, found[:limit]))
    if len(found) > limit:
        say("There are more. Use --limit, or --format csv for all.")
    elif not found:
        options = client.job(job).options
        is_kept = options.dry_run or options.undoable
        say("There are no such changes." if is_kept else f"{job} ran without --undoable, so its changes were not kept.")


def _show_row(client: "Client", table: str, key: str, limit: int, as_json: bool) -> None:
    found = list(islice(client.row_changes(table, key), limit + 1))
    if as_json:
        print_json(found[:limit])
    elif found:
        rows = (
            (each.at, each.job, each.created_by, each.fingerprint, describe_change(each)[1]) for each in found[:limit]
        )
        print_table(("AT", "JOB", "BY", "CODE", "CHANGE"), rows)
    if len(found) > limit or not found:
        say("There are more. Use --limit." if found else "No job whose changes are kept has changed that row.")
