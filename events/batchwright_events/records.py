"""The payload of `records.stored`: a page of records that can be sliced without decoding them."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from batchwright_events import values


class ColumnFormat(Struct, omit_defaults=True):
    """How a column of a file writes its dates and numbers, as far as its own cells show."""

    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    point_is_usual: bool = False  # nothing in the file speaks for a decimal comma


class Origin(Struct, omit_defaults=True):
    """Where records from a file stood in it."""

    rows: list[int]
    spellings: dict[str, ColumnFormat] = {}
    faults: dict[int, str] = {}  # by row: why its cells cannot be trusted


class Records(Struct, omit_defaults=True):
    values: Raw  # a list, encoded by `values`
    origin: Origin | None = None

    def split(self) -> list[Raw]:
        return _split(self.values)

    def decode(self) -> list[Any]:
        records: list[Any] = values.decode(self.values)
        return records

    def pick(self, places: list[int]) -> list[Any]:
        """The records at these ascending places. A run from the first is usually the page, and is decoded at once."""
        if places[-1] == len(places) - 1:
            return self.decode()[: len(places)]
        parts = self.split()
        return [values.decode(parts[place]) for place in places]


decode_records = msgspec.msgpack.Decoder(Records).decode
_split = msgspec.msgpack.Decoder(list[Raw]).decode
