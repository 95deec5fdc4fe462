"""Having an INSERT, UPDATE or DELETE return one more column, its mark, with the key of each row that it writes."""

from typing import NamedTuple

from batchwright.databases.dialect import Dialect
from batchwright.databases.dialects.postgres.schema import exact
from batchwright.databases.observing.schema import TrackedTable
from batchwright.databases.recording.targets import Target, alias_of, clause_starts


class Marked(NamedTuple):
    sql: str
    assigned: frozenset[str] | None  # An UPDATE sets these columns, and any other statement has None.
    may_move: bool  # Each mark has the row's earlier key in front of its present one.


def with_marks(sql: str, target: Target, table: TrackedTable, dialect: Dialect) -> Marked | None:
    """Return the statement with the mark as its last result column, or None if that would alter its other results."""
    starts, names = clause_starts(target), [dialect.quote(column.name) for column in table.key]
    alias = alias_of(target)
    key = [exact(column, f"{alias}.{name}") for column, name in zip(table.key, names, strict=True)]
    end = starts.get("RETURNING", len(sql))
    head, returning = sql[:end], f"{sql[end:]}, " if "RETURNING" in starts else "\nRETURNING "
    sets_key = not target.assigned.isdisjoint(column.name.lower() for column in table.key)
    assigned = target.assigned if target.action == "updated" else None
    if not (may_move := assigned is not None and (sets_key or not table.has_key)):
        return Marked(f"{head}{returning}json_build_array({', '.join(key)})::text", assigned, may_move)
    if returning.upper().split()[1:2] == ["*,"] or "CURRENT OF" in sql.upper():
        return None
    # RETURNING shows only the new row, so the old key comes from joining the table to itself.
    olds = [f"batchwright_key_{place}" for place in range(len(names))]
    selected = ", ".join(f"{name} AS {old}" for name, old in zip(names, olds, strict=True))
    joined = " AND ".join(f"{old} = {alias}.{name}" for name, old in zip(names, olds, strict=True))
    where = starts.get("WHERE", end)
    condition = f"({sql[where + len('WHERE') : end]}\n) AND " if "WHERE" in starts else ""
    source = f"(SELECT {selected} FROM {table.table.quoted}) AS batchwright_earlier"
    head = f"{sql[:where]}\n{',' if 'FROM' in starts else 'FROM'} {source} WHERE {condition}{joined} "
    old_key = [exact(column, old) for column, old in zip(table.key, olds, strict=True)]
    return Marked(f"{head}{returning}json_build_array({', '.join([*old_key, *key])})::text", assigned, may_move)
