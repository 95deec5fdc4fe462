"""Formats jobs, threads and failures for the terminal."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from rich.text import Text

from batchwright.cli.terminal import duration, out, print_json, print_table, text
from batchwright_events.statuses import ENDED, Outcome, Status

if TYPE_CHECKING:
    from batchwright.client.client import Client
    from batchwright_events.types import Change
    from batchwright_projections.views.dry_run import DryRunView
    from batchwright_projections.views.types import ErrorView, JobView, ThreadView

_STYLES = {Outcome.SUCCESS: "bold green", Outcome.ERRORS: "bold yellow", Outcome.INCOMPLETE: "bold red", None: "bold"}
_CAUSES_SHOWN, _CHANGES_SHOWN = 5, 3


def exit_code(job: "JobView") -> int:
    """Return 1 if the job ended with an outcome other than Success, and 0 otherwise."""
    return int(job.outcome not in (Outcome.SUCCESS, None))


def status_text(job: "JobView") -> Text:
    """Return the job's status and outcome as coloured text."""
    if job.outcome:
        words = f"{job.status} / {job.outcome}"
    else:
        words = f"{job.status}, stopping" if job.stopping else str(job.status)
    return text(words, _STYLES[job.outcome])


def show_job(client: "Client | None", job: "JobView", *, as_json: bool) -> None:
    """Print a summary of a job. Given a client, also print why requests failed and what to do next."""
    if as_json:
        print_json(job)
        return
    out.print(text(f"{job.id}  {job.job}  ") + status_text(job) + text("  (dry run)" if job.dry_run else ""))
    rows = list(_summary_rows(job))
    if client and (job.failed or job.status is Status.FAILED):
        errors = client.errors(job.id)
        rows += [
            ("" if index else "failures", describe_error(error)) for index, error in enumerate(errors[:_CAUSES_SHOWN])
        ]
        if len(errors) > _CAUSES_SHOWN:
            rows.append(("", f"and {len(errors) - _CAUSES_SHOWN} more causes"))
    if job.dry_run and job.status in ENDED:
        rows += _dry_run_results(job.dry_run, list(islice(client.changes(job.id), _CHANGES_SHOWN)) if client else [])
    if client:
        rows += [("next", step) for step in _next_steps(job)]
    print_table(("", ""), ((text(f"  {name}", "dim"), value) for name, value in rows))


def show_threads(threads: "list[ThreadView]", *, as_json: bool) -> None:
    if as_json:
        print_json(threads)
        return
    print_table(
        ("THREAD ", "STATUS", "FIRST ", "LAST ", "SUCCEEDED ", "FAILED ", "SKIPPED ", "PENDING "),
        ((t.id, t.status, t.first, t.last, t.succeeded, t.failed, t.skipped, t.pending) for t in threads),
    )


def _summary_rows(job: "JobView") -> Iterator[tuple[str, Any]]:
    counts = f"{job.succeeded:,} succeeded, {job.failed:,} failed, {job.skipped:,} skipped"
    yield "requests", f"{job.requests:,}: {counts}" + (f", {job.pending:,} pending" if job.pending else "")
    chunks = f"{job.job_items_processed:,} of {job.total_job_items:,}"
    yield "chunks", chunks + (f", {job.number_of_errors:,} with errors" if job.failed else "")
    if job.status in ENDED and job.started_at and job.ended_at and job.run == 1:
        speed = f", {job.rate:,.0f} requests a second" if job.rate and job.rate >= 1 else ""
        yield "time", duration((job.ended_at - job.started_at).total_seconds()) + speed
    elif job.rate and job.eta_s is not None:
        yield "rate", f"{job.rate:,.1f} requests a second, about {duration(job.eta_s)} to go"
    usage = ", ".join(f"{name} {used:,g}" for name, used in job.usage.total.items())
    optional = {
        "wrote": "; ".join(_describe_tables(job.written)) or None,
        "triggers": _describe_triggers(job.written_by_triggers),
        "undoes": job.undoes,
        "undone by": job.undone_by,
        "cloned as": job.cloned_as,
        "run": job.run if job.run > 1 else None,
        "waiting": job.waiting_for and job.waiting_for.detail,
        "stopped": job.stop_reason and ("by a user" if job.stop_reason == "User" else job.extended_status),
        "usage": usage if job.dry_run and usage else None,
        "counters": job.counters or None,
        "spent": ", ".join(f"{amount:,f} {name}" for name, amount in job.spent.items()) or None,
        "result": job.result,
    }
    yield from ((name, value) for name, value in optional.items() if value is not None)
    if job.result_run not in (None, job.run) and job.status is Status.COMPLETED:
        yield "", f"finish last ran in run {job.result_run}; `batchwright retry {job.id} --finish` runs it again"
    yield from (("warning", warning) for warning in job.warnings)


