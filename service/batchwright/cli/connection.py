"""Finding the service that a command is for. Where none owns the data folder, the command hosts one itself."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from batchwright.cli.flags import Source, Where
from batchwright.refusal import Invalid, Unavailable

if TYPE_CHECKING:
    from batchwright.app.folder import Folder
    from batchwright.client.client import Client

_STARTING_S = 30


class Connected(NamedTuple):
    client: "Client"
    is_own: bool  # the service lives only as long as this command


@contextmanager
def connect(where: Where, *, writable: bool = False, job: str | None = None) -> Iterator[Connected]:
    import anyio

    from batchwright.app.folder import Folder, settings_in_folder
    from batchwright.client.client import Client
    from batchwright.logs import configure_logs

    if isinstance(where, Source) and where.file:
        with _from_export(Path(where.file)) as client:
            yield Connected(client, True)
        return
    settings = settings_in_folder(where.given(), job)
    folder = Folder(settings.data_dir)
    url = settings.url or (None if where.ledger else owner_of(folder))
    # The folder's token is for the folder's service, and is sent to no other.
    token = folder.token() if url and url.rstrip("/") == folder.url() else None
    if settings.ledger and not url:
        url, token = anyio.run(_leader_of, settings.ledger, folder, bool(settings.token))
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
def _from_export(file: Path) -> Iterator["Client"]:
    from batchwright.cli.exports import loaded
    from batchwright.cli.hosting import host
    from batchwright.settings import Settings, load_settings

    timezone = load_settings({}).timezone
    with (
        loaded(file) as (folder, _),
        host(Settings(data_dir=str(folder.path), timezone=timezone), writable=False) as hosted,
    ):
        yield hosted.client


async def _leader_of(ledger: str, folder: "Folder", has_token: bool) -> tuple[str | None, str | None]:
    from batchwright.app.folder import new_token
    from batchwright.app.ledgers import open_shared_ledger

    async with open_shared_ledger(ledger) as shared:
        return await shared.leader(), None if has_token else await shared.admin_token(folder.token() or new_token())


def owner_of(folder: "Folder") -> str | None:
    from batchwright_events.sqlite import has_writer

    gives_up_at = time.monotonic() + _STARTING_S
    while has_writer(folder.ledger):
        if url := folder.url():
            return url
        if time.monotonic() > gives_up_at:
            raise Unavailable(f"A process owns the data folder {folder.path}, and is not taking commands yet.")
        time.sleep(0.05)
    return None
