"""The command that runs the service."""

from typing import TYPE_CHECKING

from batchwright.cli.flags import SettingsFlags
from batchwright.cli.terminal import err, say
from batchwright.refusal import Invalid
from batchwright.supervisor import forkserver

if TYPE_CHECKING:
    from batchwright.api.access import Access
    from batchwright.app.service import Service


def serve(
    *files: str, host: str | None = None, port: int | None = None, setup: SettingsFlags = SettingsFlags()
) -> None:
    """Run the service, until Ctrl-C or SIGTERM.

    Example: batchwright serve jobs.py --db crm.sqlite

    Parameters
    ----------
    files
        The files or modules that hold the job classes.
    host
        The address to listen on. Default: 127.0.0.1
    port
        The port to listen on. Default: 8420
    """
    forkserver.warm_up()
    from batchwright.cli.hosting import serve_until_stopped
    from batchwright.logs import configure_logs
    from batchwright.settings import load_settings

    settings = load_settings(setup.given() | {"jobs": list(files) or None, "host": host, "port": port})
    if not settings.jobs:
        raise Invalid(
            "Name the files with the job classes, as in `batchwright serve jobs.py`, "
            "or list them under `jobs` in batchwright.toml."
        )
    configure_logs(settings.log_level)
    serve_until_stopped(settings, _announce)


def _announce(service: "Service", access: "Access", url: str) -> None:
    import structlog

    structlog.get_logger().info("listening", url=url, data_dir=str(service.folder.path))
    if err.is_terminal:  # The link gives admin access, so it must not end up in a log file.
        say(f"\nThe dashboard, with a link that signs you in once:\n\n    {access.sign_in_link(url)}\n")
