"""Finding a running service and its token from the settings, for the command line and for the clients alike."""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from batchwright.client.transport import Unreachable
from batchwright.folder_reader import FolderReader, new_token
from batchwright.refusal import Invalid, Unavailable
from batchwright.settings import Settings, load_settings

if TYPE_CHECKING:
    from batchwright_events.postgres.election import SharedLedger

OpenLedger = Callable[[str], "AbstractAsyncContextManager[SharedLedger]"]

_STARTUP_TIMEOUT_S = 30


class ServiceAddress(NamedTuple):
    url: str
    token: str


def find_url_and_token(url: str | None, token: str | None) -> ServiceAddress:
    """Return the URL and the token, finding whichever is None. Refuse if no service is running."""
    if url is not None and token is not None:
        return ServiceAddress(url, token)
    if url == "":
        raise Invalid("The service's URL is empty. Give one, or pass None to have it found.")
    given, project = {"url": url, "token": token}, settings_of_django()
    folder = FolderReader(load_settings(given, project).data_dir)
    if found := find_service(load_settings(given, folder.remembered() | project), _open_ledger):
        return found
    raise Unreachable(
        f"No service is running on the data folder {folder.path}. Start one with `batchwright serve`, "
        "or set BATCHWRIGHT_URL and BATCHWRIGHT_TOKEN."
    )


def find_service(settings: Settings, open_ledger: OpenLedger, *, asks_folder: bool = True) -> ServiceAddress | None:
    """Find the service that the settings name, or else the data folder's owner, or else the shared ledger's leader."""
    folder = FolderReader(settings.data_dir)
    url = settings.url or (_owner_url(folder) if asks_folder else None)
    # The token in the data folder must never be sent to any service but the folder's own.
    token = folder.token() if url and url.rstrip("/") == folder.url() else None
    if settings.ledger and not url:
        with ThreadPoolExecutor(1) as thread:  # The caller may already be running an event loop.
            ledger = open_ledger(settings.ledger)
            url, token = thread.submit(anyio.run, _leader_url_and_token, ledger, folder, bool(settings.token)).result()
    if not url:
        return None
    if not (token := settings.token or token):
        raise Invalid(f"The service at {url} needs a token. Set BATCHWRIGHT_TOKEN.")
    return ServiceAddress(url, token)


def settings_of_django() -> dict[str, Any]:
    """Return the settings that the Django project gives, or none if this process has not set Django up."""
    if "django.apps" not in sys.modules or not sys.modules["django.apps"].apps.apps_ready:
        return {}
    # The module is loaded by name, as a plug-in is, since only a Django project may depend on it.
    project: dict[str, Any] = import_module("batchwright.django.project").settings_of_project()
    return project


def _open_ledger(url: str) -> "AbstractAsyncContextManager[SharedLedger]":
    # The import is deferred because the PostgreSQL driver is an optional extra.
    from batchwright_events.postgres.election import open_shared

    return open_shared(re.sub(r"^(\w+)\+\w+://", r"\1://", url), create=False)


async def _leader_url_and_token(
    ledger: "AbstractAsyncContextManager[SharedLedger]", folder: FolderReader, has_token: bool
) -> tuple[str | None, str | None]:
    """Return the URL of a shared ledger's leader, if any, and the admin token unless the caller has a token."""
    async with ledger as shared:
        return await shared.leader(), None if has_token else await shared.admin_token(folder.token() or new_token())


def _owner_url(folder: FolderReader) -> str | None:
    """Return the URL of the process that owns the data folder, or None if no process does.

    If the owner is still starting, wait until it publishes its URL.
    """
    from batchwright_events.sqlite import has_writer

    deadline = time.monotonic() + _STARTUP_TIMEOUT_S
    while has_writer(folder.ledger):
        if url := folder.url():
            return url
        if time.monotonic() > deadline:
            raise Unavailable(
                f"A process owns the data folder {folder.path}, and is not taking commands yet. Try again later."
            )
        time.sleep(0.05)
    return None
