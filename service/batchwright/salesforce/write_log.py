"""The writes that the org has taken for one request, so that the request can run again without sending them again.

They are kept in the ledger as the values of `ctx.once` are. A write is not sent if it certainly repeats one of them, or
if it stands for an insert of a transaction that was restarted just now. In any other doubtful case it is sent, and the
request is listed as repeated.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from batchwright.authoring.context import Row


class Write(Struct, omit_defaults=True):
    """One row's write. This is a stored format."""

    verb: str
    type: str
    key: str  # This is the Id that an update or a delete names, or else a digest of the whole row.
    fields: dict[str, bytes]  # Each field but the Id maps to a digest of its value.
    id: str | None = None  # The org answered with this id.
    is_owned: bool = True  # A row that belongs to no record is kept with the chunk's first request.
    record: bytes = b""  # If the write went to the request's own record, this is its JSON as it was read.

    @classmethod
    def of(cls, verb: str, type: str, row: Row, *, is_owned: bool) -> "Write":
        fields = {name.lower(): _digest(value) for name, value in row.items() if name != "Id"}
        key = str(row["Id"]) if verb in ("update", "delete") else _digest([row.get("Id"), sorted(fields.items())]).hex()
        return cls(verb, type.lower(), key, fields, is_owned=is_owned)


class Match(NamedTuple):
    earlier: Write | None  # This write of an earlier run stands for the new one, which is then not sent.
    is_repeat: bool  # The org may end up with something other than what one run would have given it.


class WriteLog:
    """A request's writes in the order in which the org took them. `recall` gives a value that the ledger has kept."""

    def __init__(self, recall: Callable[[str], bytes | None]) -> None:
        self._writes: list[Write] = []
        self._entries = 0
        while (data := recall(self._next_name())) is not None:
            self._writes += msgspec.msgpack.decode(data, type=list[Write])
            self._entries += 1
        self._from_earlier_attempts = len(self._writes)
        self._run: object = None
        self._unmatched: dict[int, Write] = {}  # The current run has not repeated these writes, keyed by place.
        self._places: defaultdict[tuple[str, str, str], deque[int]] = defaultdict(deque)
        self._recent_inserts: defaultdict[str, list[int]] = defaultdict(list)  # Each type's first insert comes last.
        self._overwritten: set[int] = set()
        self._has_diverged = False

    @property
    def record(self) -> Row | None:
        """The request's own record as it was before the request first wrote to it, if it has done so."""
        return next((msgspec.json.decode(write.record) for write in self._writes if write.record), None)

    @property
    def has_unmatched(self) -> bool:
        """Whether an earlier run made writes that the current one has not come to."""
        return bool(self._unmatched)

    def add(self, writes: list[Write]) -> tuple[str, bytes]:
        """Add writes that the org has taken. Return the name and the value for the ledger to keep."""
        name = self._next_name()
        self._writes += writes
        self._entries += 1
        return name, msgspec.msgpack.encode(writes)

    def begin(self, run: object) -> None:
        """Mark all the writes so far as unmatched, unless `run` is the transaction that has already begun."""
        if run is self._run:
            return
        self._run, self._unmatched, self._has_diverged = run, dict(enumerate(self._writes)), False
        self._places.clear()
        self._recent_inserts.clear()
        self._overwritten.clear()
        later_fields: defaultdict[str | None, set[str]] = defaultdict(set)
        deleted: set[str | None] = set()
        for place, write in reversed(self._unmatched.items()):
            if not later_fields[write.id].isdisjoint(write.fields):
                self._overwritten.add(place)
            # A record that the request has deleted since must be made again, but it cannot be updated again.
            if write.verb in ("update", "delete") or write.id not in deleted:
                self._places[write.verb, write.type, write.key].appendleft(place)
                if write.verb == "insert" and write.is_owned and place >= self._from_earlier_attempts:
                    self._recent_inserts[write.type].append(place)
            later_fields[write.id].update(write.fields)
            if write.verb == "delete":
                deleted.add(write.id)

    def match(self, write: Write, *, differs_from_org: bool) -> Match:
        """Find the earlier write that stands for this one.

        `differs_from_org` says that the record was read in this attempt, and lacked a value that is being written.
        """
        places = self._places.get((write.verb, write.type, write.key), deque())
        for place in places:
            if place in self._unmatched and self._still_holds(place, write, differs_from_org):
                places.remove(place)
                return Match(self._unmatched.pop(place), is_repeat=place in self._overwritten)
        self._has_diverged |= self.has_unmatched
        return Match(self._take_similar_insert(write), self._has_diverged)

    def _still_holds(self, place: int, write: Write, differs_from_org: bool) -> bool:
        if write.verb in ("insert", "delete"):
            return True
        # Once something new has been sent, it may have changed what this write had set.
        if self._has_diverged or place in self._overwritten:
            return False
        if differs_from_org and place < self._from_earlier_attempts:
            return False
        return write.fields.items() <= self._unmatched[place].fields.items()

    def _take_similar_insert(self, write: Write) -> Write | None:
        """Return an insert of a transaction that was restarted just now, whose values may differ, as a time would."""
        places = self._recent_inserts[write.type] if write.verb == "insert" and write.is_owned else []
        while places:
            if earlier := self._unmatched.pop(places.pop(), None):
                return earlier
        return None

    def _next_name(self) -> str:
        return f"salesforce\0{self._entries}"  # No name that `ctx.once` takes has a NUL.


def _digest(value: Any) -> bytes:
    return blake2b(repr(value).encode(), digest_size=12).digest()
