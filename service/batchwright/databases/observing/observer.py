"""The interface through which a dialect shows the rows that a transaction has written."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from batchwright.databases.observing.schema import Schema, TrackedTable
from batchwright.databases.sql import Parsed
from batchwright.databases.types import Cells

T = TypeVar("T")
NULL_KEY = "a write to a row with NULL in its key"


class Images(NamedTuple):
    """Some written rows of a table, each as it was at first and as it is now. A row that is not there is None."""

    table: TrackedTable
    before: list[Cells | None]
    after: list[Cells | None]


class Unseen(NamedTuple):
    """Writes to a table that could only be counted, by action. Unless triggers made them, `cause` says what did."""

    table: str
    counts: Mapping[str, int]
    cause: str = ""


class Observed(NamedTuple):
    images: list[Images]
    unseen: list[Unseen]
    at_us: int = 0


class Observer(ABC):
    """The observer of one open transaction."""

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def is_counted(self, table: TrackedTable) -> bool:
        """Tell whether `observe` at least counts the writes to a table."""

    def obstacle_in(self, statement: Parsed, table: TrackedTable | None) -> str:
        """Say what keeps the rows of this statement from being followed, if anything does."""
        return ""

    def will_run(self, statement: Parsed, table: TrackedTable | None) -> str | None:
        """Prepare for a statement that may write.

        The observer may return SQL to run in its place, which has one more result column, for `note_marks`.
        """
        return None

    def note_marks(self, marks: Sequence[str]) -> None:  # noqa: B027
        """Take the last column of the rows that the SQL from `will_run` has returned."""

    def savepoint(self) -> int:
        """Return what `rolled_back_to` needs to forget everything from now on."""
        return 0

    def rolled_back_to(self, savepoint: int) -> None:  # noqa: B027
        pass

    @abstractmethod
    def observe(self, *, is_at_end: bool) -> Observed:
        """Return what the transaction has done, or raise TooManyChanges."""

    @abstractmethod
    def count(self) -> list[Unseen]:
        """Only count what the transaction has done, after `observe` has found it too much."""

    @abstractmethod
    def start_afresh(self) -> None:
        """Forget what has been observed, because the next statement may change the tables themselves."""

    def finish(self) -> None:  # noqa: B027
        """Prepare for the commit."""

    def check_deferred_keys(self) -> None:  # noqa: B027
        """Raise what only a real commit would raise. This is the transaction's last use, and may undo its writes."""


class TouchedRows(Generic[T]):
    """The rows of one table that a transaction has written, each under its present key, with what it was at first."""

    def __init__(self) -> None:
        self.firsts: dict[Cells, T | None] = {}
        self.displaced: list[T] = []  # These rows were deleted, and another row has since taken their key.

    def touch(self, keys: Sequence[Cells], firsts: Sequence[T | None]) -> None:
        if not self.firsts:
            self.firsts = dict(zip(keys, firsts, strict=True))
            if len(self.firsts) == len(keys):
                return
            self.firsts = {}
        for key, first in zip(keys, firsts, strict=True):
            self.firsts.setdefault(key, first)

    def has_null_key(self) -> bool:
        return None in chain.from_iterable(self.firsts)

    def move(self, moves: Iterable[tuple[Cells, Cells]]) -> None:
        """Give rows that have been touched their new keys, all at once, since they may swap them."""
        moving: list[tuple[Cells, Any]] = []
        for old, new in moves:
            if old != new:
                moving.append((new, self.firsts[old]))
                self.firsts[old] = None
        for new, first in moving:
            if (displaced := self.firsts.get(new)) is not None:
                self.displaced.append(displaced)
            self.firsts[new] = first
