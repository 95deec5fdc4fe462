"""The payload of `records.stored`: a page of records that can be sliced without decoding them."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from batchwright_events import values

_SMALL_PAGE_BYTES = 10_000


class ColumnFormat(Struct, omit_defaults=True):
    """How a column of a file writes its dates and numbers, as far as its own cells show."""

    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    point_is_usual: bool = False  # If set, nothing in the file suggests a decimal comma.
    keeps_spaces: bool = False  # Spaces around a JSON string are part of it, unlike those around a typed cell.


class Origin(Struct, omit_defaults=True):
    """Where a page's records were in their file, and how that file writes its values."""

    rows: list[int]  # Holds each record's row number in the file.
    spellings: dict[str, ColumnFormat] = {}  # Holds each column's date and number format, by column name.
    faults: dict[int, str] = {}  # Says, by row number, why a row's cells cannot be trusted.
    headers: dict[str, str] = {}  # Maps a field back to its header, where that was empty or repeated.


class Records(Struct, omit_defaults=True):
    """A page of records, still encoded."""

    values: Raw  # The records are one list, encoded by `values.encode`.
    origin: Origin | None = None

    def split(self) -> list[Raw]:
        """Return the records one by one, each still encoded."""
        return _split(self.values)

    def decode(self) -> list[Any]:
        records: list[Any] = values.decode(self.values)
        return records

    def pick(self, indexes: list[int]) -> list[Any]:
        """Decode and return the records at the given ascending indexes."""
        # Small records are as quick to decode as to skip, and so is a page of which all is wanted.
        if len(self.values) < _SMALL_PAGE_BYTES or (indexes[-1] == len(indexes) - 1 > 0):
            return list(map(self.decode().__getitem__, indexes))
        parts = self.split()
        return [values.decode(parts[index]) for index in indexes]


decode_records = msgspec.msgpack.Decoder(Records).decode
_split = msgspec.msgpack.Decoder(list[Raw]).decode
