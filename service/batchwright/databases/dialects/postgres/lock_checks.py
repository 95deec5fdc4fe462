"""Refusing a transaction whose locks would not protect what its code takes them for.

Code that takes a lock and then reads expects to see what the lock's last holder wrote. At REPEATABLE READ it does not.
READ COMMITTED would show that, and would also let edits be overwritten. So the job's author has to choose.
"""

import re
from collections.abc import Iterator, Sequence, Set
from enum import Enum, auto
from typing import NamedTuple, NoReturn

from batchwright.databases.dialect import Connection
from batchwright.databases.dialects.postgres.locking_functions import ANY_LOCK, ROW_LOCK, LockingFunctions, words_in
from batchwright.databases.errors import IneffectiveLock
from batchwright.databases.sql import Effect, Parsed
from batchwright_events.messages import truncate

_ADVISORY_LOCKS = {
    f"pg_{tries}advisory_{scope}lock{mode}"
    for tries in ("", "try_")
    for scope in ("", "xact_")
    for mode in ("", "_shared")
}
_UNLOCKS = ("pg_advisory_unlock", "pg_advisory_unlock_shared", "pg_advisory_unlock_all")
_UPDATING = {"UPDATE", "UPSERT", "set", "delete"}  # These are verbs of the write helpers, and words of statements.
_LOCKED_ALIASES = re.compile(r"\bfor\s+[a-z\s]*(?:update|share)\s+of\s(.*)", re.DOTALL)
# Each row has the table, or NULL for an advisory lock, and the modes in which the transaction has locked it.
_HELD = """
SELECT lower(relname), string_agg(mode, ' ') FROM pg_locks LEFT JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND (locktype = 'advisory' OR relname IS NOT NULL) GROUP BY relation, relname
"""
_WHOLE_TABLE_MODES = {"ShareLock", "ShareRowExclusiveLock", "ExclusiveLock", "AccessExclusiveLock"}


class _Kind(Enum):
    CERTAIN = auto()  # The statement itself takes an advisory lock, or locks a table.
    ROWS = auto()
    BY_FUNCTION = auto()


class _PossibleLock(NamedTuple):
    statement: Parsed
    kind: _Kind


def check_reads_after_locks(connection: Connection, statements: Sequence[Parsed], functions: LockingFunctions) -> None:
    """Raise IneffectiveLock if a transaction at REPEATABLE READ has read after taking a lock.

    The statements' texts show where that may have happened, and the locks that the server lists show where it has.
    """
    if not (possible := list(_locks_before_reads(statements, functions))):
        return
    if not connection.is_borrowed:
        connection.check_constraints()  # A deferred trigger takes its lock only now.
    held = [(table, set(modes.split())) for table, modes in connection.fetch(_HELD).rows]
    # Where holders write the row that they lock, REPEATABLE READ itself notices that the lock has changed hands.
    with_locked_rows = {table for table, modes in held if "RowShareLock" in modes}
    only_locked = with_locked_rows - {table for table, modes in held if "RowExclusiveLock" in modes}
    not_updated = only_locked | (with_locked_rows - _names_in_updates(statements))
    has_function_locked = any(map(functions.may_lock_rows_of, only_locked)) or any(
        table is None or (modes & _WHOLE_TABLE_MODES and functions.may_lock_whole(table)) for table, modes in held
    )
    for statement, kind in possible:
        if kind is _Kind.BY_FUNCTION and has_function_locked:
            _refuse(f"A function or trigger behind {_quoted(statement)}")
        if kind is _Kind.CERTAIN or (kind is _Kind.ROWS and not_updated & _locked_names(statement)):
            _refuse(_quoted(statement))


def check_no_early_unlock(statements: Sequence[Parsed]) -> None:
    """Raise IneffectiveLock if the transaction has let go of an advisory lock after a write."""
    has_written = False
    for statement in statements:
        if has_written and not statement.names.isdisjoint(_UNLOCKS):
            raise IneffectiveLock(
                f"{_quoted(statement)} lets go of a lock before the chunk commits, so the next holder would miss the "
                "chunk's writes. This was not committed. Use pg_advisory_xact_lock, which lasts until the commit."
            )
        has_written |= statement.effect is Effect.WRITES


def _locks_before_reads(statements: Sequence[Parsed], functions: LockingFunctions) -> Iterator[_PossibleLock]:
    earlier: dict[str, _PossibleLock] = {}
    for statement in statements:
        names = _names_that_may_call(statement)
        earlier.pop(statement.text, None)  # A loop that only takes one lock after another reads nothing under them.
        if earlier and (_is_query(statement) or not functions.may_read.isdisjoint(names)):
            yield from earlier.values()
            earlier = {}
        if not functions.may_read_after_lock.isdisjoint(names):
            yield _PossibleLock(statement, _Kind.BY_FUNCTION)
        if kind := _own_lock(statement) or (None if functions.may_lock.isdisjoint(names) else _Kind.BY_FUNCTION):
            earlier[statement.text] = _PossibleLock(statement, kind)
            if statement.verb == "DO" and functions.reads_after_lock(statement.text.lower()):
                yield earlier[statement.text]


def _own_lock(statement: Parsed) -> _Kind | None:
    is_in_block = statement.verb == "DO" and re.search(ANY_LOCK, statement.text.lower())
    if is_in_block or statement.verb == "LOCK" or not statement.names.isdisjoint(_ADVISORY_LOCKS):
        return _Kind.CERTAIN
    return _Kind.ROWS if "for" in statement.names and re.search(ROW_LOCK, statement.text.lower()) else None


def _is_query(statement: Parsed) -> bool:
    """Tell whether the statement itself looks for rows, as an UPDATE or a DELETE does too."""
    return {"select", "from"} <= statement.names or statement.verb in ("UPDATE", "DELETE", "MERGE", "WITH", "DO")


def _names_that_may_call(statement: Parsed) -> Set[str]:
    """Return names among which are the functions that the statement calls and the tables that it writes to."""
    if statement.verb == "DO":
        return words_in(statement.text.lower())
    return statement.names if statement.effect is Effect.WRITES or statement.may_change_settings else frozenset()


def _locked_names(statement: Parsed) -> Set[str]:
    """Return names among which are the tables whose rows the statement locks."""
    text = statement.text.lower().replace('"', "")
    if not (listed := _LOCKED_ALIASES.search(text)):
        return statement.names
    aliases = words_in(listed[1])
    return aliases | {table for table, alias in re.findall(r"(\w+)\s+(?:as\s+)?(?=(\w+))", text) if alias in aliases}


def _names_in_updates(statements: Sequence[Parsed]) -> set[str]:
    """Return names among which are the tables whose rows the statements update or delete."""
    return {name for each in statements if {each.verb, *each.names} & _UPDATING for name in each.names}


def _quoted(statement: Parsed) -> str:
    return f"`{truncate(' '.join(statement.text.split()), 100)}`"


def _refuse(taker: str) -> NoReturn:
    raise IneffectiveLock(
        f"{taker} takes a lock, and a read after it would miss what the lock's last holder wrote. So this was not "
        "committed. If no read relies on the lock, run `batchwright change JOB --isolation-level repeatable-read`. "
        "Otherwise give read-committed, which cannot be undoable. Then resume."
    )
