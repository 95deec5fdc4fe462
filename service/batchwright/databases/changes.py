"""Cutting an update down to the columns that the job changed, and noticing where it would overwrite a later edit.

A value that differs from what its row was read with is a change. One that is the same needs no write, so long as the
row is still as it was read. If it is not, what matters is whether job code set that value or only left it there:

- A record knows which of its fields were assigned.
- A dict with only some of a row's fields means them all.
- In a copy of a whole row, a value that is the very object that was read has been left. But Python shares None, the
  booleans and small integers, so for those it is unclear, and the write is refused if it would make a difference.
"""

from collections.abc import Callable, Iterable
from itertools import compress, groupby, repeat
from numbers import Number
from operator import is_, itemgetter, ne
from typing import Any, NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.databases.baselines import Baseline, is_as_read, is_shared, is_the_object_read, key_of
from batchwright.databases.dialect import Connection
from batchwright.databases.history import Found, History, WriteBack, current_rows
from batchwright.databases.originals import is_same, plain
from batchwright.databases.records import UNKNOWN, Layout, ReadRow, assigned_in, read_row_of
from batchwright.databases.types import Carried, Cells, Write
from batchwright.databases.writes import Matched

_Places = tuple[int, ...]  # Each number is an index into `Write.columns`.
_EQUAL_IF_SAME = frozenset({type(None), int, str, bytes})  # Among these types, `==` says what `is_same` does.

# Given a field, its value and the cell that was read, this tells whether the value is merely the cell converted to the
# type that the job's Input class declares.
IsConverted = Callable[[str, Any, Any], bool]


class StaleRow(NamedTuple):
    """A row that was edited or deleted in the database after the job had read it."""

    read: ReadRow
    column: str | None  # None means that the row is gone.
    is_certain: bool  # If this is false, the row may instead have been read from elsewhere.


class Circumstances(NamedTuple):
    """What `plan_changes` needs to know about the transaction in which a write takes place."""

    connection: Connection
    history: History
    target: WriteBack
    has_written: bool
    may_be_stale: Callable[[Layout], bool]
    is_converted: IsConverted | None


class _Comparison(NamedTuple):
    """How the rows of a write differ from what they were read with."""

    places: list[_Places]
    layouts: set[Layout]  # The rows were read by these queries.
    is_each_row_once: bool


def plan_changes(
    matched: Matched, baselines: list[Baseline | None], circumstances: Circumstances
) -> tuple[list[Write], list[StaleRow]]:
    """Return the statements for one update, upsert or delete, and the rows in which it would overwrite a later edit."""
    write = _with_nulls_as_meant(matched, baselines)
    matched = matched._replace(write=write)
    if by_column := _compare_by_column(write, baselines):
        places, layouts, is_each_row_once = by_column
    else:
        places, layouts, is_each_row_once = _compare_by_row(write, baselines)
    is_simple = (
        is_each_row_once
        and write.table.is_unique(write.key)
        and not (circumstances.has_written or circumstances.is_converted)
        and not any(map(circumstances.may_be_stale, layouts))
        and not any(
            column.is_identity and any(at in each for each in places) for at, column in enumerate(write.columns)
        )
    )
    stale: list[StaleRow] = []
    if is_simple:
        _note_assigned(matched, baselines, places, circumstances.history)
    else:
        places = _ColumnChooser(matched, baselines, circumstances, stale).choose(places)
    may_reorder = is_each_row_once and circumstances.connection.dialect.writes_sets and all(baselines)
    return _grouped(write, places, may_reorder=may_reorder), stale


def _with_nulls_as_meant(matched: Matched, baselines: list[Baseline | None]) -> Write:
    """Return the write with SQL NULL wherever a plain dict does nothing but set one column of its row to None.

    Without this, that None could be written back as the JSON null that the column was read with.
    """
    write = matched.write
    if len(write.columns) != 1 or not write.columns[0].has_originals:
        return write
    rows = [
        (None, *values[1:])
        if baseline and not baseline[0].uncertain and not read_row_of(row) and row[matched.fields[0]] is None
        else values
        for row, values, baseline in zip(matched.rows, write.rows, baselines, strict=True)
    ]
    return write._replace(rows=rows)


