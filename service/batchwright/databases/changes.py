"""Cutting an update down to the columns that the job changed, and noticing where it would overwrite a later edit.

A column is left out if its value is what that row was read with. That does not hold where the key matches several
rows, or where the job's own writes have changed the column since and the job now sets it back.

A row that was read in Preparing, or before an earlier request wrote to it, may be out of date. Before one of its
columns is changed, the database is asked whether that column still has the value that was read.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from batchwright.databases.baselines import Baseline, is_as_read
from batchwright.databases.dialect import Connection
from batchwright.databases.originals import is_same
from batchwright.databases.own_writes import OwnWrites
from batchwright.databases.records import UNKNOWN, ReadRow, assigned_in, read_of
from batchwright.databases.types import Carried, Cells, Column, Write

_KEYS_AT_ONCE = 1_000

_Places = tuple[int, ...]  # These are places in `Write.columns`.


class StaleRow(NamedTuple):
    read: ReadRow
    column: str


class Changes:
    """What one call of update, upsert or delete changes. `fields` are the rows' names for the write's columns."""

    def __init__(
        self,
        connection: Connection,
        write: Write,
        rows: list[Mapping[str, Any]],
        fields: list[str],
        baselines: list[Baseline | None],
    ) -> None:
        self._connection, self._write, self._rows, self._fields = connection, write, rows, fields
        self._baselines = baselines or [None] * len(rows)
        self._everything: _Places = tuple(range(len(write.columns)))
        self._suspects: dict[int, list[Column]] = {}  # These are the columns to check, by the row's number.
        self._has_repeated_keys = not baselines
        self.places = [self._everything] * len(rows)
        if baselines and write.verb != "delete":
            self._compare()

    def account_for(self, own: OwnWrites, request: int) -> None:
        """Take into account what the transaction has written, and what earlier rows of this call will have."""
        write, split = self._write, len(self._write.columns)
        is_archiving = write.verb == "delete" and own.last_insert in (0, request)
        is_stored = any(baseline[0].layout.is_stored for baseline in self._baselines if baseline)
        if not (own or is_stored or self._has_repeated_keys) or (write.verb == "delete" and not is_archiving):
            return
        anywhere, by_row = own.in_any_row(write.table, write.key), own.by_row(write.table, write.key)
        in_this_call: dict[Cells, dict[str, int]] = defaultdict(dict)
        for number, baseline in enumerate(self._baselines):
            if baseline:
                key = _key_of(baseline)
                written = anywhere | by_row.get(key, {}) | in_this_call[key]
                self._account_for_row(number, baseline, written, request)
                in_this_call[key] |= {write.columns[place].name: request for place in self.places[number][:split]}

    def find_stale(self) -> list[StaleRow]:
        """Ask the database whatever must be known of the rows as they are now."""
        write = self._write
        identities = {place for place, column in enumerate(write.columns) if column.is_identity}
        is_unique = write.table.is_unique(write.key)
        keys = {
            number: _key_of(baseline) if baseline else _hashable(write.rows[number][len(write.columns) :])
            for number, baseline in enumerate(self._baselines if self._suspects or identities or not is_unique else ())
            if number in self._suspects or identities.intersection(self.places[number]) or (baseline and not is_unique)
        }
        if not keys:
            return []
        columns = [*{*(write.columns[place] for place in identities), *chain.from_iterable(self._suspects.values())}]
        current, stale = self._current_rows(columns, set(keys.values())), []
        for number, key in keys.items():
            found = [dict(zip(columns, cells, strict=True)) for cells in current.get(key, ())]
            if len(found) > 1:
                self.places[number] = self._everything
            elif found and (baseline := self._baselines[number]):
                mention, cells = baseline
                stale += [
                    StaleRow((mention.layout, cells), column.name)
                    for column in self._suspects.get(number, ())
                    if not is_same(found[0][column], cells[mention.positions[column.id]])
                ][:1]
            # An identity column cannot be set, even to the value that it has.
            values = write.rows[number]
            same = {at for at in identities if all(values[at] == row[write.columns[at]] for row in found)}
            self.places[number] = tuple(place for place in self.places[number] if place not in same)
        return stale

    def writes(self) -> list[Write]:
        """Group the rows by the columns that they set. Their order is kept where it could matter or is free."""
        if len(set(self.places)) == 1:
            return [self._narrowed(self.places[0], self._write.rows)]
        pairs = list(zip(self.places, self._write.rows, strict=True))
        if not (self._has_repeated_keys or None in self._baselines or self._connection.dialect.is_local_file):
            pairs.sort(key=itemgetter(0))
        return [self._narrowed(places, [row for _, row in alike]) for places, alike in groupby(pairs, itemgetter(0))]

    def _compare(self) -> None:
        for number, (values, baseline) in enumerate(zip(self._write.rows, self._baselines, strict=True)):
            if baseline:
                mention, cells = baseline
                self.places[number] = tuple(
                    [
                        place
                        for place, at in mention.written
                        if at is None or not (values[place] is cells[at] or is_as_read(values[place], cells[at]))
                    ]
                )
        known = [baseline for baseline in self._baselines if baseline]
        keys = {
            cells[mention.key[0]] if len(mention.key) == 1 else _key_of((mention, cells)) for mention, cells in known
        }
        self._has_repeated_keys = len(keys) < len(known)

    def _account_for_row(self, number: int, baseline: Baseline, written: dict[str, int], request: int) -> None:
        write, row, (mention, cells) = self._write, self._rows[number], baseline
        if written:  # Only a record can tell a value that job code has set back from one that it has left alone.
            meant = assigned_in(row) if read_of(row) else self._fields
            set_back = (
                at for at in self._everything if write.columns[at].name in written and self._fields[at] in meant
            )
            self.places[number] = tuple(sorted({*self.places[number], *set_back}))
        touched = (
            write.table.columns.values()
            if write.verb == "delete"
            else [write.columns[at] for at in self.places[number]]
        )
        suspects = [
            column
            for column in touched
            if column.id in mention.positions
            and cells[mention.positions[column.id]] is not UNKNOWN
            and (written[column.name] not in (0, request) if column.name in written else mention.layout.is_stored)
        ]
        if suspects:
            self._suspects[number] = suspects

    def _current_rows(self, columns: list[Column], keys: Iterable[Cells]) -> dict[Cells, list[Cells]]:
        connection, write, listed = self._connection, self._write, list(keys)
        dialect, width = connection.dialect, len(write.key)
        names = [f"target.{dialect.quote(column.name)}" for column in (*write.key, *columns)]
        current = defaultdict(list)
        for start in range(0, len(listed), _KEYS_AT_ONCE):
            some = [key if width > 1 else key[0] for key in listed[start : start + _KEYS_AT_ONCE]]
            test, args = dialect.keys_predicate(names[:width], [column.type for column in write.key], some, 1)
            sql = f"SELECT {', '.join(names)} FROM {write.table.quoted} AS target WHERE {test}"
            for cells in connection.fetch(sql, args).rows:
                current[cells[:width]].append(cells[width:])
        return current

    def _narrowed(self, places: _Places, rows: list[Cells]) -> Write:
        write = self._write
        assigned = [write.columns[place] for place in places]
        if write.verb != "update" or places == self._everything:
            return write._replace(rows=rows, assigned=assigned)
        kept = [*places, *range(len(write.columns), len(write.columns) + len(write.key))]
        narrow = list(map(itemgetter(*kept), rows)) if len(kept) > 1 else [(row[-1],) for row in rows]
        return write._replace(columns=assigned, rows=narrow, assigned=assigned, touched=write.columns)


def _key_of(baseline: Baseline) -> Cells:
    mention, cells = baseline
    return tuple([cells[position] for position in mention.key])


def _hashable(key: Cells) -> Cells:
    return tuple(part.original if type(part) is Carried else part for part in key)
