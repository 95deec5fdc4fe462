"""Commands for named schedules."""

from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from batchwright.cli.connection import connect
from batchwright.cli.control import Wait, send_and_follow
from batchwright.cli.flags import ChangeFlags, JobFlags, Json, ServiceFlags, Switch, Toggle
from batchwright.cli.options import parse_options
from batchwright.cli.terminal import print_json, print_table, say
from batchwright.refusal import Invalid
from batchwright_events.types import MissedPolicy

if TYPE_CHECKING:
    from batchwright_projections.views.types import ScheduleView

app = App(name="schedule", help="Submit a job at set times.\n\nExample: batchwright schedule list")


@app.command
def create(
    name: str,
    cron: str,
    job_class: str,
    /,
    *,
    timezone: Annotated[str | None, Parameter(help="Such as Europe/Oslo. Default: the service's.")] = None,
    missed: Annotated[MissedPolicy, Parameter(help="Which times to make up for.")] = "latest",
    overlap: Annotated[Switch, Parameter(help="Submit even while the last job is unfinished.")] = False,
    as_json: Json = False,
    job: JobFlags = JobFlags(),
    where: ServiceFlags = ServiceFlags(),
) -> None:
    """Create a schedule.

    Example: batchwright schedule create nightly '30 2 * * *' AccountTiers --timezone Europe/Oslo

    Parameters
    ----------
    name
        The schedule's name.
    cron
        Five fields, Salesforce's six or seven, or a name such as @daily.
    job_class
        The job's class.
    """
    from batchwright.cli.submissions import build_submission

    if job.input:
        raise Invalid("A schedule cannot take --input. Give it --query, or read the file in the job's start.")
    with connect(where, writable=True) as (client, is_hosted_here):
        submission = build_submission(job_class, job, client.job_classes())
        schedule = client.create_schedule(name, cron, submission, timezone=timezone, missed=missed, overlap=overlap)
    if as_json:
        print_json(schedule)
    else:
        _show([schedule])
    if is_hosted_here:
        say("No service is running. Schedules fire under `batchwright serve`.")


@app.command(name="list")
def list_(*, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """List the schedules, with their next runs.

    Example: batchwright schedule list
    """
    with connect(where) as (client, _):
        schedules = client.schedules()
    if as_json:
        print_json(schedules)
    else:
        _show(schedules)


@app.command
def show(name: str, /, *, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """Show what a schedule submits, when, and its last jobs.

    Example: batchwright schedule show nightly
    """
    with connect(where) as (client, _):
        _show_one(client.schedule(name), as_json)


@app.command
def change(
    name: str,
    /,
    *,
    cron: Annotated[str | None, Parameter(help="Its times from now on.")] = None,
    timezone: Annotated[str | None, Parameter(help="Such as Europe/Oslo.")] = None,
    missed: Annotated[MissedPolicy | None, Parameter(help="Which times to make up for.")] = None,
    overlap: Annotated[Toggle, Parameter(help="Submit even while the last job is unfinished.")] = None,
    param: Annotated[
        list[str] | None, Parameter(name=("--param", "-p"), negative=(), help="A parameter, as name=value.")
    ] = None,
    options: ChangeFlags = ChangeFlags(),
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> None:
    """Change a schedule's times, or the parameters and options of its next jobs.

    Example: batchwright schedule change nightly --cron @weekly --threads 2
    """
    from batchwright.cli.submissions import parse_parameters

    given = {"cron": cron, "timezone": timezone, "missed": missed, "overlap": overlap}
    changes: dict[str, Any] = given | {"options": parse_options(options.given()) or None}
    with connect(where, writable=True) as (client, _):
        changes["params"] = param and parse_parameters(param, client.schedule(name).job, client.job_classes())
        if not (changes := {field: value for field, value in changes.items() if value is not None}):
            raise Invalid("Say what to change, as in --cron @daily.")
        _show_one(client.change_schedule(name, **changes), as_json)


@app.command
def pause(name: str, /, *, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """Have a schedule submit no more jobs until it is resumed.

    Example: batchwright schedule pause nightly
    """
    with connect(where, writable=True) as (client, _):
        _show_one(client.pause_schedule(name), as_json)


@app.command
def resume(name: str, /, *, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """Let a paused schedule go on from its next time.

    Example: batchwright schedule resume nightly
    """
    with connect(where, writable=True) as (client, _):
        _show_one(client.resume_schedule(name), as_json)


@app.command
def run(name: str, /, *, wait: Wait = False, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> int:
    """Submit a schedule's job now.

    Example: batchwright schedule run nightly --wait
    """
    return send_and_follow(lambda client: client.run_schedule(name), None, where, wait, as_json)


@app.command
def delete(name: str, /, *, where: ServiceFlags = ServiceFlags()) -> None:
    """Delete a schedule. The jobs that it has submitted go on.

    Example: batchwright schedule delete nightly
    """
    with connect(where, writable=True) as (client, _):
        client.delete_schedule(name)


def _show(schedules: "list[ScheduleView]") -> None:
    rows = [(each.name, each.cron, each.job, _next_run(each), each.last_job) for each in schedules]
    print_table(("NAME", "CRON", "JOB", "NEXT RUN", "LAST JOB"), rows)


def _show_one(schedule: "ScheduleView", as_json: bool) -> None:
    from batchwright_projections.views.descriptions import format_options, short_json

    if as_json:
        print_json(schedule)
        return
    _show([schedule])
    records = (
        short_json(schedule.query) if schedule.query else f"{schedule.requests:,}" if schedule.requests else "start"
    )
    submission = short_json(schedule.params), format_options(schedule.options), records
    print_table(("PARAMETERS", "OPTIONS", "RECORDS"), [submission])
    if schedule.last_jobs:
        jobs = [(job.id, job.created_at, job.status, job.outcome) for job in schedule.last_jobs]
        print_table(("JOB", "SUBMITTED", "STATUS", "OUTCOME"), jobs)


def _next_run(schedule: "ScheduleView") -> str:
    from zoneinfo import ZoneInfo

    if not schedule.next_runs:
        return "paused" if schedule.paused else "never"
    return f"{schedule.next_runs[0].astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M:%S} {schedule.timezone}"
