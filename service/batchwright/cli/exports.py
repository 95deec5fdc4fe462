"""Loads an export into a temporary data folder, where it can be read like any other ledger."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from batchwright.app.folder import Folder
from batchwright.cli.terminal import show_progress
from batchwright_events.export import Scope, load
from batchwright_events.sqlite import open_writer


@contextmanager
def load_export(file: Path) -> Iterator[tuple[Folder, Scope]]:
    """Yield a temporary data folder that holds the export's events, and the scope that the export covers."""
    with tempfile.TemporaryDirectory(prefix="batchwright-") as path:
        yield Folder(path), anyio.run(_load, file, Folder(path))


async def _load(file: Path, folder: Folder) -> Scope:
    with file.open("rb") as source, show_progress("Reading", file.stat().st_size) as advance:

        def lines() -> Iterator[bytes]:
            size = 0
            for line in source:
                size += len(line)
                advance(size)
                yield line

        async with open_writer(folder.ledger) as store:
            return await load(lines(), store)
