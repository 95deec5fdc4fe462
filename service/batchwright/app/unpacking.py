"""Unpacking gzip files and tar archives into a scratch folder, within the limits on a file's size."""

import gzip
import shutil
import tarfile
from pathlib import Path

from batchwright import bounds
from batchwright.protocol.files import RecordFile, is_hidden
from batchwright.protocol.formats import Format, format_of_file
from batchwright.protocol.sniffing import GZIP_ERRORS, is_gzip
from batchwright.refusal import Invalid, TooLarge

_READ_WHOLE = (Format.JSON, Format.XLSX)


def unpack_files(files: list[RecordFile], scratch: Path) -> list[RecordFile]:
    """Return the files, each gzip file replaced by its content. Together those may be as large as one upload."""
    unpacked, room = [], bounds.UPLOAD_BYTES
    for number, file in enumerate(files):
        if is_gzip(file.path):
            limit = min(room, bounds.WHOLE_FILE_BYTES) if file.format in _READ_WHOLE else room
            file = file._replace(path=_gunzip(file.path, file.name, scratch / f"unpacked-{number}", limit))
            room -= file.path.stat().st_size
        unpacked.append(file)
    return unpacked


def extract_files(path: Path, scratch: Path) -> list[RecordFile]:
    """Return the files of a tar archive, in its order. Their names give their formats, and never their paths."""
    if is_gzip(path):
        path = _gunzip(path, "The archive", scratch / "archive", bounds.UPLOAD_BYTES)
    files: list[RecordFile] = []
    try:
        with path.open("rb") as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                if not (member.isdir() or is_hidden(Path(member.name).name)):
                    files.append(_extract(archive, member, scratch / f"member-{len(files)}"))
            # tarfile takes a damaged or missing header for the end, which would lose the later files unseen.
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end mark")
    except tarfile.TarError as error:
        raise Invalid(f"The tar archive is damaged or cut short: {error}. Pack it again.") from None
    if not files:
        raise Invalid("The tar archive has no files.")
    return files


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> RecordFile:
    if not member.isfile() or member.issparse() or not (content := archive.extractfile(member)):
        raise Invalid(f"{member.name!r} in the tar archive is not an ordinary file. Pack the file itself.")
    name = Path(member.name)
    file = RecordFile(target, format_of_file(name), name.name)
    with target.open("wb") as copy:
        shutil.copyfileobj(content, copy)
    return file


def _gunzip(path: Path, name: str, target: Path, limit: int) -> Path:
    try:
        with gzip.open(path) as content:
            # Measuring first is quick, and keeps a small file that unpacks to a huge one off the disk.
            size = 0
            while block := content.read(bounds.MB):
                if (size := size + len(block)) > limit:
                    raise TooLarge(f"{name} unpacks to more than the limit of {bounds.megabytes(limit)}. Split it.")
            content.seek(0)
            with target.open("wb") as copy:
                shutil.copyfileobj(content, copy)
    except GZIP_ERRORS as error:
        raise Invalid(f"{name} is a gzip file that is damaged or cut short: {error}. Fetch or pack it again.") from None
    return target
