"""Server-sent events that pass through proxies unbuffered, and drop a client that has stopped reading."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import anyio
from sse_starlette import EventSourceResponse
from sse_starlette.sse import SendTimeoutError
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from batchwright import bounds
from batchwright.api.call import Call
from batchwright.api.query_strings import Cursor
from batchwright.refusal import Busy
from batchwright.validation import convert
from batchwright_events.event import LedgerError
from batchwright_events.tasks import task_group
from batchwright_projections.lookup import Missing

MEDIA_TYPE = "text/event-stream"

_KEEP_ALIVE_S = 15
_SEND_TIMEOUT_S = 30


class Stream(EventSourceResponse):
    """A response of server-sent events. It counts towards the limit on streams, and ends with its token or session."""

    def __init__(self, call: Call, frames: AsyncGenerator[bytes]) -> None:
        self._call, self._feeds, self._frames = call, call.service.feeds, frames
        if self._feeds.streams >= bounds.OPEN_STREAMS:
            raise Busy(f"There are {bounds.OPEN_STREAMS:,} open streams. Close one, or poll.", "too_many_streams")
        super().__init__(frames, ping=_KEEP_ALIVE_S, send_timeout=_SEND_TIMEOUT_S, sep="\n")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._feeds.streams += 1
        try:
            # These errors just end the stream. The client reconnects, and gets a proper refusal then.
            with suppress(SendTimeoutError, LedgerError, Missing):
                async with aclosing(self._frames), task_group() as tasks:
                    tasks.start_soon(self._end_when_revoked, tasks.cancel_scope)
                    await super().__call__(scope, receive, send)
                    tasks.cancel_scope.cancel()
        finally:
            self._feeds.streams -= 1

    async def _end_when_revoked(self, stream: anyio.CancelScope) -> None:
        while True:
            revoked = self._feeds.revoked
            if not await self._call.access.is_still_admitted(self._call.caller):
                return stream.cancel()
            with anyio.move_on_after(_KEEP_ALIVE_S if self._call.caller.session else None):  # A session also expires.
                await revoked.wait()


def frame(position: int, data: bytes, event: bytes = b"") -> bytes:
    """Encode one server-sent event. `data` must have no line break, which is true of compact JSON."""
    return b"id: %d\n%bdata: %b\n\n" % (position, event and b"event: %b\n" % event, data)


def last_event_id(request: Request) -> int | None:
    text = request.headers.get("last-event-id")
    position: int | None = convert(text, Cursor, "Last-Event-ID", strict=False) if text else None
    return position
