"""`batchwright.run`: what the command `run` does, from a script or a notebook.

Job code runs in threads of the calling process. A worker process could get a class of the main script only by running
that script again, and could not get a notebook's class at all.
"""

import logging
import runpy
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from os import PathLike, fspath
from typing import Any

import msgspec
import structlog

from batchwright.app.results import Run, collect_now
from batchwright.app.upload import Upload
from batchwright.authoring.jobs import Hooks, Job
from batchwright.cli.hosting import host_as_guest, user_name
from batchwright.cli.progress import children_to_follow, follow
from batchwright.cli.terminal import say
from batchwright.client.client import Client
from batchwright.client.discovery import settings_of_django
from batchwright.logs import configure_logs
from batchwright.protocol.files import Paths
from batchwright.protocol.formats import ReadOptions
from batchwright.protocol.params import params_to_submit
from batchwright.protocol.records import records_of
from batchwright.refusal import Invalid, WrongStatus
from batchwright.settings import Settings, load_settings
from batchwright.sources.pages import pages_of
from batchwright.supervisor.threads import ThreadWorker, descendants
from batchwright.worker.code import Registry, hooks_in
from batchwright_events.statuses import Outcome


def run(
    job: Job | type[Job],
    *,
    records: Iterable[Any] | None = None,
    file: Paths | None = None,
    db: str | PathLike[str] | None = None,
    data_dir: str | PathLike[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    columns: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    new: bool = False,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Run a job, and the jobs that it chains, and return the result.

    If the same job did not reach its end last time, it is continued, unless `new` is set. `options` are the fields of a
    submission, such as `batch_size`. `settings` override the service's other settings. Ctrl-C pauses the job, and then
    raises KeyboardInterrupt.
    """
    cls = job if isinstance(job, type) else type(job)
    if not issubclass(cls, Job):
        raise Invalid(f"batchwright.run takes a job or its class, as in run(MyJob()), not {job!r:.80}.")
    if records is not None and file is not None:
        raise Invalid("Give either records or a file, not both.")
    submission = {"job": cls.__name__, "params": {} if isinstance(job, type) else params_to_submit(job), **options}
    pages = None
    if records is not None:
        submission["requests"], pages = [], list(pages_of(records_of(records), typed=hasattr(cls, "Input")))
    upload = Upload.of(file, ReadOptions.of(sheet, encoding, header_row, columns, delimiter))
    places = {name: fspath(place) for name, place in (("db", db), ("data_dir", data_dir)) if place is not None}
    chosen = _settings_for(cls, {**(settings or {}), **places})
    start_worker = partial(
        ThreadWorker.start, Registry([*filter(_is_usable, descendants(Job)), cls], _hooks_of(chosen))
    )
    with _logs(chosen), host_as_guest(chosen, checked=True, start_worker=start_worker) as (service, client, portal, _):
        begin = partial(service.run, afresh=new, say=lambda text: say(_for_python(text)), pages=pages)
        try:
            id = portal.call(begin, msgspec.to_builtins(submission), user_name(), upload)
        except WrongStatus as refusal:
            raise WrongStatus(_for_python(refusal.detail), refusal.code) from None
        has_all_succeeded = _follow_chain(client, id)
        ran = portal.call(collect_now, service, id)
    # If only a chained job went wrong, the next call must go on with the chain and not run this job again.
    if has_all_succeeded or ran.job.outcome is not Outcome.SUCCESS:
        service.mark_finished(id)
    return ran


def _settings_for(cls: type[Job], given: Mapping[str, Any]) -> Settings:
    settings = load_settings(given, settings_of_django())
    settings.cluster = None  # Only this process has the class.
    # The data folder remembers the class's file for `batchwright retry`. Importing the main script would run it again.
    path = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    if cls.__module__ not in ("__main__", *settings.jobs) and path.endswith(".py") and path not in settings.jobs:
        settings.jobs = [*settings.jobs, path]
    return settings


def _is_usable(cls: type[Job]) -> bool:
    """Tell whether a class can be offered. A broken one, such as a notebook's first draft, must not stop the others."""
    try:
        msgspec.json.schema_components([cls, getattr(cls, "Input", None)])
    except (TypeError, NameError, ValueError):
        return False
    return hasattr(cls, "KIND")


def _hooks_of(settings: Settings) -> Hooks | None:
    """Load the hooks that the settings name, since no job may run without them."""
    if not settings.hooks:
        return None
    source, _, name = settings.hooks.rpartition(":")
    try:
        return hooks_in(runpy.run_path(source) if source.endswith(".py") else vars(import_module(source)), name)
    except Exception as error:
        raise Invalid(f"The hooks {settings.hooks} cannot be loaded: {error}") from error


def _follow_chain(client: Client, id: str) -> bool:
    """Follow a job and those that it chains until each has ended or paused, and tell whether all succeeded."""
    waiting, has_all_succeeded = [id], True
    while waiting:
        current = waiting.pop(0)
        try:
            has_all_succeeded &= follow(client, current).outcome is Outcome.SUCCESS
        except KeyboardInterrupt:
            say(f"Pausing {current} once the work in flight is recorded. The same call continues it.")
            with suppress(WrongStatus):
                client.pause(current)
            follow(client, current)
            raise
        waiting += children_to_follow(client, current)
    return has_all_succeeded


@contextmanager
def _logs(settings: Settings) -> Iterator[None]:
    """Log to standard error with secrets masked, and leave the program's own logging as it is."""
    if structlog.is_configured():
        yield
        return
    root = logging.getLogger()
    handlers, level, root.handlers = root.handlers, root.level, []
    configure_logs(settings.log_level)
    root.handlers = handlers
    root.setLevel(level)
    try:
        yield
    finally:
        structlog.reset_defaults()


def _for_python(message: str) -> str:
    return message.replace("--new", "new=True")