def describe_error(error: "ErrorView") -> str:
    where = f"{'as in ' if error.count > 1 else ''}request {error.example}" if error.example else f"in {error.phase}"
    return f"{error.count:,} × {error.error_type}: {error.message[:300]} ({where})"


def describe_change(change: "Change") -> tuple[str, str]:
    """Return two texts for a change: which row it is, and what became of it."""
    row = " ".join([change.table, *(f"{name}={text(value).plain}" for name, value in change.key.items())])
    if change.before is None or change.after is None:
        return row, f"{change.action} {text(change.after or change.before).plain}"
    return row, ", ".join(f"{name}: {change.before.get(name)!r} → {value!r}" for name, value in change.after.items())


def _describe_tables(rows: dict[str, dict[str, int]]) -> list[str]:
    def describe(action: str, count: int) -> str:
        return f"{count:,} key{'s' * (count > 1)} matched no row" if action == "missing" else f"{count:,} {action}"

    return [f"{table}: {', '.join(describe(*each) for each in counts.items())}" for table, counts in rows.items()]


def _describe_triggers(rows: dict[str, int]) -> str | None:
    tables = ", ".join(f"{table} ({count:,})" for table, count in rows.items())
    return f"wrote to {tables}, which an undo does not take back" if tables else None


def _dry_run_results(view: "DryRunView", changes: "list[Change]") -> Iterator[tuple[str, Any]]:
    others = [f"{count:,} {what}" for what, count in (("emails", view.emails), ("jobs", view.jobs)) if count]
    yield "would write", "; ".join([*_describe_tables(view.rows), *others]) or "nothing"
    yield from (
        ("" if index else "such as", "  ".join(describe_change(each))[:300]) for index, each in enumerate(changes)
    )
    if estimate := view.estimate:
        size = f"{estimate.requests:,} requests in about {duration(estimate.seconds)}, {estimate.failed:,} failing"
        yield "whole job", "; ".join([size, *_describe_tables(estimate.rows)])


def _next_steps(job: "JobView") -> Iterator[str]:
    if job.erased:
        yield "its records have been pruned, so it cannot run again"
    elif job.dry_run and job.status in ENDED:
        yield f"`batchwright changes {job.id}` lists the rows; without --dry-run, it runs for real"
    elif job.undone_by:
        return
    elif job.undoes and job.outcome is Outcome.ERRORS:
        yield f"`batchwright requests {job.id} --status Failed` lists the rows that were left alone"
        yield f"`batchwright retry {job.id} --overwrite` takes back those that were edited since"
    elif job.outcome is Outcome.ERRORS:
        yield f"`batchwright errors {job.id}` has the tracebacks; after a fix, `batchwright retry {job.id}`"
    elif job.stop_reason == "Restored":
        yield f"`batchwright abort {job.id}`, or `batchwright resume {job.id} --allow-repeats`"
    elif job.stop_reason == "TimeLimit":
        yield f"`batchwright resume {job.id}` goes on; to lift the limit first, use `change --time-limit none`"
    elif job.status is Status.FAILED and not job.requests:
        yield "nothing has run; after a fix, run or resume it"
    elif job.status is Status.PAUSED or job.outcome is Outcome.INCOMPLETE:
        yield f"`batchwright resume {job.id}` goes on from here"
    if job.options.undoable and job.written and job.status in ENDED and not (job.erased or job.undoes):
        yield f"`batchwright changes {job.id}` lists the rows, and `batchwright undo {job.id}` takes them back"
