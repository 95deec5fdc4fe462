"""The command that runs one job to its end, with no server."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from batchwright.cli.flags import JobFlags, Json, SettingsFlags, Switch
from batchwright.cli.results import Output, check_output, save_results
from batchwright.cli.terminal import say
from batchwright.imports import importing
from batchwright.protocol.results import format_of_output
from batchwright.protocol.submission import JobClass
from batchwright.refusal import Invalid
from batchwright.supervisor import forkserver
from batchwright_events.statuses import Outcome, Status


def run(
    target: str,
    /,
    *,
    new: Annotated[Switch, Parameter(help="Start afresh, whatever became of the same job last time.")] = False,
    output: Output = None,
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
    with importing():
        from batchwright.app.upload import Upload
        from batchwright.cli.hosting import host, user_name
        from batchwright.cli.inputs import input_paths, read_options_of
        from batchwright.cli.progress import follow_to_end
        from batchwright.cli.submissions import build_submission, choose_class
        from batchwright.cli.unsent import say_what_is_unsent
        from batchwright.exports.writers import writer_for
        from batchwright.logs import configure_logs
        from batchwright.settings import load_settings

    source, name = _split_target(target)
    settings = load_settings(setup.given() | {"jobs": [source] if source else None})
    if not settings.jobs:
        raise Invalid(f"Say where {name} is, as in jobs.py:{name}, or list the file under `jobs` in batchwright.toml.")
    if output:
        check_output(output, inputs=job.input or ())
        writer_for(format_of_output(output))  # This refuses now if the format's library is missing.
    configure_logs(settings.log_level)
    with input_paths(job) as paths, host(settings, checked=True) as (service, client, portal, _):
        classes = client.job_classes()
        submission = build_submission(choose_class(name, classes), job, classes)
        if output and _avoids_requests(submission, classes):
            raise Invalid("With avoid_requests a job keeps no results, so there would be nothing for --output.")
        file = Upload.of(paths or None, read_options_of(job))
        # Standard input is saved to another path each time, and is known again by its name, "-".
        file = file and file._replace(places=tuple(Path(name).resolve() for name in job.input or ()))
        id = portal.call(partial(service.run, submission, user_name(), file, afresh=new, say=say))
        code = follow_to_end(client, id, as_json=as_json, is_hosted_here=True)
        ended = client.job(id)
        if output and ended.status is Status.COMPLETED:
            save_results(client, id, output)
        elif output:
            say(f"{output} was not written, since {id} is {ended.status}. `batchwright results` gives what is done.")
        has_unfinished_chain = code and ended.outcome is Outcome.SUCCESS
    if not has_unfinished_chain:
        service.mark_finished(id)
    say_what_is_unsent(settings, id)
    return code


def _avoids_requests(submission: dict[str, Any], classes: list[JobClass]) -> bool:
    by_default = any(cls.options.avoid_requests for cls in classes if cls.name == submission["job"])
    return bool(submission.get("avoid_requests", by_default))


def _split_target(target: str) -> tuple[str | None, str | None]:
    """Split "file.py:Class" into the file or module and the class name. A part that is missing is None."""
    source, _, name = target.rpartition(":")
    if target.endswith(".py"):
        return target, None
    return source or None, name
