"""Opening the ledger that the settings name."""

from contextlib import AbstractAsyncContextManager

from batchwright.folder import Folder
from batchwright.settings import Settings
from batchwright_events.sqlite import open_reader, open_writer
from batchwright_events.store import Store


def reading(settings: Settings) -> AbstractAsyncContextManager[Store]:
    return open_reader(Folder(settings.data_dir).existing_ledger())


def writing(settings: Settings) -> AbstractAsyncContextManager[Store]:
    """Of a ledger that exists, and that no service is using."""
    return open_writer(Folder(settings.data_dir).existing_ledger())
