"""Finds the service that a command should talk to, or hosts one if none is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from batchwright.cli.flags import ReadFlags, ServiceFlags

if TYPE_CHECKING:
    from batchwright.client.client import Client


class Connected(NamedTuple):
    client: "Client"
    is_hosted_here: bool  # True if the service runs in this process, and so stops when the command ends.


@contextmanager
def connect(where: ServiceFlags, *, writable: bool = False, job: str | None = None) -> Iterator[Connected]:
    """Yield a client for the service that the flags point to.

    If no service is running, one is hosted in this process until the block ends. It is read-only unless `writable` is
    set. With a `job` id, it uses the settings that the data folder remembers for that job.
    """
    from batchwright.app.folder import Folder, settings_in_folder
    from batchwright.app.ledgers import open_shared_ledger
    from batchwright.client.client import Client
    from batchwright.client.discovery import find_service
    from batchwright.logs import configure_logs

    if isinstance(where, ReadFlags) and where.file:
        with _client_for_export(Path(where.file)) as client:
            yield Connected(client, True)
        return
    settings = settings_in_folder(where.given(), job)
    if found := find_service(settings, open_shared_ledger, asks_folder=not where.ledger):
        with Client(found.url, found.token, retry_s=3) as client:
            yield Connected(client, False)
        return
    from batchwright.cli.hosting import host
    from batchwright.cli.unsent import say_what_is_unsent

    if not settings.ledger:
        Folder(settings.data_dir).existing_ledger()
    configure_logs(settings.log_level)
    with host(settings, writable=writable) as hosted:
        yield Connected(hosted.client, True)
    if writable and job:
        say_what_is_unsent(settings, job)


@contextmanager
def _client_for_export(file: Path) -> Iterator["Client"]:
    """Yield a client for a temporary, read-only service that shows an export file."""
    from batchwright.cli.exports import load_export
    from batchwright.cli.hosting import host
    from batchwright.settings import Settings, load_settings

    timezone = load_settings({}).timezone
    with (
        load_export(file) as (folder, _),
        host(Settings(data_dir=str(folder.path), timezone=timezone), writable=False) as hosted,
    ):
        yield hosted.client
