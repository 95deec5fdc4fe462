"""What a dialect can find out about a transaction's changes, without leaving anything in the user's schema."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from typing import Any, NamedTuple

from batchwright.databases.sql import Parsed
from batchwright.databases.types import Cells, Table

# A probe runs a query with the arguments of a job's statement, and returns its rows.
Probe = Callable[[str], Sequence[Cells]]


class RowChange(NamedTuple):
    """One write to one row, with the row's exact values. A row that is not there is None."""

    table: str
    key: dict[str, Any]
    before: dict[str, Any] | None
    after: dict[str, Any] | None

    @property
    def action(self) -> str:
        if self.before is None:
            return "missing" if self.after is None else "inserted"
        if self.after is None:
            return "deleted"
        return "unchanged" if repr(self.before) == repr(self.after) else "updated"


class Coverage(Enum):
    """How much an observer learns by itself of the writes to a table."""

    NOTHING = auto()
    COUNTS = auto()
    ROWS = auto()


class Tally(NamedTuple):
    table: str
    rows: int


class Observer:
    """The observer of one open transaction. This one sees nothing, which leaves the statements' own row counts."""

    def coverage(self, table: Table) -> tuple[str, Coverage]:
        """Return the name under which the table's changes are reported, and how much is seen of them."""
        return table.name, Coverage.NOTHING

    def tallies(self) -> Mapping[tuple[str, str], Tally]:
        """Return running totals by table id and action. They include writes that a savepoint has since undone."""
        return {}

    def logged_rows(self) -> Iterator[RowChange]:
        """Yield the changes to tables whose coverage is ROWS, in order, without those that were undone."""
        return iter(())

    def follow(self, table: Table, statement: Parsed, probes: Iterable[Probe]) -> Callable[[], list[RowChange]]:
        """Read the rows that a statement is about to write. Return a function that then tells what became of them."""
        return list

    def written_rows(self, table: str) -> list[RowChange]:
        """Return the rows that the transaction has inserted or updated, as if all were new, where that is cheap."""
        return []

    def changing_schema(self) -> AbstractContextManager[None]:
        """Wrap a statement that may create, alter or drop a table."""
        return nullcontext()

    def check_deferred_keys(self) -> None:
        """Raise what only a real commit would raise. This is the transaction's last use, and may undo its writes."""
