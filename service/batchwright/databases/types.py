"""The plain data that passes between a dialect and the rest of Batchwright."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Verb = Literal["insert", "update", "upsert", "delete"]
Cells = tuple[Any, ...]


class Address(Struct, frozen=True):
    """Where a database is."""

    dialect: str
    target: str  # The target is given to the driver, so it may hold a password.
    url: str  # The URL is safe to show and to record.
    identity: str  # URLs that differ only in how they connect, such as by a time-out, have the same identity.
    secrets: tuple[str, ...] = ()


class Original(Struct, frozen=True, gc=False):
    """The database's own text of a value, for types that Python's values cannot hold exactly."""

    dialect: str
    type: int
    text: str

    def __sizeof__(self) -> int:
        """Count the text, so that an estimate of a page's size includes it."""
        return len(self.text)


class Carried(Struct, gc=False):
    """A value on its way back to a database, together with the exact text that it was read from."""

    value: Any
    original: Original | None  # If this and `value` are both None, the value may be SQL NULL or a JSON null.
    is_edited: bool = False


class Result(NamedTuple):
    """What a statement returned: its column names and rows, and how many rows it changed."""

    columns: list[str]
    rows: list[Cells]
    changed: int = 0
    originals: Sequence[int] = ()  # The cells at these positions are an Original or None.
    sources: tuple[tuple[int, int], ...] = ()  # Some drivers report each column's table and column number.
    is_marked: bool = False  # The driver's result had one more column, which the recorder has taken off.


class Origin(NamedTuple):
    """The table column that a column of a query's result shows unchanged."""

    table: str
    column: str
    mention: str  # A query can name a table twice, and then reads two different rows of it.
    is_certain: bool = True  # If this is false, some rows of the result may have their value from elsewhere.
    others: tuple["Origin", ...] = ()  # The result column shows these too, such as the table's column behind a view's.


def every_origin(origin: Origin | None) -> list[Origin]:
    """Return a result column's origins as a flat list."""
    return [] if origin is None else [origin._replace(others=()), *origin.others] if origin.others else [origin]


def as_one(origins: list[Origin]) -> Origin | None:
    """Return the first of a result column's origins, with the rest as its `others`."""
    return origins[0]._replace(others=tuple(origins[1:])) if origins else None


class Column(NamedTuple):
    name: str
    id: str
    type: str
    type_id: int = 0
    has_originals: bool = False
    is_required: bool = False
    is_generated: bool = False
    is_identity: bool = False  # An identity column can be given on insert, but never updated.
    has_loose_collation: bool = False  # A loose collation takes some different texts for equal.


class UniqueIndex(NamedTuple):
    columns: frozenset[str]
    condition: str = ""


class Table(NamedTuple):
    name: str
    quoted: str
    id: str
    columns: dict[str, Column]
    unique: list[UniqueIndex]
    has_children: bool = False  # A table's indexes do not cover the tables that inherit from it.
    is_view: bool = False
    # A partitioned table shares rows with its partitions. Their ids and column ids map to the columns of this table.
    shared: Mapping[tuple[str, str], Origin] = {}

    def is_unique(self, key: list[Column]) -> bool:
        """Tell whether the database guarantees that at most one row has any value of the key."""
        names = {column.name for column in key}
        return not self.has_children and any(index.columns <= names and not index.condition for index in self.unique)


class Write(NamedTuple):
    """The rows of one statement. Each holds the values of `columns`, then those of `key`."""

    verb: Verb
    table: Table
    columns: list[Column]
    key: list[Column]
    rows: list[Cells]
    assigned: list[Column]  # These columns are set if the row already exists.
    touched: Sequence[Column] = ()  # If no column is assigned, the first of these is set to itself to fire triggers.
    has_distinct_keys: bool = False  # The keys were read from the table, so no two stand for the same row.


class ReceiptRow(NamedTuple):
    """A row of the receipt table, which proves that one transaction of an attempt has committed."""

    attempt: str
    part: int
    job: str
    position: int
    report: bytes | None  # A receipt with no report is void: it keeps the transaction from ever committing.
