"""Guarding a driver's own connection, so that job code can run statements on it but cannot end its transaction."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, Protocol

from batchwright.authoring.errors import UsageError

ENDED = "This database connection belongs to work that has ended. Use the ctx that the method is given."


class Watcher(Protocol):
    """The receiver of the statements, commits and rollbacks that job code sends to a driver's connection."""

    writes: int

    def statement(self, sql: str, cursor: Any) -> AbstractContextManager[str | None]:
        """Wrap one statement on one of the driver's cursors.

        If the context gives SQL, the cursor runs that instead, and keeps the last result column as its `marks`.
        """

    def commit(self) -> None: ...

    def rollback(self) -> None: ...


class Refusing:
    """The watcher of a connection that job code may not use at present. It refuses every statement."""

    writes = 0

    def statement(self, sql: str, cursor: Any) -> NoReturn:
        raise UsageError(ENDED)

    def commit(self) -> NoReturn:
        raise UsageError(ENDED)

    def rollback(self) -> None:
        """Do nothing, since libraries roll back whenever they let go of a connection."""


class Unwatched(Refusing):
    """A watcher that lets statements through uncounted, for those that a library runs for its own purposes."""

    def statement(self, sql: str, cursor: Any) -> Any:
        return nullcontext()


class Guarded:
    """A mixin for a driver's connection class.

    The class's cursors must run every statement within `watcher.statement`.
    """

    watcher: Watcher = Refusing()

    def commit(self) -> None:
        self.watcher.commit()

    def rollback(self) -> None:
        self.watcher.rollback()

    def close(self) -> None:
        """Do nothing, since the connection belongs to the pool, which closes it through the driver's own class."""

    def __exit__(self, error_type: Any, *_: Any) -> Any:
        self.rollback() if error_type else self.commit()
