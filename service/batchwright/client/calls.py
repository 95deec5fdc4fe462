"""What a route asks of a service, as data. The routes do no I/O, so that both clients can share them."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any, Generic, TypeVar

import msgspec

from batchwright.protocol.http import EventView
from batchwright_projections.views.types import Listing

T = TypeVar("T")
AsOf = int | datetime | str | None  # A point in the past is a ledger position or a time.

_STREAM_TIMEOUT_S = 60  # The service sends four keep-alives in this time.


@dataclass
class Call:
    """One HTTP request."""

    method: str
    path: str
    body: Any = None  # Anything but a FileBody is sent as JSON.
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout_s: float | None = 0  # This is added to the usual time-out, and None means no limit.
    target: IO[bytes] | None = None  # The response's body is written here as it arrives.


# A plan yields each call that it needs, is sent the body of the response, and returns its result.
Plan = Generator[Call, bytes, T]


def call(kind: type[T], method: str, path: str, body: Any = None, **options: Any) -> Plan[T]:
    """Plan one call, whose JSON response is decoded as `kind`."""
    return msgspec.json.decode((yield Call(method, path, body, **options)), type=kind)


class Pages(Generic[T]):
    """A listing that is fetched one page after another."""

    def __init__(self, kind: type[T], path: str, /, **params: Any) -> None:
        self._kind, self._path, self._params = kind, path, params
        self.has_more = True

    def next_page(self) -> Plan[list[T]]:
        page = yield from call(Listing[self._kind], "GET", self._path, params=self._params)  # type: ignore[name-defined]
        self.has_more, self._params = page.next is not None, self._params | {"after": page.next}
        return page.items

    def whole(self) -> Plan[list[T]]:
        items: list[T] = []
        while self.has_more:
            items += yield from self.next_page()
        return items


class Events(Generic[T]):
    """A stream of server-sent events, which goes on after the last event when it is opened again."""

    def __init__(self, kind: type[T], path: str, until: Callable[[T], bool] | None = None, **params: Any) -> None:
        self._kind, self._until = kind, until
        self.call = Call("GET", path, params=params, timeout_s=_STREAM_TIMEOUT_S)
        self.has_more = True

    def take(self, id: str, data: str) -> T:
        """Decode an event, and note how far the stream has come."""
        item = msgspec.json.decode(data, type=self._kind)
        self.call.headers = {"Last-Event-ID": id}
        if isinstance(item, EventView):  # With the hash, the service can tell whether it has been restored meanwhile.
            hash = item.hash if str(item.position) == id else None
            self.call.params = {**self.call.params, "after": int(id), "hash": hash}
        self.has_more = not (self._until and self._until(item))
        return item
