"""What a transaction needs from an ORM that keeps state of its own while it works within that transaction."""

from collections.abc import Callable
from typing import Any, Protocol


class Participant(Protocol):
    @property
    def is_aborted(self) -> bool:
        """Whether the ORM has given the transaction up, after an error that job code caught."""

    def flush(self) -> None:
        """Write what the ORM holds in memory, or raise if its work cannot be kept. This follows each job method."""

    def end_request(self, *, keep: bool) -> None:
        """Keep or drop what the ORM holds of a request that shares the transaction with others."""

    def after_commit(self) -> list[Callable[[], object]]:
        """Return what must be called once the transaction has really committed."""

    def close(self) -> None: ...


class DriverLoan(Protocol):
    """A library's hold on one session's connection, which job code gets as `ctx.db.connection`."""

    connection: Any

    def flush(self) -> None: ...

    def forget_changes(self) -> None:
        """Drop what the library holds of a request that has failed."""

    def close(self) -> None: ...
