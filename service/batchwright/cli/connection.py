"""Finds the service that a command should talk to, or hosts one if none is running."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from batchwright.cli.flags import ReadFlags, ServiceFlags
from batchwright.refusal import Invalid, Unavailable

if TYPE_CHECKING:
    from batchwright.app.folder import Folder
    from batchwright.client.client import Client

_STARTUP_TIMEOUT_S = 30


class Connected(NamedTuple):
    client: "Client"
    is_hosted_here: bool  # True if the service runs in this process, and so stops when the command ends.


@contextmanager
def connect(where: ServiceFlags, *, writable: bool = False, job: str | None = None) -> Iterator[Connected]:
    """Yield a client for the service that the flags point to.

    If no service is running, one is hosted in this process until the block ends. It is read-only unless `writable` is
    set. With a `job` id, it uses the settings that the data folder remembers for that job.
    """
    import anyio

    from batchwright.app.folder import Folder, settings_in_folder
    from batchwright.client.client import Client
    from batchwright.logs import configure_logs

    if isinstance(where, ReadFlags) and where.file:
        with _client_for_export(Path(where.file)) as client:
            yield Connected(client, True)
        return
    settings = settings_in_folder(where.given(), job)
    folder = Folder(settings.data_dir)
    url = settings.url or (None if where.ledger else _owner_url(folder))
    # The token in the data folder must never be sent to any service but the folder's own.
    token = folder.token() if url and url.rstrip("/") == folder.url() else None
    if settings.ledger and not url:
        url, token = anyio.run(_leader_url_and_token, settings.ledger, folder, bool(settings.token))
    if url:
        if not (token := settings.token or token):
            raise Invalid(f"The service at {url} needs a token. Set BATCHWRIGHT_TOKEN.")
        with Client(url, token, retry_s=3) as client:
            yield Connected(client, False)
        return
    from batchwright.cli.hosting import host

    if not settings.ledger:
        folder.existing_ledger()
    configure_logs(settings.log_level)
    with host(settings, writable=writable) as hosted:
        yield Connected(hosted.client, True)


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


async def _leader_url_and_token(ledger: str, folder: "Folder", has_token: bool) -> tuple[str | None, str | None]:
    """Return the URL of a shared ledger's leader, if any, and the admin token unless the caller has a token."""
    from batchwright.app.folder import new_token
    from batchwright.app.ledgers import open_shared_ledger

    async with open_shared_ledger(ledger) as shared:
        return await shared.leader(), None if has_token else await shared.admin_token(folder.token() or new_token())


def _owner_url(folder: "Folder") -> str | None:
    """Return the URL of the process that owns the data folder, or None if no process does.

    If the owner is still starting, wait until it publishes its URL.
    """
    from batchwright_events.sqlite import has_writer

    deadline = time.monotonic() + _STARTUP_TIMEOUT_S
    while has_writer(folder.ledger):
        if url := folder.url():
            return url
        if time.monotonic() > deadline:
            raise Unavailable(f"A process owns the data folder {folder.path}, and is not taking commands yet.")
        time.sleep(0.05)
    return None
