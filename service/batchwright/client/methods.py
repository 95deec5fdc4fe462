"""The decorators that make one definition of a route into a method of each client, with the types of each."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from batchwright.client.async_transport import AsyncTransport
from batchwright.client.calls import Events, Pages, Plan
from batchwright.client.transport import Transport

P = ParamSpec("P")
T = TypeVar("T")


class Blocking:
    """The base of a client whose methods block."""

    _transport: Transport


class Awaiting:
    """The base of a client whose methods are awaited."""

    _transport: AsyncTransport


class returns(Generic[P, T]):
    """Marks a route that has one result."""

    def __init__(self, route: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        @wraps(route)
        def blocking(client: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return client._transport.result(route(client, *args, **kwargs))

        @wraps(route)
        async def awaiting(client: Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await client._transport.result(route(client, *args, **kwargs))

        self._blocking, self._awaiting = blocking, awaiting

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, client: object, owner: type) -> Any:
        method: Any = self._awaiting if issubclass(owner, Awaiting) else self._blocking
        return method.__get__(client, owner)


class yields(Generic[P, T]):
    """Marks a route whose items are fetched while the caller iterates."""

    def __init__(self, route: Callable[Concatenate[Any, P], Pages[T] | Events[T]]) -> None:
        @wraps(route)
        def method(client: Blocking | Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> object:
            return client._transport.items(route(client, *args, **kwargs))

        self._method: Any = method

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, AsyncGenerator[T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._method.__get__(client, owner)
