"""Stepping through an attempt's chunks, and decoding the records of the current one."""

from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from batchwright.databases.stored import Restorer
from batchwright.protocol.messages import Chunk
from batchwright.protocol.receipt import chunks_of
from batchwright_events import spans
from batchwright_events.types import RowLayout


class ChunkCursor:
    def __init__(self, chunk: Chunk, layouts: list[RowLayout]) -> None:
        self.chunk, self._restorer = chunk, Restorer(layouts)
        self.chunks = chunks_of(chunk.numbers, chunk.size)
        self.numbers: list[int] = []  # These requests make up the current chunk.
        self._offset, self._is_handed_out = 0, False
        self._decoded: list[Any] | None = None

    def advance(self, numbers: list[int]) -> None:
        self._offset += len(self.numbers)
        self.numbers, self._is_handed_out = numbers, False

    def stored(self) -> dict[int, Any]:
        """Return the current chunk's records by request number.

        Each call returns new objects, since job code may have changed those of the last call.
        """
        if self._decoded is None or self._is_handed_out:
            self._decoded = self._restorer.decode(self.chunk.values)
        self._is_handed_out = True
        records = dict(zip(self.numbers, self._decoded[self._offset : self._offset + len(self.numbers)], strict=True))
        for number in self.chunk.corrections.keys() & records.keys() if self.chunk.corrections else ():
            records[number] = self.stored_one(number)
        return records

    def upcoming(self) -> list[Any]:
        """Return the records of the chunk after this one, to be looked at only. The last chunk has none after it."""
        start = self._offset + len(self.numbers)
        return (self._decoded or [])[start : start + (self.chunk.size or 0)]

    def stored_one(self, number: int) -> Any:
        """Decode one request's record, with the user's correction applied if there is one."""
        if correction := self.chunk.corrections.get(number):
            return self._restorer.corrected(self._encoded[number], correction)
        return self._restorer.decode(self._encoded[number])

    @cached_property
    def _encoded(self) -> dict[int, Raw]:
        records = msgspec.msgpack.decode(self.chunk.values, type=list[Raw])
        return dict(zip(spans.unpack(self.chunk.numbers), records, strict=True))
