"""The route table. A handler's annotations drive both the parsing of its requests and its OpenAPI description."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from batchwright_events.statuses import Role

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    role: Role | None  # The lowest role that may call the route, or None if anyone may.
    handler: Callable[..., Awaitable[Any]]
    parameters: dict[str, Any]  # The types of the handler's `query`, `body` and path parameters.
    returns: Any
    status: int = 200
    takes: Any = None  # The body's type if the handler reads the body itself, or Upload for a file.
    streams: tuple[str, ...] = ()  # The media types that the route can stream.
    header: str | None = None  # The name of a request header that the handler reads.


class Routes(list[Route]):
    def add(self, method: str, path: str, role: Role | None, **details: Any) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a handler. `details` are further fields of `Route`."""

        def register(handler: Handler) -> Handler:
            hints = get_type_hints(handler, include_extras=True)
            parameters = {name: kind for name, kind in hints.items() if name not in ("call", "return")}
            self.append(Route(method, path, role, handler, parameters, hints["return"], **details))
            return handler

        return register
