"""Opening the ledger that the settings name: the data folder's own, or a shared one in PostgreSQL."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

from batchwright.app.folder import Folder
from batchwright.databases.registry import parse_address
from batchwright.redaction import register_secrets
from batchwright.refusal import Invalid
from batchwright.settings import Settings
from batchwright_events.sqlite import open_reader, open_writer
from batchwright_events.store import Store

if TYPE_CHECKING:
    from batchwright_events.postgres.election import SharedLedger


def open_shared_ledger(url: str, *, create: bool = False) -> "AbstractAsyncContextManager[SharedLedger]":
    if (address := parse_address(url)).dialect != "postgres":
        raise Invalid("`ledger` is a postgresql:// URL. Without it, the ledger is a SQLite file in the data folder.")
    register_secrets(address.secrets)
    # The import is deferred because the PostgreSQL driver is an optional extra.
    from batchwright_events.postgres.election import open_shared

    return open_shared(address.target, create=create)


@asynccontextmanager
async def open_ledger_reader(settings: Settings) -> AsyncIterator[Store]:
    if settings.ledger:
        async with open_shared_ledger(settings.ledger) as shared:
            yield shared.reader
    else:
        async with open_reader(Folder(settings.data_dir).existing_ledger()) as store:
            yield store


@asynccontextmanager
async def open_ledger_writer(settings: Settings) -> AsyncIterator[Store]:
    """Open an existing ledger for writing. This fails if a service is using the ledger."""
    if settings.ledger:
        async with open_shared_ledger(settings.ledger) as shared, shared.lead(None, wait=False) as store:
            yield store
    else:
        async with open_writer(Folder(settings.data_dir).existing_ledger()) as store:
            yield store
