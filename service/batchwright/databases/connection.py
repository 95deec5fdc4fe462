"""What SQLite and PostgreSQL each provide, with their drivers in autocommit so that only we end a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

from batchwright.authoring.errors import UsageError
from batchwright.databases.address import Address
from batchwright.databases.sql import Statement
from batchwright.databases.troubles import Trouble

if TYPE_CHECKING:
    import sqlalchemy

PAGE_ROWS = 5_000
RECEIPTS = "batchwright_receipts"


class Patience(Protocol):
    """How a connection tells the service that it is waiting, and learns that it should give up."""

    def waiting(self) -> AbstractContextManager[None]: ...

    def progress(self) -> None: ...

    def stop_requested(self) -> bool: ...


class Result(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]
    changed: int = 0


class Table(NamedTuple):
    name: str  # quoted
    columns: dict[str, str]  # each column's type; in upper case on SQLite, where it casts nothing
    generated: frozenset[str]
    loose: frozenset[str] = frozenset()  # columns whose collation takes different texts for equal


class Guarded:
    """Mixed into a driver's connection, so that job code that gets hold of it cannot end the transaction."""

    on_misuse: Callable[[str], None] | None = None

    def commit(self) -> None:
        if self.on_misuse:
            self.on_misuse("commit")

    def rollback(self) -> None:
        if self.on_misuse:
            self.on_misuse("roll back")


class Connection(ABC):
    raw: Any
    DRIVER_ERROR: type[Exception]
    ALCHEMY_URL: str
    ALCHEMY_OPTIONS: dict[str, Any] = {}

    def __init__(self, address: Address, patience: Patience) -> None:
        self.address, self.patience = address, patience
        self.trouble: BaseException | None = None  # kept, so that catching it in job code does not hide it
        self.tables: dict[str, Table] = {}
        self._alchemy: sqlalchemy.Connection | None = None
        self._engine: sqlalchemy.Engine | None = None
        self._on_statement: Callable[[str, int], None] | None = None

    @abstractmethod
    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result: ...

    @abstractmethod
    def pages(self, statement: Statement) -> Iterator[Result]:
        """At least one page, within a transaction."""

    @abstractmethod
    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int: ...

    @abstractmethod
    def begin(self, *, write: bool, wait: bool = True) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def check_usable(self) -> None:
        """Raise if an error that job code caught has ended or spoilt the transaction."""

    @abstractmethod
    def has_written(self) -> bool:
        """Whether the transaction wrote, even where no statement looked like a write."""

    @abstractmethod
    def describe(self, table: str) -> Table | list[str]:
        """The table or, if there is none by that name, the names that there are."""

    @abstractmethod
    def key_types(self, statement: Statement) -> list[str]: ...

    @abstractmethod
    def among(self, columns: list[str], types: list[str], keys: list[Any], first: int) -> tuple[str, list[Any]]:
        """A condition that the quoted columns hold one of the keys, with placeholders numbered from `first`."""

    @abstractmethod
    def scans(self, statement: Statement) -> bool:
        """Whether the statement would find its rows without an index."""

    @abstractmethod
    def translate(self, error: Exception) -> Trouble | None: ...

    @contextmanager
    def reading_only(self) -> Iterator[None]:
        """Within a transaction that may write, have the database refuse writes."""
        yield

    def ping(self) -> None:
        """Raise Outage unless this is a database, where connecting has not shown it."""
        return

    @property
    def broken(self) -> bool:
        return False

    def close(self) -> None:
        self.raw.close()

    @contextmanager
    def troubles(self) -> Iterator[None]:
        try:
            yield
        except self.DRIVER_ERROR as error:
            self._raise_trouble(error)
            raise

    def alchemy(self, on_statement: Callable[[str, int], None]) -> "sqlalchemy.Connection":
        self._on_statement = on_statement
        if self._alchemy is None:
            self._engine = self._engine or self._create_engine()
            self._alchemy = self._engine.connect()
            self._alchemy.begin()
            self.raw.on_misuse = self._misused
        return self._alchemy

    def reset(self) -> None:
        """Make the connection ready for the next transaction."""
        self.raw.on_misuse = None
        if self._alchemy is not None:
            self._alchemy.close()
        self.trouble = self._alchemy = self._on_statement = None
        self.rollback()

    def _create_engine(self) -> "sqlalchemy.Engine":
        from sqlalchemy import StaticPool, create_engine, event

        engine = create_engine(self.ALCHEMY_URL, creator=lambda: self.raw, poolclass=StaticPool, **self.ALCHEMY_OPTIONS)
        engine.connect().close()  # what the dialect asks on its first connection is not the job's doing

        @event.listens_for(engine, "before_cursor_execute")
        def count(_connection: Any, _cursor: Any, sql: str, params: Any, _context: Any, many: bool) -> None:
            if self._on_statement:
                self._on_statement(sql, len(params) if many and isinstance(params, list) else 1)

        @event.listens_for(engine, "handle_error")
        def notice(context: Any) -> None:
            if isinstance(context.original_exception, self.DRIVER_ERROR):
                self._raise_trouble(context.original_exception)

        return engine

    def _raise_trouble(self, error: Exception) -> None:
        if trouble := self.translate(error):
            self.trouble = trouble
            raise trouble from error

    def _misused(self, verb: str) -> NoReturn:
        self.trouble = self.trouble or UsageError(
            f"Job code cannot {verb} the connection: Batchwright commits each chunk, with its receipt. "
            "Raise to roll back, or use a savepoint (begin_nested)."
        )
        raise self.trouble
