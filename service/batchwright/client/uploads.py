"""Files as the body of a request. Several go as one tar archive, so that the service takes all of them or none."""

import tarfile
from collections.abc import Generator
from pathlib import Path

from batchwright.protocol.files import Paths, find_files, paths_of
from batchwright.protocol.formats import TAR
from batchwright.refusal import Invalid

_BLOCK_BYTES = 256 * 1024


class FileBody:
    """A body that is read from disk while it is sent, and can be sent again."""

    def __init__(self, given: Paths) -> None:
        self._files = find_files(paths_of(given))

    def headers(self) -> dict[str, str]:
        if len(self._files) > 1:
            return {"Content-Type": TAR}
        [file] = self._files
        return {"Content-Type": file.format, "Content-Length": str(file.path.stat().st_size)}

    def blocks(self) -> Generator[bytes]:
        if len(self._files) == 1:
            path = self._files[0].path
            yield from _blocks_of(path, path.stat().st_size)
            return
        for file in self._files:
            member = tarfile.TarInfo(file.name.lstrip(".~"))  # The service would pass over a name that looks hidden.
            member.size = file.path.stat().st_size
            yield member.tobuf()
            yield from _blocks_of(file.path, member.size)
            if padding := -member.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
        yield bytes(2 * tarfile.BLOCKSIZE)


def _blocks_of(path: Path, size: int) -> Generator[bytes]:
    with path.open("rb") as file:
        while (block := file.read(_BLOCK_BYTES)) and len(block) <= size:
            size -= len(block)
            yield block
    if block or size:
        raise Invalid(f"{path} changed while it was being sent. Send it again once it is complete.")
