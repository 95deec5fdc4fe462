"""Keeping a row from coming back under the wrong parent.

Once a job has deleted a parent or changed its key, a new row may take that key, and the foreign key would accept it.
Parent and child may be in different chunks, so the child's record says how to recognise its own parent.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from batchwright.databases.dialect import Connection
from batchwright.databases.observing.schema import Schema
from batchwright.databases.types import Cells
from batchwright_events.changes import UndoShape

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.decode


class Link(NamedTuple):
    """A foreign key between two tables that the job changed. The tables are given by their references."""

    database: str
    child: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]


class Parent(NamedTuple):
    """A row that the undo brings back, and to which another row referred before the job."""

    shape: int
    places: Sequence[int]  # The child refers to the values in these columns of the shape.
    values: Sequence[Any]
    key: Sequence[Any]
    digest: bytes | None  # A deleted row is known by its values.
    moved_to: Sequence[Any] | None  # The job gave the row this key, so it is not back while a row has that.


def links_between(connection: Connection, database: str, references: Iterable[str]) -> list[Link]:
    by_id = {table.id: reference for reference in references if (table := connection.table(reference))}
    return [
        Link(database, by_id[key.child], key.columns, by_id[key.parent], key.parent_columns)
        for key in connection.dialect.schema(connection).foreign_keys
        if key.child in by_id and key.parent in by_id
    ]


class ParentIndex:
    """The parents that an undo brings back. It must learn all records before it marks any."""

    def __init__(self, scratch: sqlite3.Connection, shapes: list[UndoShape], links: list[Link]) -> None:
        self._scratch, self._shapes, self._links = scratch, shapes, links
        scratch.execute("CREATE TABLE parents (link, referred, data, PRIMARY KEY (link, referred)) WITHOUT ROWID")

    def learn(self, records: list[list[Any]]) -> None:
        for number, places, record, referred in self._restored(records, are_parents=True):
            shape = self._shapes[record[0]]
            first, wrote = _sides(shape, record)
            key, last_key = first[: shape.key_size], wrote[: shape.key_size]
            digest = None if wrote else _digest(shape, dict(zip(shape.columns, first, strict=True)))
            moved_to = last_key if wrote and last_key != key else None
            parent = Parent(record[0], places, [first[at] for at in places], key, digest, moved_to)
            self._scratch.execute("REPLACE INTO parents VALUES (?, ?, ?)", (number, referred, _encode(parent)))

    def mark(self, records: list[list[Any]]) -> None:
        """Add its parents to the last item of each record that has any."""
        for number, _, record, referred in self._restored(records, are_parents=False):
            if not (parent := self._find(number, referred)):
                continue
            if parent.moved_to and self._is_taken_again(number, parent):
                parent = parent._replace(moved_to=None)
            if not isinstance(record[-1], dict):
                record[-1] = {"interrupted": record[-1], "parents": []}
            record[-1]["parents"].append(list(parent))

    def _is_taken_again(self, link: int, parent: Parent) -> bool:
        """Tell whether another row may come back to the key that this one leaves, as when two swapped keys."""
        last_key = parent.moved_to or ()
        if max(parent.places) >= len(last_key):
            return True
        return self._find(link, _as_text([last_key[at] for at in parent.places])) is not None

    def _find(self, link: int, referred: bytes) -> Parent | None:
        sql = "SELECT data FROM parents WHERE link = ? AND referred = ?"
        found = self._scratch.execute(sql, (link, referred)).fetchone()
        return Parent(*_decode(found[0])) if found else None

    def _restored(
        self, records: list[list[Any]], *, are_parents: bool
    ) -> Iterator[tuple[int, list[int], list[Any], bytes]]:
        """Yield each record that puts values back at one end of a link, after the link's number and columns."""
        for index in {record[0] for record in records}:
            shape = self._shapes[index]
            known = [name.lower() for name in shape.columns]
            for number, link in enumerate(self._links if shape.action != "inserted" else ()):
                table, names = (link.parent, link.parent_columns) if are_parents else (link.child, link.columns)
                is_linked = (link.database, table) == (shape.database, shape.reference)
                if not is_linked or not all(name.lower() in known for name in names):
                    continue
                places = [known.index(name.lower()) for name in names]
                for record in (each for each in records if each[0] == index):
                    first, wrote = _sides(shape, record)
                    values = [first[at] for at in places]
                    if None not in values and (not wrote or values != [wrote[at] for at in places]):
                        yield number, places, record, _as_text(values)


def without_parents(records: dict[int, list[Any]]) -> tuple[dict[int, list[Any]], dict[int, list[Parent]]]:
    """Return the records as they were before they were marked, and the parents of those that have any."""
    marked = {number: record for number, record in records.items() if type(record[-1]) is dict}
    plain = {number: [*record[:-1], record[-1]["interrupted"]] for number, record in marked.items()}
    return records | plain, {n: [Parent(*each) for each in record[-1]["parents"]] for n, record in marked.items()}


def table_with_wrong_parent(
    connection: Connection, schema: Schema, shapes: list[UndoShape], parents: Iterable[Parent], *, overwrite: bool
) -> str | None:
    """Name a table in which another row stands in for one of these parents. With `overwrite`, edits do not count."""
    alike: defaultdict[tuple[int, tuple[int, ...]], dict[Cells, Parent]] = defaultdict(dict)
    for parent in parents:
        alike[parent.shape, tuple(parent.places)][tuple(parent.values)] = parent
    for (index, places), wanted in alike.items():
        shape, found = shapes[index], connection.table(shapes[index].reference)
        names = [shape.columns[at] for at in places]
        if found is None or not all(name in found.columns for name in names):
            continue  # The foreign key has gone too.
        table = schema.tracked(found.id)
        columns = [found.columns[name] for name in shape.columns if name in found.columns]
        left = []
        for cells in schema.select(table, [found.columns[name] for name in names], list(wanted), columns):
            row = dict(zip((column.name for column in columns), cells, strict=True))
            own = wanted.get(tuple(row[name] for name in names))
            if own is None or list(own.key) != list(cells[: shape.key_size]):
                return shape.table
            if own.digest and not overwrite and own.digest != _digest(shape, row):
                return shape.table
            left += [tuple(own.moved_to)] if own.moved_to else []
        if any(schema.read(table, left, table.key)):
            return shape.table
    return None


def _sides(shape: UndoShape, record: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return a row's values before and after the job. A deleted row has none after it."""
    end = 1 + len(shape.columns)
    return record[1:end], record[end:-1]


def _digest(shape: UndoShape, row: dict[str, Any]) -> bytes:
    kept_by_database = {*shape.automatic, *shape.derived, *shape.generated}
    values = [row.get(name) for name in shape.columns if name not in kept_by_database]
    return blake2b(_encode(values), digest_size=8).digest()


def _as_text(values: list[Any]) -> bytes:
    """Return the values in a form that a parent and its child share, though their columns' types may differ."""
    return _encode(list(map(str, values)))
