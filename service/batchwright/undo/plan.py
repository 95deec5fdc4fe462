"""Turning a job's change sets into an undo's records, one for each row. It works on disk, so memory stays flat."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import repeat
from typing import Any

import msgspec
from msgspec import structs

from batchwright.databases.pool import Pool
from batchwright.protocol.report import Prepared
from batchwright.sources.source import Loaded, RecordSink, StoredChunk
from batchwright.undo.merging import NetChange, change_of, merged
from batchwright.undo.parents import Link, ParentIndex, links_between
from batchwright.undo.shapes import Shapes
from batchwright.undo.totals import FirstTotals
from batchwright_events.changes import ChangedRows, ChangeSet, RowShape, decode_change_set, differs
from batchwright_events.types import KeyedSource

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE sets (number INTEGER PRIMARY KEY, database, at_us, data);
CREATE TABLE seen (number, hash);
CREATE TABLE changes (key UNIQUE, number, data);
CREATE INDEX changes_by_set ON changes (number);
CREATE TABLE recounts (data);
"""
_FIND_REPEATED = """
CREATE TABLE repeated AS SELECT * FROM seen WHERE hash IN (SELECT hash FROM seen GROUP BY hash HAVING count(*) > 1);
CREATE INDEX repeated_by_set ON repeated (number);
"""
_encode, _decode_change = msgspec.msgpack.encode, msgspec.msgpack.Decoder(NetChange).decode


class RecordedChanges:
    """What an undo's `start` returns: the encoded change sets of the job that it takes back."""

    def __init__(self, change_sets: Iterable[bytes]) -> None:
        self.change_sets = change_sets


class UndoSource:
    """A source whose records are the rows that a job changed. `UndoShape` describes the form of a record."""

    def __init__(self, pool_of: Callable[[str], Pool]) -> None:
        self._pool_of = pool_of

    def prepare(self, given: RecordedChanges, sink: RecordSink) -> Prepared:
        with closing(sqlite3.connect("")) as scratch:
            plan = _Plan(scratch, sink)
            plan.read(given.change_sets)
            count = sink.store(plan.records(self._links(plan.shapes)), is_limited=False)
        return Prepared(KeyedSource("", "", _encode(plan.shapes.listed), [], loader="undo"), count=count)

    def load(self, stored: StoredChunk) -> Loaded:
        return Loaded(stored.values)

    def _links(self, shapes: Shapes) -> list[Link]:
        """Return the foreign keys whose parents the job may have deleted, or given other keys."""
        links = []
        for database, references in shapes.references().items():
            with self._pool_of(database).borrow() as connection:
                connection.begin(write=False)
                links += links_between(connection, database, references)
        return [link for link in links if shapes.has_vacated(link.database, link.parent, link.parent_columns)]


