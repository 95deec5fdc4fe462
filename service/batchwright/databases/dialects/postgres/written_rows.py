"""Finding a transaction's written rows from its statements' marks, and accounting for all that the server counted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from batchwright.databases.dialects.postgres.schema import PostgresSchema
from batchwright.databases.observing.observer import NULL_KEY, Images, TouchedRows, Unseen
from batchwright.databases.observing.schema import ForeignKey, Schema, TrackedTable
from batchwright.databases.types import Cells

_decode_keys = msgspec.json.Decoder(list[tuple[int | str | None, ...]]).decode


class Marks(NamedTuple):
    """The keys that one statement returned, each as a JSON array."""

    table_id: str
    assigned: frozenset[str] | None
    may_move: bool
    marks: Sequence[str]


class Tallies(NamedTuple):
    """The rows that the server counted, by table id and action. `suspect` names a statement that marks none."""

    counts: dict[str, Counter[str]]
    suspect: str


class WrittenRows:
    """The images of the marked rows, and of the rows that foreign keys lead to from those."""

    def __init__(
        self,
        schema: PostgresSchema,
        past: str,
        marks: list[Marks],
        tallies: list[Tallies],
        *,
        has_called_function: bool,
        needs_whole_rows: bool,
    ) -> None:
        self._schema, self._past, self._has_called_function = schema, past, has_called_function
        self._counted: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._causes: dict[str, str] = {}
        for each in tallies:
            for id, counts in each.counts.items():
                self._counted[id] += counts
                self._causes |= {id: each.suspect} if each.suspect else {}
        self._explained: Counter[str] = Counter()
        self._slack: Counter[str] = Counter()  # A marked row may have been written once more without a mark.
        self._touched: defaultdict[str, TouchedRows[Cells]] = defaultdict(TouchedRows)
        self._recreated: defaultdict[str, set[Cells]] = defaultdict(set)  # These may have been deleted and put back.
        for statement in marks:
            self._touch(statement)
        self._marked = Counter(self._explained)
        tables: Iterator[TrackedTable] = map(schema.tracked, self._touched)
        if not needs_whole_rows and not any(map(self._excess, self._counted)):
            tables = (_narrowed(schema, table, marks) for table in tables)
        self.images = [self._read(table, self._touched[table.table.id]) for table in tables]
        waiting = list(self.images)
        while waiting:
            images = waiting.pop(0)
            for key in schema.parents_of(images.table.table.id):
                if self._excess(key.parent) > 0 and (parents := self._parents(images, key)):
                    waiting.append(parents)
                    self.images.append(parents)
            for key in schema.children_of(images.table.table.id):
                if self._excess(key.child) > 0 and (children := self._children(images, key)):
                    waiting.append(children)
                    # Children are deleted before their parents, and inserted after them.
                    self.images.insert(len(self.images) if None in children.before else 0, children)

    def unseen(self) -> Iterator[Unseen]:
        """Yield the writes that are not among the images, and those that contradict them."""
        triggers = [each for each in self._schema.triggers if each.table_id in self._counted and each.may_write]
        for id, counted in self._counted.items():
            table, seen = self._schema.tracked(id), self._seen(id)
            if id in self._touched and self._touched[id].has_null_key():
                yield Unseen(table.name, {}, NULL_KEY)
            elif table.has_key and (seen["inserted"] > counted["inserted"] or seen["deleted"] > counted["deleted"]):
                yield Unseen(table.name, {}, "an upsert or a trigger that changes a key")
            elif id in self._causes or self._excess(id) > self._slack[id]:
                is_named = any(table.table.name.lower() in each.tables_written for each in triggers)
                is_by_trigger = is_named or (triggers and not self._has_called_function)
                cause = self._causes.get(id, "" if is_by_trigger else "a function, a rule or the driver itself")
                yield Unseen(table.name, self._unexplained(id, seen), cause)

    def _touch(self, statement: Marks) -> None:
        id, keys = statement.table_id, _decode_keys(f"[{','.join(statement.marks)}]")
        touched, size = self._touched[id], len(keys[0]) // 2
        self._explained[id] += len(keys)
        if statement.assigned is None and self._counted[id]["deleted"]:
            self._recreated[id].update(keys)
        if statement.may_move:
            moves = [(both[:size], both[size:]) for both in keys]
            keys = [old for old, _ in moves]
            touched.touch(keys, keys)
            touched.move(moves)
            # The server counts a row that moves to another partition twice.
            self._slack[id] += sum(old != new for old, new in moves) if self._counted[id]["inserted"] else 0
        else:
            touched.touch(keys, keys)

    def _read(self, table: TrackedTable, touched: TouchedRows[Cells]) -> Images:
        firsts, displaced = [*touched.firsts.values(), *touched.displaced], [None] * len(touched.displaced)
        if firsts == list(touched.firsts):
            return self._schema.read_twice(table, list(touched.firsts), self._past)
        if None in firsts:
            found = iter(self._schema.read(table, list(filter(None, firsts)), past=self._past))
            before = [next(found) if key else None for key in firsts]
        else:
            before = self._schema.read(table, firsts, past=self._past)  # type: ignore[arg-type]
        return Images(table, before, self._schema.read(table, list(touched.firsts)) + displaced)

    def _children(self, parents: Images, key: ForeignKey) -> Images | None:
        """Find the unmarked rows that changed along with their parents, through a cascade or a trigger."""
        child = self._schema.tracked(key.child)
        replaced, added = _changed_references(parents, key, self._recreated[key.parent])
        if replaced and key.cascades and not self._has_called_function:
            self._slack[key.child] += self._marked[key.child]
        if child.obstacle:
            self._causes |= {key.child: f"a cascade, since {child.obstacle},"} if replaced and key.cascades else {}
            return None
        by, size = [child.columns[at] for at in child.places_of(key.columns)], len(child.key)
        touched = self._touched[key.child]
        known = {*touched.firsts.values(), *touched.displaced}
        old = [
            row for row in self._schema.select(child, by, list(replaced), past=self._past) if row[:size] not in known
        ]
        if old and not child.has_key and self._counted[key.child]["updated"]:
            self._causes[key.child] = "a cascade into a table with no key"
            return None
        keys = [_key_after_cascade(child, key, row, replaced) for row in old]
        pairs = [pair for pair in zip(old, self._schema.read(child, keys), strict=True) if pair[0] != pair[1]]
        if added and child.has_key and self._counted[key.child]["inserted"]:
            taken = {*touched.firsts, *keys}
            new = [row for row in self._schema.select(child, by, added) if row[:size] not in taken]
            earlier = self._schema.read(child, [row[:size] for row in new], past=self._past)
            pairs += [(None, now) for was, now in zip(earlier, new, strict=True) if was is None]  # type: ignore[misc]
        last, first = ([(pair[side] or pair[1 - side] or ())[:size] for pair in pairs] for side in (1, 0))
        touched.touch(last, first)
        self._explained[key.child] += len(pairs)
        self._marked[key.child] += len(pairs)
        return Images(child, [was for was, _ in pairs], [now for _, now in pairs]) if pairs else None

    def _parents(self, children: Images, key: ForeignKey) -> Images | None:
        """Find the unmarked rows in which the children's triggers have changed something, such as a total."""
        parent = self._schema.tracked(key.parent)
        assignments = (each for t in self._schema.triggers if t.table_id == key.child for each in t.assignments)
        is_kept = key.parent != key.child and any(each.table == parent.table.name.lower() for each in assignments)
        if not is_kept or parent.obstacle or not parent.has_key or self._has_called_function:
            return None
        references = set(children.table.values_at(key.columns, list(filter(None, children.before + children.after))))
        by, size = [parent.columns[at] for at in parent.places_of(key.parent_columns)], len(parent.key)
        touched = self._touched[key.parent]
        known = {*touched.firsts, *touched.firsts.values(), *touched.displaced}
        found = self._schema.select(parent, by, list(references), past=self._past)
        old = [row for row in found if row[:size] not in known]
        now = self._schema.read(parent, [row[:size] for row in old])
        pairs = [(was, row) for was, row in zip(old, now, strict=True) if row and was != row]
        keys = [was[:size] for was, _ in pairs]
        touched.touch(keys, keys)
        self._explained[key.parent] += len(pairs)
        return Images(parent, [was for was, _ in pairs], [row for _, row in pairs]) if pairs else None

    def _excess(self, table_id: str) -> int:
        return (self._counted[table_id].total() if table_id in self._counted else 0) - self._explained[table_id]

    def _seen(self, table_id: str) -> Counter[str]:
        seen: Counter[str] = Counter()
        for table, before, after in self.images:
            if table.table.id == table_id and (None in before or None in after):
                seen["inserted"] += sum(was is None and now is not None for was, now in zip(before, after, strict=True))
                seen["deleted"] += sum(now is None and was is not None for was, now in zip(before, after, strict=True))
        return seen

    def _unexplained(self, table_id: str, seen: Counter[str]) -> Counter[str]:
        """Share out the writes that no image explains among the actions."""
        excess, counts = self._excess(table_id), Counter[str]()
        for action in ("inserted", "deleted", "updated"):
            counts[action] = min(excess - counts.total(), self._counted[table_id][action] - seen[action])
        return +counts


