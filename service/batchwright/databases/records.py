"""A query's rows as job code gets them: dicts that remember the values that they were read with."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import repeat
from operator import attrgetter
from typing import Any, Self

from batchwright.authoring.errors import UsageError
from batchwright.databases.originals import load
from batchwright.databases.sql import Parsed
from batchwright.databases.types import Cells, Origin, Result
from batchwright_events.values import MAX_NESTING

UNKNOWN = object()  # This stands in for a cell whose value at the time of reading is not known.
_set_item = dict.__setitem__


class Layout:
    """What the rows of one query share: their field names, when they were read, and which table columns they show."""

    def __init__(self, database: str, fields: list[str], *, reader: object = None, has_originals: bool = True) -> None:
        self.database, self.fields, self.has_originals = database, fields, has_originals
        self.positions = {str(field).lower(): position for position, field in enumerate(fields)}
        self.reader = reader  # The reader is a token that identifies the transaction that read the rows.
        self.request = 0
        # Job code has accessed these fields. They are tracked only if the rows hold an `Original`.
        self.fields_seen: set[str] = set()
        self.is_stored = False  # Stored rows were read when the job started, and may have been edited since.
        self.origins: list[Origin | None] | None = None
        self.query: tuple[Parsed, list[str], tuple[tuple[int, int], ...]] | None = None

    @classmethod
    def of(cls, database: str, query: Parsed, result: Result, reader: object = None) -> "Layout":
        """Return the layout of a query's result. Its table columns are worked out later, if a write needs them."""
        fields = [query.column_names.get(column.lower(), column) for column in result.columns]
        check_distinct(fields)
        layout = cls(database, fields, reader=reader, has_originals=bool(result.originals))
        layout.query = query, result.columns, result.sources
        return layout


ReadRow = tuple[Layout, Cells]


class Record(dict[str, Any]):
    """A dict that remembers the row that it was made from, and which of its fields job code has assigned."""

    __slots__ = ("_assigned", "_read")
    _read: ReadRow
    _assigned: tuple[str, ...]

    def __setitem__(self, field: str, value: Any) -> None:
        _set_item(self, field, value)
        if field not in (assigned := getattr(self, "_assigned", ())):
            self._assigned = assigned + (field,)  # noqa: RUF005 - This runs for every row, and is quicker so.

    def update(self, *others: Any, **fields: Any) -> None:
        for field, value in dict(*others, **fields).items():
            self[field] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[override]
        self.update(other)
        return self

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other) if isinstance(other, dict) else NotImplemented

    def copy(self) -> "Record":
        return as_record(self, read_row_of(self), assigned_in(self))

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "Record":
        return as_record(deepcopy(dict(dict.items(self)), memo), read_row_of(self), assigned_in(self))

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


class _WatchedRecord(Record):
    """A record that tracks which fields job code accesses.

    A None that job code writes can be a copied JSON null only if it has accessed a field that holds one.
    """

    __slots__ = ()

    def __getitem__(self, field: str) -> Any:
        self._mark_seen([field])
        return dict.__getitem__(self, field)

    def get(self, field: str, default: Any = None) -> Any:
        self._mark_seen([field])
        return dict.get(self, field, default)

    def pop(self, field: str, *default: Any) -> Any:
        self._mark_seen([field])
        return dict.pop(self, field, *default)

    def __iter__(self) -> Iterator[str]:
        """Iterate over the keys. Overriding this makes `dict(record)` and `{**record}` go through `__getitem__`."""
        return dict.__iter__(self)

    def items(self) -> Any:
        self._mark_seen(self)
        return dict.items(self)

    def values(self) -> Any:
        self._mark_seen(self)
        return dict.values(self)

    def _mark_seen(self, fields: Iterable[str]) -> None:
        if read := read_row_of(self):
            read[0].fields_seen.update(fields)


RECORD_TYPES = (Record, _WatchedRecord)


def as_record(fields: dict[str, Any], read: ReadRow | None, assigned: tuple[str, ...] = ()) -> Record:
    """Return a record with these fields that remembers `read` as the row that it was made from."""
    record = (_WatchedRecord if read and read[0].has_originals else Record)(dict.items(fields))
    if read:
        record._read, record._assigned = read, assigned
    return record


def read_row_of(row: Any) -> ReadRow | None:
    """Return the layout and cells that a record was read with, or None if `row` is not such a record."""
    return getattr(row, "_read", None) if isinstance(row, Record) else None


def assigned_in(row: Any) -> tuple[str, ...]:
    """Return the fields that job code has assigned in a record. Any other kind of row has none."""
    return getattr(row, "_assigned", ())


def records_of(layout: Layout, result: Result) -> list[Any]:
    """Turn a query's result into the records that job code gets."""
    rows: list[Any] = result.rows
    if result.originals:
        rows = list(map(list, rows))
        for row in rows:
            for position in result.originals:
                if (original := row[position]) is not None:
                    row[position] = load(original)
    records = list(map(_WatchedRecord if result.originals else Record, map(zip, repeat(layout.fields), rows)))
    for record, read in zip(records, zip(repeat(layout), result.rows), strict=True):
        record._read, record._assigned = read, ()
    return records


def read_rows_of(rows: Sequence[Any]) -> list[ReadRow] | None:
    """Return what each of the rows was read with, or None unless all are such records."""
    try:
        return list(map(attrgetter("_read"), rows)) if set(map(type, rows)).issubset(RECORD_TYPES) else None
    except AttributeError:
        return None


def read_rows_in(value: Any, depth: int = 0) -> Iterator[ReadRow]:
    """Yield the database rows that a request's input was made from.

    It may hold several, as an order holds its lines.
    """
    if read := read_row_of(value):
        yield read
        if not read[0].is_stored:
            return
    if isinstance(value, dict | list | tuple) and depth < MAX_NESTING:
        for part in dict.values(value) if isinstance(value, dict) else value:
            if isinstance(part, dict | list | tuple):
                yield from read_rows_in(part, depth + 1)


def check_distinct(fields: list[str]) -> None:
    if len(set(fields)) < len(fields):
        twice = next(field for field in fields if fields.count(field) > 1)
        raise UsageError(f"The query returns two columns named {twice}. Rename one with AS.")