def _compare_by_row(write: Write, baselines: list[Baseline | None]) -> _Comparison:
    everything, known = tuple(range(len(write.columns))), [baseline for baseline in baselines if baseline]
    places = [
        _differing(values, each) if each else everything for values, each in zip(write.rows, baselines, strict=True)
    ]
    return _Comparison(places, {mention.layout for mention, _ in known}, len(set(map(key_of, known))) == len(known))


def _compare_by_column(write: Write, baselines: list[Any]) -> _Comparison | None:
    """Compare rows that all come from one query, with no loop in Python for plain values. Otherwise return None."""
    if not all(baselines):
        return None
    mentions, rows_read = zip(*baselines, strict=True)
    if not all(map(is_, mentions, repeat(mention := mentions[0]))):
        return None
    given, read = list(zip(*write.rows, strict=True)), list(zip(*rows_read, strict=True))
    differs = [
        [True] * len(baselines) if at is None else _differences(given[place], read[at]) for place, at in mention.written
    ]
    everything = range(len(write.columns))
    if all(all(column) or not any(column) for column in differs):
        places = [tuple(place for place in everything if differs[place][0])] * len(baselines)
    else:
        places = list(map(tuple, map(compress, repeat(everything), zip(*differs, strict=True))))
    keys = set(map(itemgetter(*mention.key), rows_read))
    return _Comparison(places, {mention.layout}, len(keys) == len(baselines))


def _differences(values: Cells, cells: Cells) -> list[bool]:
    if all(map(is_, values, cells)):
        return [False] * len(values)
    if _EQUAL_IF_SAME.issuperset(map(type, values + cells)):
        return list(map(ne, values, cells))
    return [not (value is cell or is_as_read(value, cell)) for value, cell in zip(values, cells, strict=True)]


def _differing(values: Cells, baseline: Baseline) -> _Places:
    """Return the places of the values that differ from the row as it was read, or that were not read at all."""
    mention, cells = baseline
    return tuple(
        [
            place
            for place, at in mention.written
            if at is None or not (values[place] is cells[at] or is_as_read(values[place], cells[at]))
        ]
    )


def _note_assigned(matched: Matched, baselines: list[Baseline | None], places: list[_Places], history: History) -> None:
    """Record in the history which columns this write sets in each row.

    A record tracks its own assignments, so this is needed only for plain dicts and for values that can change in place.
    """
    columns = matched.write.columns
    if read_row_of(matched.rows[0]) is None or any(column.has_originals for column in columns):
        for baseline, each in zip(baselines, places, strict=True):
            if baseline:
                history.assigned[id(baseline[1])].update([columns[place].id for place in each])


