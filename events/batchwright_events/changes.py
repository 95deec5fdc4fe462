"""The stored form of what a transaction did to rows, and of the records that an undo makes from it.

Values are exact. SQLite's are as it stores them, and PostgreSQL's are integers or its own text.
"""

import zlib
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from batchwright_events.types import StoredStruct

Action = Literal["inserted", "updated", "deleted"]

# An undo's requests that fail with these causes are run again, once the other requests have had their turn.
BLOCKED_BY_CHILDREN, BLOCKED_BY_CONSTRAINT, COMES_LAST = "undo-children", "undo-constraint", "undo-last"


class RowShape(StoredStruct, kw_only=True):
    """What some changed rows of one table have in common."""

    table: str  # This is the name that users see.
    reference: str  # This name finds the table whatever the search_path is.
    action: Action
    key_size: int
    columns: list[str]  # The key's columns come first. An update lists only those others that it changed in some row.
    kinds: list[str]  # Each says how a column's values are shown.
    automatic: list[str] = []  # The table's own triggers set these columns.
    derived: list[str] = []  # Other tables' triggers keep these columns up to date.
    generated: list[str] = []


class ChangedRows(RowShape, kw_only=True):
    """Rows with one shape. `before` and `after` have a list for each column, or none if the rows were not there.

    Where an update left a column alone in one row, both have None.
    """

    before: list[list[Any]] = []
    after: list[list[Any]] = []
    is_by_trigger: bool = False  # A trigger inserted these rows, as into an audit log, and an undo leaves them.

    @property
    def count(self) -> int:
        return len((self.before or self.after)[0])

    def row(self, index: int) -> tuple[list[Any], list[Any]]:
        """Return one row's values before and after."""
        return [column[index] for column in self.before], [column[index] for column in self.after]


class ChangeSet(StoredStruct):
    """The difference that one transaction made to one database."""

    database: str
    # The time is read while the rows are locked, so it gives the order in which transactions changed a row.
    at_us: int
    groups: list[ChangedRows]

    def encode(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self), 1)


def decode_change_set(data: bytes) -> ChangeSet:
    return msgspec.msgpack.decode(zlib.decompress(data), type=ChangeSet)


def split_payload(payload: bytes) -> list[bytes]:
    """Return the encoded change sets in the payload of `job.changes_recorded`."""
    return msgspec.msgpack.decode(payload, type=list[bytes])


class UndoShape(RowShape, kw_only=True):
    """The shape of some of an undo's records.

    A record is a list: the index of its shape, its values before, its values after, and the columns that somebody else
    edited between two of the job's own changes. If the undo brings back a row's parents too, that last item is a dict,
    with those columns in `interrupted`, and in `parents` what the parents are known by.
    """

    database: str
    is_recount: bool = False  # The record only sets the derived columns of a deleted row that is back.


def decode_undo_shapes(params: bytes) -> list[UndoShape]:
    return msgspec.msgpack.decode(params, type=list[UndoShape])


def differs(first: Any, second: Any) -> bool:
    """Tell whether two stored values differ. SQLite keeps 1 and 1.0 apart, though Python takes them for equal."""
    return bool(first != second) or type(first) is not type(second)


def columns_differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return first != second or list(map(type, first)) != list(map(type, second))
