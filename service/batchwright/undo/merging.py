"""Merging the changes that several transactions made to one row."""

from typing import Any

from msgspec import Struct

from batchwright_events.changes import Action, ChangedRows, RowShape, differs

Place = tuple[int, int, int]  # The parts are a change set's number, a group's index in it, and a row's index in that.


class NetChange(Struct):
    """The net effect of all that a job did to one row. An update has only the key and the changed columns."""

    shape: RowShape
    place: Place  # The row is undone when this change's turn comes.
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    interrupted: list[str] = []  # Somebody else edited these columns between two of the job's changes.

    @property
    def action(self) -> Action:
        return "inserted" if self.before is None else "deleted" if self.after is None else "updated"

    @property
    def first_key(self) -> list[Any]:
        return self._key_in(self.before or self.after or {})

    @property
    def last_key(self) -> list[Any]:
        return self._key_in(self.after or self.before or {})

    def _key_in(self, row: dict[str, Any]) -> list[Any]:
        return [row[name] for name in self.shape.columns[: self.shape.key_size]]


def change_of(group: ChangedRows, shape: RowShape, place: Place) -> NetChange:
    before, after = (dict(zip(group.columns, row, strict=True)) if row else None for row in group.row(place[2]))
    if before and after:
        unchanged = {name for name in group.columns[group.key_size :] if not differs(before[name], after[name])}
        before, after = ({name: row[name] for name in row if name not in unchanged} for row in (before, after))
    return NetChange(shape, place, before, after)


def merged(earlier: NetChange, later: NetChange) -> NetChange | None:
    """Return the net effect of both changes, or None if together they leave nothing to undo."""
    if (earlier.after is None) != (later.before is None):  # Somebody else deleted the row, or put it back.
        return later
    if earlier.before is None and later.after is None:
        return None
    wrote, found = earlier.after or {}, later.before or {}
    kept_by_database = {*later.shape.automatic, *later.shape.derived, *later.shape.generated}
    edited = {name for name in wrote.keys() & found.keys() - kept_by_database if differs(wrote[name], found[name])}
    if later.after is None:
        # The row comes back with what somebody else had made of it.
        edited.update(earlier.interrupted)
        first = {name: value for name, value in (earlier.before or {}).items() if name in found and name not in edited}
        return NetChange(later.shape, later.place, found | first, None)
    before = None if earlier.before is None else found | earlier.before
    interrupted = sorted({*earlier.interrupted, *edited})
    change = NetChange(earlier.shape, earlier.place, before, wrote | later.after, interrupted)
    if earlier.after is None and before and change.after:  # The row was deleted, and another took its key.
        names = [name for name in before if name in change.after and name not in earlier.shape.generated]
        change.before, change.after = ({name: row[name] for name in names} for row in (before, change.after))
    return change