def _narrowed(schema: Schema, table: TrackedTable, marks: list[Marks]) -> TrackedTable:
    """Leave out the columns that cannot have changed, where a table without triggers has only been updated."""
    id, names = table.table.id, set[str]()
    for statement in marks:
        if statement.table_id == id:
            if not statement.assigned:
                return table
            names |= statement.assigned
    if not names <= set(map(str.lower, table.table.columns)) or any(each.table_id == id for each in schema.triggers):
        return table
    names.update(name.lower() for key in schema.children_of(id) for name in key.parent_columns)
    others = [each for each in table.columns[len(table.key) :] if each.is_generated or each.name.lower() in names]
    return table._replace(columns=[*table.key, *others])


def _changed_references(
    parents: Images, key: ForeignKey, recreated: set[Cells]
) -> tuple[dict[Cells, Cells | None], list[Cells]]:
    """Return the referenced values that are gone, each with what replaced it, and those of the new rows."""
    places, replaced, added = parents.table.places_of(key.parent_columns), {}, []
    for rows in zip(parents.before, parents.after, strict=True):
        old, new = (tuple([row[at] for at in places]) if row else None for row in rows)
        if old and (old != new or (rows[1] or ())[: len(parents.table.key)] in recreated):
            replaced[old] = new
        elif new and not old:
            added.append(new)
    return replaced, added


def _key_after_cascade(child: TrackedTable, key: ForeignKey, row: Cells, replaced: dict[Cells, Cells | None]) -> Cells:
    places, cells = child.places_of(key.columns), list(row)
    for at, value in zip(places, replaced.get(tuple([row[at] for at in places])) or (), strict=False):
        cells[at] = value
    return tuple(cells[: len(child.key)])
