"""What a handler is given: the service, the caller, and the means to read the request."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import anyio
from starlette.requests import Request

from batchwright import bounds
from batchwright.api.access import Access, Caller, check_role
from batchwright.api.query_strings import FileOptions
from batchwright.app.service import Service
from batchwright.app.unpacking import extract_files, unpack_files
from batchwright.app.upload import Upload
from batchwright.engine.state import Command
from batchwright.protocol.files import RecordFile
from batchwright.protocol.formats import GZIP, TAR, Format, ReadOptions, format_of_media_type
from batchwright.protocol.sniffing import format_of_content
from batchwright.refusal import Invalid, TooLarge, UnsupportedType
from batchwright.validation import in_utc
from batchwright_events.statuses import Role
from batchwright_projections.replay import job_as_of
from batchwright_projections.views.reader import Reader


@dataclass(frozen=True)
class Call:
    """One HTTP request whose caller has been admitted, and what its handler needs to answer it."""

    service: Service
    request: Request
    access: Access
    caller: Caller
    resources: AsyncExitStack  # Whatever is entered here is closed once the response has been sent.

    async def reader(self, job: str, as_of: str | None, *, with_requests: bool = False) -> Reader:
        """Return a reader of the current views or, with `as_of`, of the job replayed up to that point."""
        if as_of is None:
            return self.service.reader()
        replayed = job_as_of(self.service.store, job, await self.moment(as_of), with_requests=with_requests)
        return await self.resources.enter_async_context(replayed)

    async def moment(self, as_of: str) -> int | datetime:
        """Parse `as_of` into a ledger position or a time in UTC."""
        if re.fullmatch(r"[0-9]{1,18}", as_of):
            if int(as_of) > (head := await self.service.store.head()).position:
                raise Invalid(
                    f"The ledger ends at position {head.position}. Give an earlier as_of.", "unknown_position"
                )
            return int(as_of)
        # In a query string, the + of a UTC offset arrives as a space.
        text = re.sub(r"(?<=:\d\d)([.\d]*) (?=\d\d:?\d\d$)", r"\1+", as_of)
        try:
            return in_utc(datetime.fromisoformat(text), self.service.settings.timezone)
        except ValueError:
            raise Invalid(f"as_of is a position, or a time such as 2027-01-31T14:05, not {as_of[:50]!r}.") from None

    def require(self, role: Role) -> None:
        """Refuse a caller who lacks this role. A handler calls it where a job's data needs more than its route."""
        check_role(self.caller, role)

    async def execute(self, command: Command) -> None:
        await self.service.execute(command, self.caller.name)

    async def body(self) -> bytes:
        remedy = 'To send many records, submit with "start": false and upload them as a file.'
        return b"".join([part async for part in self._read_body(bounds.BODY_BYTES, "A body", remedy)])

    @asynccontextmanager
    async def upload(self, query: FileOptions) -> AsyncIterator[Upload]:
        """Save the request's body as temporary files, unpacked, which last until the block ends."""
        media_type, *parameters = self.request.headers.get("content-type", "").lower().replace(" ", "").split(";")
        names_no_format = media_type in ("application/octet-stream", GZIP, "application/x-gzip", TAR)
        format = None if names_no_format else format_of_media_type(media_type)
        if self.request.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip", "x-gzip"):
            raise UnsupportedType("The only Content-Encoding that a file can have is gzip.")
        charset = next(
            (each.removeprefix("charset=").strip('"') for each in parameters if each.startswith("charset=")), None
        )
        options = ReadOptions.of(
            query.sheet, query.encoding or charset, query.header_row, query.columns, query.delimiter
        )
        with self.service.folder.scratch() as scratch:
            async with await anyio.open_file(scratch / "upload", "wb") as file:
                async for part in self._read_body(bounds.UPLOAD_BYTES, "A file", "Send it in parts."):
                    await file.write(part)
            files = await anyio.to_thread.run_sync(_files_in, scratch / "upload", media_type, format)
            yield Upload(files, options)

    async def _read_body(self, limit: int, what: str, remedy: str) -> AsyncIterator[bytes]:
        """Yield the body in pieces, and raise TooLarge if it has more than `limit` bytes."""
        too_large = TooLarge(f"{what} can be at most {bounds.megabytes(limit)}. {remedy}")
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise too_large
        async for part in self.request.stream():
            if (limit := limit - len(part)) < 0:
                raise too_large
            yield part


def _files_in(body: Path, media_type: str, format: Format | None) -> list[RecordFile]:
    """Unpack a saved body into the folder that it is in."""
    if media_type == TAR:
        return unpack_files(extract_files(body, body.parent), body.parent)
    return unpack_files([RecordFile(body, format or format_of_content(body), "The file")], body.parent)
