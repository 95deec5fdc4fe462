"""Commands for named schedules."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from batchwright.cli.connection import connect
from batchwright.cli.flags import JobFlags, Json, ServiceFlags, Switch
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
        Five fields, or Salesforce's six or seven.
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
def delete(name: str, /, *, where: ServiceFlags = ServiceFlags()) -> None:
    """Delete a schedule. The jobs that it has submitted go on.

    Example: batchwright schedule delete nightly
    """
    with connect(where, writable=True) as (client, _):
        client.delete_schedule(name)


def _show(schedules: "list[ScheduleView]") -> None:
    from zoneinfo import ZoneInfo

    rows = []
    for each in schedules:
        runs = [f"{at.astimezone(ZoneInfo(each.timezone)):%Y-%m-%d %H:%M:%S}" for at in each.next_runs[:1]]
        rows.append((each.name, each.cron, each.job, f"{runs[0]} {each.timezone}" if runs else "never", each.last_job))
    print_table(("NAME", "CRON", "JOB", "NEXT RUN", "LAST JOB"), rows)
