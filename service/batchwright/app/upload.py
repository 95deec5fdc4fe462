"""The files that are submitted with a job, and the digest by which they are recognised again."""

from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple, Self

import anyio
import msgspec

from batchwright.protocol.files import Paths, RecordFile, find_files, paths_of
from batchwright.protocol.formats import ReadOptions
from batchwright.refusal import Invalid


class Upload(NamedTuple):
    """The files that hold a job's records, and how to read them."""

    files: list[RecordFile]
    options: ReadOptions
    # The paths that the user gave, by which `run` knows an input again after it has been edited.
    places: tuple[Path, ...] = ()

    @classmethod
    def of(cls, given: Paths | None, options: ReadOptions) -> Self | None:
        """Return the upload of a file, a folder or a list of them, or None if none is given."""
        if given is None:
            if options != ReadOptions():
                raise Invalid("`sheet`, `encoding`, `header_row`, `columns` and `delimiter` go with `file`.")
            return None
        paths = paths_of(given)
        return cls(find_files(paths), options, tuple(path.resolve() for path in paths))

    def digest(self) -> bytes:
        """Return a value that identifies the files' content and the options that decide which records they give.

        The encoding is left out. A file with a corrected encoding has the same rows, whose writes must not be repeated.
        """
        digest = b""
        for file in self.files:
            with file.path.open("rb") as content:
                digest += file_digest(content, "sha256").digest()
        # Ledgers hold digests of the content and the sheet alone, so the other options add nothing unless they are set.
        layout = [self.options.header_row, self.options.columns, self.options.delimiter]
        return digest + (self.options.sheet or "").encode() + (msgspec.json.encode(layout) if any(layout) else b"")


async def digest_of(file: Upload | None) -> bytes:
    return await anyio.to_thread.run_sync(file.digest) if file else b""