class _ColumnChooser:
    """The choice of which columns to write in rows that may have changed since they were read.

    The rows' current values are fetched at most once. Rows with a conflicting edit are appended to `stale`.
    """

    def __init__(
        self, matched: Matched, baselines: list[Baseline | None], circumstances: Circumstances, stale: list[StaleRow]
    ) -> None:
        (self._write, self._rows, self._fields), self._baselines = matched, baselines
        self._circumstances, self._stale = circumstances, stale
        self._is_unique = self._write.table.is_unique(self._write.key)
        self._seen: set[Cells] = set()
        self._current: dict[Cells, Found] | None = None

    def choose(self, differing: list[_Places]) -> list[_Places]:
        """Return the places of the columns to write in each row, given those that differ from what was read."""
        chosen = []
        for number, baseline in enumerate(self._baselines):
            places = self._choose_for_row(number, baseline, differing[number]) if baseline else set(differing[number])
            chosen.append(tuple(sorted(places - self._unchanged_identities(number, places))))
        return chosen

    def _choose_for_row(self, number: int, baseline: Baseline, differing: _Places) -> set[int]:
        """Return the places of the columns to write in one row that was read from this table."""
        circumstances, columns, (mention, cells) = self._circumstances, self._write.columns, baseline
        key = key_of(baseline)
        may_be_stale = circumstances.may_be_stale(mention.layout)
        found = circumstances.history.found.get((circumstances.target, id(cells), key))
        if found is None and (may_be_stale or not self._is_unique):
            found = self._current_rows(number)
        # Several rows have this key, and what was read from one says nothing of the others.
        if found and len(found) > 1:
            return set(range(len(columns)))
        changed = self._without_conversions(number, baseline, differing)
        meant, unclear = self._intentions(number, baseline, set(range(len(columns))) - set(differing))
        if may_be_stale and found is not None:
            edited = self._edited_columns(baseline, found)
            left = {at for at in meant if is_the_object_read(self._write.rows[number][at], self._cell(baseline, at))}
            meant -= {at for at in left if columns[at].id in edited}
            self._check_not_stale(number, baseline, found, changed | meant | (set() if changed else unclear), edited)
            unclear = {at for at in unclear if columns[at].id not in edited}
        if circumstances.has_written or key in self._seen:
            self._refuse_if_it_matters(number, unclear, lambda at: self._cell(baseline, at))
            changed |= meant
        self._seen.add(key)
        circumstances.history.assigned[id(cells)].update(columns[at].id for at in changed)
        return changed

    def _without_conversions(self, number: int, baseline: Baseline, differing: _Places) -> set[int]:
        """Return the differing places, less those that differ only through conversion to the job's Input class.

        An Input may hold a value in another type than the column's, or a default for a column that was not read.
        """
        if (is_converted := self._circumstances.is_converted) is None:
            return set(differing)
        row, mention = self._rows[number], baseline[0]
        # A field that the query took from elsewhere is no default, even if it has the default's value.
        read = {
            at: self._cell(baseline, at)
            for at in differing
            if mention.written[at][1] is not None or self._fields[at].lower() not in mention.layout.positions
        }
        converted = {at for at in read if is_converted(self._fields[at], row[self._fields[at]], plain(read[at]))}
        self._refuse_if_it_matters(number, {at for at in converted if read[at] is UNKNOWN}, lambda at: None)
        return set(differing) - converted

    def _intentions(self, number: int, baseline: Baseline, same: set[int]) -> tuple[set[int], set[int]]:
        """Among values that equal what was read, return the places that job code has set and those it may have set."""
        row, values, columns = self._rows[number], self._write.rows[number], self._write.columns
        mention, cells = baseline
        earlier = self._circumstances.history.assigned.get(id(cells), ())
        written = {at for at in same if columns[at].id in earlier}
        if read_row_of(row):
            assigned = {at for at in same if self._fields[at] in assigned_in(row)}
            return assigned | {at for at in written if columns[at].has_originals}, set()
        if len(columns) == 1 or not mention.layout.positions.keys() <= {str(field).lower() for field in row}:
            return same, set()
        shared = {at for at in same - written if is_shared(values[at])}
        left = {at for at in same - written if is_the_object_read(values[at], self._cell(baseline, at))}
        return same - shared - left, shared

    def _edited_columns(self, baseline: Baseline, found: Found) -> set[str]:
        """Return the ids of the columns whose value in the database is no longer the one that was read."""
        mention, cells = baseline
        read = ((id, cells[position]) for id, position in mention.positions.items())
        return {
            id for id, cell in read for row in found if cell is not UNKNOWN and not is_same(row.get(id, cell), cell)
        }

    def _check_not_stale(
        self, number: int, baseline: Baseline, found: Found, places: set[int], edited: set[str]
    ) -> None:
        """Record the row as stale if writing it would overwrite an edit, or bring back a deleted row."""
        write, values, (mention, cells) = self._write, self._write.rows[number], baseline
        read = mention.layout, cells
        if write.verb == "upsert" and not found:
            is_certain = write.key[0].id not in mention.uncertain
            # An outer join gives nothing but NULLs for a row that was never there.
            if is_certain or any(cells[at] is not None for at in mention.positions.values() if at not in mention.key):
                self._stale.append(StaleRow(read, None, is_certain))
            return
        # Writing the value that is already there loses nothing, unless it is a number that both sides added to.
        overwritten = (
            write.columns[at]
            for at in sorted(places)
            if write.columns[at].id in edited
            and (_is_number(values[at]) or not is_same(values[at], found[0][write.columns[at].id]))
        )
        for column in write.table.columns.values() if write.verb == "delete" else overwritten:
            if column.id in edited:
                self._stale.append(StaleRow(read, column.name, column.id not in mention.uncertain))
                return

    def _refuse_if_it_matters(self, number: int, unclear: Iterable[int], expected: Callable[[int], Any]) -> None:
        """Raise UsageError if a column that the job may or may not mean to set no longer has its expected value."""
        for at in unclear:
            column = self._write.columns[at]
            if any(not is_same(row[column.id], expected(at)) for row in self._current_rows(number)):
                raise UsageError(
                    f"{self._write.table.name}.{column.name} no longer has, or was not read with, the value in this "
                    "row, and nothing shows whether the job means to set it. Pass the record itself, "
                    "`record | {...}`, or a dict of just the key and the columns to set."
                )

    def _unchanged_identities(self, number: int, places: set[int]) -> set[int]:
        """Return the places of identity columns that already hold their value, since even that value cannot be set."""
        columns, values = self._write.columns, self._write.rows[number]
        identities = (at for at in places if columns[at].is_identity)
        return {at for at in identities if all(values[at] == row[columns[at].id] for row in self._current_rows(number))}

    def _cell(self, baseline: Baseline, place: int) -> Any:
        mention, cells = baseline
        return UNKNOWN if (position := mention.written[place][1]) is None else cells[position]

    def _current_rows(self, number: int) -> Found:
        """Return the table's current rows with this row's key. The first call fetches them for the whole write."""
        if self._current is None:
            write, read = self._write, {id for each in self._baselines if each for id in each[0].positions}
            columns = [
                column for column in write.table.columns.values() if column.id in read or column in write.columns
            ]
            keys = set(map(self._key, range(len(write.rows))))
            self._current = current_rows(self._circumstances.connection, write.table, write.key, columns, keys)
        return self._current[self._key(number)]

    def _key(self, number: int) -> Cells:
        if baseline := self._baselines[number]:
            return key_of(baseline)
        key = self._write.rows[number][len(self._write.columns) :]
        return tuple(part.original if type(part) is Carried else part for part in key)


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def _grouped(write: Write, places: list[_Places], *, may_reorder: bool) -> list[Write]:
    """Split the write into one statement for each run of rows that set the same columns."""
    if places.count(places[0]) == len(places):
        return [_narrowed(write, places[0], write.rows)]
    pairs = list(zip(places, write.rows, strict=True))
    if may_reorder:
        pairs.sort(key=itemgetter(0))
    return [_narrowed(write, each, [row for _, row in alike]) for each, alike in groupby(pairs, itemgetter(0))]


def _narrowed(write: Write, places: _Places, rows: list[Cells]) -> Write:
    """Return a write of these rows that sets only the columns at `places`."""
    assigned = [write.columns[place] for place in places]
    if write.verb != "update" or len(places) == len(write.columns):
        return write._replace(rows=rows, assigned=assigned)
    kept = [*places, *range(len(write.columns), len(write.columns) + len(write.key))]
    narrow = list(map(itemgetter(*kept), rows)) if len(kept) > 1 else [(row[-1],) for row in rows]
    return write._replace(columns=assigned, rows=narrow, assigned=assigned, touched=write.columns)
