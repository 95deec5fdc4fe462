"""A driver's own connection in the hands of job code, which can run statements on it and cannot end its transaction."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, Protocol

from batchwright.authoring.errors import UsageError

ENDED = "This database connection belongs to work that has ended. Use the ctx that the method is given."


class Watcher(Protocol):
    writes: int

    def statement(self, sql: str, cursor: Any) -> AbstractContextManager[None]:
        """Wrap one statement on one of the driver's cursors."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...


class NotLent:
    writes = 0

    def statement(self, sql: str, cursor: Any) -> NoReturn:
        raise UsageError(ENDED)

    def commit(self) -> NoReturn:
        raise UsageError(ENDED)

    def rollback(self) -> None:
        """Libraries roll back when they let go of a connection, and there is nothing of theirs left to undo."""


class Unwatched(NotLent):
    """For the questions that a library asks a new connection, which are not the job's doing."""

    def statement(self, sql: str, cursor: Any) -> Any:
        return nullcontext()


class Guarded:
    """Mixed into the driver's connection class. Its cursors must run every statement within `watcher.statement`."""

    watcher: Watcher = NotLent()

    def commit(self) -> None:
        self.watcher.commit()

    def rollback(self) -> None:
        self.watcher.rollback()

    def close(self) -> None:
        """The connection belongs to the pool, which closes it through the driver's own class."""

    def __exit__(self, error_type: Any, *_: Any) -> Any:
        self.rollback() if error_type else self.commit()
