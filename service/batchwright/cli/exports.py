"""An export, loaded into a temporary data folder so that it can be read like any ledger."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from batchwright.app.folder import Folder
from batchwright.cli.terminal import progress_of
from batchwright_events.export import Scope, load
from batchwright_events.sqlite import open_writer


@contextmanager
def loaded(file: Path) -> Iterator[tuple[Folder, Scope]]:
    with tempfile.TemporaryDirectory(prefix="batchwright-") as path:
        yield Folder(path), anyio.run(_load, file, Folder(path))


async def _load(file: Path, folder: Folder) -> Scope:
    with file.open("rb") as source, progress_of("Reading", file.stat().st_size) as advance:

        def lines() -> Iterator[bytes]:
            size = 0
            for line in source:
                advance(size := size + len(line))
                yield line

        async with open_writer(folder.ledger) as store:
            return await load(lines(), store)
