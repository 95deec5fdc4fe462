"""The command that runs one job to its end, with no server."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from batchwright.cli.flags import JobFlags, Json, SettingsFlags, Switch
from batchwright.cli.terminal import say
from batchwright.refusal import Invalid
from batchwright.supervisor import forkserver
from batchwright_events.statuses import Outcome


def run(
    target: str,
    /,
    *,
    new: Annotated[Switch, Parameter(help="Start afresh, whatever became of the same job last time.")] = False,
    as_json: Json = False,
    job: JobFlags = JobFlags(),
    setup: SettingsFlags = SettingsFlags(),
) -> int:
    """Run a job to its end, with no server.

    Ctrl-C pauses it. If the same job did not reach its end last time, it is continued.

    Example: batchwright run jobs.py:AppendToName --db crm.sqlite --param suffix=!

    Parameters
    ----------
    target
        The job, as file.py:Class or module:Class. A file with one job needs no class.
    """
    forkserver.warm_up()
    from batchwright.app.intake import Upload
    from batchwright.cli.hosting import host, user_name
    from batchwright.cli.inputs import input_paths, read_options_of
    from batchwright.cli.progress import follow_to_end
    from batchwright.cli.submissions import build_submission, choose_class
    from batchwright.logs import configure_logs
    from batchwright.settings import load_settings

    source, name = _split_target(target)
    settings = load_settings(setup.given() | {"jobs": [source] if source else None})
    if not settings.jobs:
        raise Invalid(f"Say where {name} is, as in jobs.py:{name}, or list the file under `jobs` in batchwright.toml.")
    configure_logs(settings.log_level)
    with input_paths(job) as paths, host(settings, checked=True) as (service, client, portal, _):
        classes = client.job_classes()
        submission = build_submission(choose_class(name, classes), job, classes)
        file = Upload.of(paths or None, read_options_of(job))
        # Standard input is saved to another path each time, and is known again by its name, "-".
        file = file and file._replace(places=tuple(Path(name).resolve() for name in job.input or ()))
        id = portal.call(partial(service.run, submission, user_name(), file, afresh=new, say=say))
        code = follow_to_end(client, id, as_json=as_json, is_hosted_here=True)
        has_unfinished_chain = code and client.job(id).outcome is Outcome.SUCCESS
    if not has_unfinished_chain:
        service.mark_finished(id)
    return code


def _split_target(target: str) -> tuple[str | None, str | None]:
    """Split "file.py:Class" into the file or module and the class name. A part that is missing is None."""
    source, _, name = target.rpartition(":")
    if target.endswith(".py"):
        return target, None
    return source or None, name