class _Plan:
    """The change sets of one job, kept in a scratch database while they are merged and put in order."""

    def __init__(self, scratch: sqlite3.Connection, sink: RecordSink) -> None:
        self._scratch, self._sink, self.shapes = scratch, sink, Shapes()
        scratch.executescript(_TABLES)

    def read(self, change_sets: Iterable[bytes]) -> None:
        """Take in the change sets, and merge the rows that are in more than one."""
        execute = self._scratch.execute
        for number, data in enumerate(change_sets):
            change_set = _decode_for_undo(data)
            execute("INSERT INTO sets VALUES (?, ?, ?, ?)", (number, change_set.database, change_set.at_us, data))
            for group in change_set.groups:
                self.shapes.learn(change_set.database, group)
                first, last = _hashes(change_set, group)
                hashes = first if first is last else first + [b for a, b in zip(first, last, strict=True) if a != b]
                execute(
                    "INSERT INTO seen SELECT ?, value FROM json_each(?)", (number, msgspec.json.encode(hashes).decode())
                )
        self._scratch.executescript(_FIND_REPEATED)
        sql = "SELECT number FROM sets WHERE number IN (SELECT number FROM repeated) ORDER BY at_us, number"
        for (number,) in self._sink.with_heartbeat(execute(sql)):
            self._merge(number, self._change_set(number))

    def records(self, links: list[Link]) -> Iterator[list[Any]]:
        """Yield a record for each row, the newest change first."""
        execute, parents = self._scratch.execute, ParentIndex(self._scratch, self.shapes.listed, links)
        for records in self._sink.with_heartbeat(self._groups_of_records()) if links else ():
            parents.learn(records)
        for records in self._groups_of_records():
            if recounts := self.shapes.recounts_of(records):
                execute("INSERT INTO recounts VALUES (?)", (_encode(recounts),))
            if links:
                parents.mark(records)
            yield from records
        if any(shape.is_recount for shape in self.shapes.listed):
            totals = FirstTotals(self._scratch, self.shapes.listed)
            for (data,) in self._sink.with_heartbeat(execute("SELECT data FROM sets ORDER BY at_us, number")):
                totals.follow(decode_change_set(data))
            for (data,) in execute("SELECT data FROM recounts"):
                yield from map(totals.fill_in, msgspec.msgpack.decode(data))

    def _groups_of_records(self) -> Iterator[list[list[Any]]]:
        execute = self._scratch.execute
        for (number,) in execute("SELECT number FROM sets ORDER BY database, at_us DESC, number DESC"):
            change_set = self._change_set(number)
            repeated = self._repeated_in(number, change_set)
            found = execute("SELECT data FROM changes WHERE number = ?", (number,)) if any(repeated) else ()
            changes = {change.place[1:]: change for change in (_decode_change(data) for (data,) in found)}
            for index, group in reversed(list(enumerate(change_set.groups))):
                records: list[Any] = self.shapes.records_of(change_set.database, group)
                for row in repeated[index]:
                    change = changes.get((index, row))
                    records[row] = change and self.shapes.record_of(change_set.database, change)
                yield list(filter(None, reversed(records)))

    def _merge(self, number: int, change_set: ChangeSet) -> None:
        """Add a change set's repeated rows to their net changes. All are looked up first, as rows may swap keys."""
        execute, changes = self._scratch.execute, []
        groups = zip(change_set.groups, self._repeated_in(number, change_set), strict=True)
        # A row that takes over a key comes after the one that gave it up.
        for index, (group, rows) in reversed(list(enumerate(groups))):
            shape = RowShape(**{name: getattr(group, name) for name in RowShape.__struct_fields__})
            for row in rows:
                later = change_of(group, shape, (number, index, row))
                change: NetChange | None = later
                key = _encode([change_set.database, group.reference, later.first_key])
                if earlier := execute("SELECT data FROM changes WHERE key = ?", (key,)).fetchone():
                    execute("DELETE FROM changes WHERE key = ?", (key,))
                    change = merged(_decode_change(earlier[0]), later)
                changes += [change] if change else []
        for change in changes:
            key = _encode([change_set.database, change.shape.reference, change.last_key])
            execute("UPDATE changes SET key = NULL WHERE key = ?", (key,))
            execute("INSERT INTO changes VALUES (?, ?, ?)", (key, change.place[0], _encode(change)))
            self.shapes.learn_change(change_set.database, change)

    def _change_set(self, number: int) -> ChangeSet:
        (data,) = self._scratch.execute("SELECT data FROM sets WHERE number = ?", (number,)).fetchone()
        return _decode_for_undo(data)

    def _repeated_in(self, number: int, change_set: ChangeSet) -> list[list[int]]:
        """Return, for each group, the indexes of the rows whose key another change may have too."""
        hashes = {hash for (hash,) in self._scratch.execute("SELECT hash FROM repeated WHERE number = ?", (number,))}
        return [
            [row for row, pair in enumerate(zip(*_hashes(change_set, group), strict=True)) if hashes.intersection(pair)]
            if hashes
            else []
            for group in change_set.groups
        ]


def _decode_for_undo(data: bytes) -> ChangeSet:
    """Decode a change set, without what the database did by itself and will do again."""
    change_set = decode_change_set(data)
    groups = (_without_derived(group) for group in change_set.groups if not group.is_by_trigger)
    return structs.replace(change_set, groups=[group for group in groups if group.count])


def _without_derived(group: ChangedRows) -> ChangedRows:
    if group.action != "updated" or not (dropped := {*group.derived, *group.generated}):
        return group
    places = [at for at, name in enumerate(group.columns) if name not in dropped]
    before, after = ([side[at] for at in places] for side in (group.before, group.after))
    pairs = enumerate(zip(zip(*before, strict=True), zip(*after, strict=True), strict=True))
    rows = [row for row, (old, new) in pairs if any(map(differs, old, new))]
    before, after = ([[column[row] for row in rows] for column in side] for side in (before, after))
    columns, kinds = ([names[at] for at in places] for names in (group.columns, group.kinds))
    return structs.replace(group, columns=columns, kinds=kinds, before=before, after=after)


def _hashes(change_set: ChangeSet, group: ChangedRows) -> tuple[list[int], list[int]]:
    """Return a hash of each row's table and key, before the change and after it."""
    table, size = hash((change_set.database, group.reference)), group.key_size
    first, last = (group.before or group.after)[:size], (group.after or group.before)[:size]
    hashes = list(map(hash, zip(repeat(table), *first)))
    return hashes, hashes if first == last else list(map(hash, zip(repeat(table), *last)))
