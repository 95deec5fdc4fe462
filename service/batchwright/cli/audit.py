"""Commands for auditors: replay, report, verify and export."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from batchwright.cli.connection import connect
from batchwright.cli.flags import JobId, Json, LedgerFlags, ReadFlags, Switch
from batchwright.cli.render import describe_error, show_job, show_threads
from batchwright.cli.terminal import err, out, print_json, print_table, say, show_progress, text
from batchwright.refusal import Invalid, NotFound, Unavailable
from batchwright_projections.job_ids import full_id

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from batchwright.settings import Settings
    from batchwright_events.export import Scope
    from batchwright_events.store import Store
    from batchwright_projections.verification import Verification
    from batchwright_projections.views.report import JobReport, RunReport

_SINGLE_JOB_CAVEAT = (
    "An export of one job shows that each of its events matches its hash. It cannot show that none was left out, or "
    "that the hashes are the ledger's: for that, run `batchwright verify --head` on the ledger with its last hash."
)


def replay(
    job: JobId,
    /,
    *,
    as_of: Annotated[str | None, Parameter(help="A position, or a time such as 2027-01-31T14:05. Default: now")] = None,
    threads: Annotated[Switch, Parameter(help="Show its threads instead.")] = False,
    request: Annotated[int | None, Parameter(help="Show this request instead, as JSON.")] = None,
    as_json: Json = False,
    where: ReadFlags = ReadFlags(),
) -> None:
    """Show a job as it was, from its events alone. No job code runs.

    Example: batchwright replay JOB-000001 --as-of 2027-01-31T14:05
    """
    with connect(where) as (client, _), err.status("Replaying"):
        until = as_of or client.job(job).position
        if request is not None:
            print_json(client.request(job, request, as_of=until))
        elif threads:
            show_threads(list(client.threads(job, as_of=until)), as_json=as_json)
        else:
            view = client.job(job, as_of=until)
            say(f"As of position {view.position}:")
            show_job(None, view, as_json=as_json)


def report(job: JobId, /, *, as_json: Json = False, where: ReadFlags = ReadFlags()) -> None:
    """Report on a job: counts, runs, who acted, its code, recoveries, and what may have been repeated.

    Example: batchwright report JOB-000001
    """
    with connect(where) as (client, _):
        found = client.report(job)
    if as_json:
        print_json(found)
    else:
        _show_report(found)


def _show_report(report: "JobReport") -> None:
    show_job(None, report.job, as_json=False)
    ranges = _format_ranges(report.repeated_requests)
    sections: dict[str, list[tuple[object, ...]]] = {
        "Failures": [(describe_error(error),) for error in report.errors],
        "Runs": [
            (run.run, run.by, run.began_at, run.ended_at, run.outcome, _describe_code(run)) for run in report.runs
        ],
        "Code": [
            (each.fingerprint, f"{each.requests:,} requests", _format_ranges(each.numbers)) for each in report.code
        ],
        "Who acted": [(line.at, line.actor, line.text) for line in report.actions],
        f"Recoveries: {report.recovered:,}": [(each.at, each.loss, each.text) for each in report.recoveries],
        f"Requests whose outside effects may have been repeated: {report.repeated:,}": [(ranges,)] if ranges else [],
        "Last event": [(report.job.position, report.hash)],
    }
    for title, rows in sections.items():
        if rows or title != "Failures":
            out.print(text(f"\n{title}", "bold"))
        if rows:
            print_table([""] * (len(rows[0]) + 1), (("", *row) for row in rows))


def _format_ranges(numbers: list[tuple[int, int]]) -> str:
    return ", ".join(str(first) if first == last else f"{first}–{last}" for first, last in numbers)


def _describe_code(run: "RunReport") -> str:
    return f"code {', '.join(run.fingerprints) or 'not run'}"


def verify(
    *,
    file: Annotated[Path | None, Parameter(help="An export or a backup, to check with no data folder.")] = None,
    head: Annotated[
        str | None, Parameter(help="A hash that an earlier verify printed, which must be in the log.")
    ] = None,
    as_json: Json = False,
    where: LedgerFlags = LedgerFlags(),
) -> int:
    """Check the hash chain, the payloads, every request's outcome, and the stored views against a replay.

    Example: batchwright verify --head 3f9a…
    """
    import anyio

    from batchwright.app.folder import settings_in_folder
    from batchwright.app.ledgers import open_ledger_reader
    from batchwright.cli.exports import load_export
    from batchwright_events.export import Damaged
    from batchwright_events.sqlite import is_sqlite, open_backup
    from batchwright_projections.verification import Verification

    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", head):
        raise Invalid("--head takes all 64 hexadecimal digits of a hash.")
    earlier_head = bytes.fromhex(head) if head else None
    if file is None:
        result = anyio.run(_verify, open_ledger_reader(settings_in_folder(where.given())), earlier_head, None)
    elif is_sqlite(file):
        result = anyio.run(_verify, open_backup(file), earlier_head, None)
    else:
        try:
            with load_export(file) as (folder, scope):
                result = anyio.run(_verify, open_backup(folder.ledger), earlier_head, scope)
        except Damaged as damage:
            result = Verification([str(damage)])
    if as_json:
        print_json(result)
    else:
        _show_verification(result)
    return int(bool(result.problems))


async def _verify(
    ledger: "AbstractAsyncContextManager[Store]", earlier_head: bytes | None, scope: "Scope | None"
) -> "Verification":
    from batchwright_projections.verification import verify

    async with ledger as store:
        with show_progress("Verifying", (await store.head()).position) as progress:
            return await verify(store, earlier_head=earlier_head, export=scope, progress=progress)


def _show_verification(result: "Verification") -> None:
    for problem in result.problems:
        out.print(text("FAILED  ", "bold red") + text(problem))
    if result.problems:
        return
    out.print(
        text("OK  ", "bold green")
        + text(f"events: {result.events:,}, jobs: {result.jobs:,}, requests: {result.requests:,}")
    )
    out.print(text(f"head {result.head} at position {result.position}"))
    if result.earlier_head_at is not None:
        out.print(text(f"The earlier head is at position {result.earlier_head_at}."))
    if result.first_position > 1:
        out.print(text(f"The events before position {result.first_position} have been pruned."))
    if result.only_job:
        out.print(text(_SINGLE_JOB_CAVEAT))


def export(
    job: Annotated[str | None, Parameter(help="Only this job's events.")] = None,
    /,
    *,
    payloads: Annotated[bool, Parameter(help="With --no-payloads, records and state are left out.")] = True,
    where: LedgerFlags = LedgerFlags(),
) -> None:
    """Write the ledger's events as JSON Lines, for `verify --file` and `replay --file`.

    Example: batchwright export > ledger.jsonl
    """
    import anyio

    from batchwright.app.folder import settings_in_folder

    anyio.run(_export, settings_in_folder(where.given()), job and full_id(job), payloads)
    if job:
        say(_SINGLE_JOB_CAVEAT)


async def _export(settings: "Settings", job: str | None, payloads: bool) -> None:
    from batchwright.app.ledgers import open_ledger_reader
    from batchwright_events.export import Scope, export
    from batchwright_events.store import FORMAT
    from batchwright_projections.replay import last_pruning

    async with open_ledger_reader(settings) as store:
        if job and not [entry for entry in await store.entries(0, 1, job) if entry.data]:
            raise NotFound(f"There is no job {job}, or it has been pruned.")
        pruning = await last_pruning(store)
        with show_progress("Exporting", (await store.head()).position) as progress:
            await export(store, sys.stdout.buffer, Scope(FORMAT, job, payloads), pruning.start, progress)
        if not job and await last_pruning(store) != pruning:
            raise Unavailable("The ledger was pruned during the export, which may not verify. Export it again.")
