"""What an undoable job may not do, since it could not be taken back."""

from typing import NoReturn

from batchwright.authoring.errors import NotUndoable
from batchwright.databases.observing.observer import Observed
from batchwright.databases.observing.schema import Schema, TrackedTable
from batchwright.databases.recording.targets import Target
from batchwright.databases.sql import Parsed
from batchwright_events.messages import truncate

_PLAIN_STATEMENTS = "Use ctx.db's helpers, an ORM, or a plain INSERT, UPDATE or DELETE on the table"


def check_statement(target: Target | None, table: TrackedTable | None, obstacle: str) -> None:
    if table and table.is_temporary and not obstacle:
        return
    if obstacle:
        _refuse(obstacle, _PLAIN_STATEMENTS)
    if target and not table:
        _refuse(f"write to {target.table}, which is no table of the job's database", "Check the table's name")
    if table and table.obstacle:
        _refuse(f"write to {table.name}: {table.obstacle}", "Write to an ordinary table")
    if table and not table.has_key:
        _refuse_keyless(table.name)


def check_observed(observed: Observed, keyless: list[str]) -> None:
    for table in keyless:
        _refuse_keyless(table)
    for unseen in observed.unseen:
        if unseen.cause:
            _refuse(f"follow what {unseen.cause} did to {unseen.table}", _PLAIN_STATEMENTS)


def check_triggers(schema: Schema, observed: Observed) -> None:
    """Refuse a write that fires a trigger whose assignments are unknown, since an undo might make them twice."""
    written = {images.table.name for images in observed.images} | {unseen.table for unseen in observed.unseen}
    for trigger in schema.triggers:
        if trigger.hides_assignments and (table := schema.tracked(trigger.table_id).name) in written:
            _refuse(
                f"write to {table}, whose trigger builds SQL for EXECUTE and so does not show which columns it sets",
                "Write the trigger's UPDATE as a plain statement",
            )


def check_not_contested(columns: list[str]) -> None:
    if columns:
        raise NotUndoable(
            f"An undoable job cannot set {columns[0]} in a transaction that also fires the trigger that keeps it, "
            "since an undo could not tell the two apart. Leave the column to the trigger, or set it in another job."
        )


def creates_temporary(statement: Parsed) -> bool:
    words = statement.text.upper().split()
    start = words.index("INTO") + 1 if "INTO" in words and statement.verb != "CREATE" else 1
    is_temporary = not {"TEMP", "TEMPORARY"}.isdisjoint(words[start : start + 2])
    return is_temporary and "TRIGGER" not in words[:4]


def refuse_ddl(statement: Parsed) -> NoReturn:
    remedy = "Use DELETE" if statement.verb == "TRUNCATE" else "Change the schema before the job"
    _refuse(f"run {truncate(' '.join(statement.text.split()), 100)}", remedy)


def _refuse_keyless(table: str) -> NoReturn:
    _refuse(f"change rows of {table} that have no key by which to find them again", "Give the table a primary key")


def _refuse(what: str, remedy: str) -> NoReturn:
    raise NotUndoable(f"An undoable job cannot {what}. {remedy}, or run the job without undoable.")
