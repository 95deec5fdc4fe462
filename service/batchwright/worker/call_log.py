"""Which requests of a transaction have made calls that another run would repeat."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from batchwright.callouts.try_later import was_turned_away
from batchwright.databases.errors import Interruption
from batchwright.worker.scope import JobScope


class _Remembering(NamedTuple):
    """The request whose `ctx.once` function is running, and the calls that it has made."""

    number: int
    calls: list[object]


_remembering: ContextVar[_Remembering | None] = ContextVar("remembering", default=None)


class CallLog:
    """The calls of one transaction that may have had an effect. `current` gives the requests that job code has now."""

    def __init__(self, scope: JobScope, current: Callable[[], Iterable[int]]) -> None:
        self._scope, self._current = scope, current
        self._requests_by_call: dict[object, Iterable[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._requests_by_call)

    @property
    def is_remembering(self) -> bool:
        """Whether the caller is within the function of a `ctx.once`."""
        return _remembering.get() is not None

    def requests(self) -> set[int]:
        return set().union(*list(self._requests_by_call.values()))

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Wrap one call, which counts unless the other side turns it away."""
        self._note(call := object())
        try:
            yield
        except BaseException as error:
            if was_turned_away(error):
                self._requests_by_call.pop(call, None)
            raise

    def note_own_call(self) -> None:
        """Note a call that job code makes without `ctx`. Outside `ctx.once`, one entry stands for all of them."""
        self._note(object() if _remembering.get() else id(self._current()))

    @contextmanager
    def remembering(self, number: int) -> Iterator[None]:
        """Wrap a function whose value is remembered. Once it has returned, none of its calls can be repeated."""
        token = _remembering.set(block := _Remembering(number, []))
        self._note(function := object())  # It may call out in a way that we cannot see.
        try:
            yield
        except BaseException as error:
            if was_turned_away(error) or isinstance(error, Interruption):
                del self._requests_by_call[function]
            raise
        finally:
            _remembering.reset(token)
        for call in block.calls:
            self._requests_by_call.pop(call, None)

    def _note(self, call: object) -> None:
        if block := _remembering.get():
            block.calls.append(call)
        self._requests_by_call[call] = numbers = [block.number] if block else self._current()
        self._scope.repeats.note_call(numbers)
