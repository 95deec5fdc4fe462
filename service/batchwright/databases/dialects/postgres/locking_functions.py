"""What the sources of the database's functions show: which take a lock, which read, and which tables may call them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from batchwright.databases.dialect import Connection
from batchwright.databases.dialects.postgres.catalogue import CASCADES, FUNCTION_SOURCE

# Python and PostgreSQL both read these patterns, in text that is in lower case.
ROW_LOCK = r"\Wfor\s+(no\s+key\s+update|update|key\s+share|share)(\W|$)"
_TABLE_LOCK = r"(^|;|'|begin|then|else|loop)\s*lock\s"
ANY_LOCK = rf"{ROW_LOCK}|{_TABLE_LOCK}|pg_(try_)?advisory_(xact_)?lock"
QUERY = r"\b(select|perform)\b[^;]*\bfrom\b|\bdelete\s+from\b|\bmerge\s+into\b|\bupdate\s[^;]*\bset\b"
_REMARK = re.compile(r"--[^\n]*|/\*.*?\*/|\braise\s+\w*\s*'[^']*'", re.DOTALL)
_WORD = re.compile(r'"([^"]+)"|(\w+)')
_FUNCTIONS = f"SELECT lower(proname) AS name, lower({FUNCTION_SOURCE}) AS source FROM pg_proc WHERE oid >= 16384"
_ONE_THAT_MATCHES = f"SELECT name FROM ({_FUNCTIONS}) AS functions WHERE source ~ $1 LIMIT 1"
# Each row has a table or a view, and something that a write to it may set off. None of this waits for a table's lock.
_LINKS = f"""
SELECT DISTINCT lower(relname), lower(target) FROM pg_class JOIN (
    SELECT tgrelid, tgfoid::regproc::text FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D'
    UNION ALL SELECT adrelid, refobjid::regproc::text FROM pg_attrdef
        JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, pg_attrdef.oid, 'pg_proc'::regclass)
    UNION ALL SELECT inhparent, inhrelid::regclass::text FROM pg_inherits
    UNION ALL SELECT confrelid, conrelid::regclass::text FROM pg_constraint WHERE {CASCADES}
    UNION ALL SELECT ev_class, refobjid::regclass::text FROM pg_rewrite
        JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, pg_rewrite.oid, 'pg_class'::regclass)
) AS links (table_id, target) ON pg_class.oid = table_id WHERE pg_class.oid >= 16384
"""


class LockingFunctions:
    """Each set has, in lower case, the functions whose call may do a thing, and the tables whose writes may."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @cached_property
    def may_lock(self) -> set[str]:
        is_worth_reading = self._connection.fetch(_ONE_THAT_MATCHES, [ANY_LOCK]).rows
        return self._with_callers(self._matching(ANY_LOCK)) if is_worth_reading else set()

    @cached_property
    def may_read(self) -> set[str]:
        return self._with_callers(self._matching(QUERY))

    @cached_property
    def may_read_after_lock(self) -> set[str]:
        if not self.may_lock:
            return set()
        in_source = {name for name, source in self._sources if name in self.may_lock and self.reads_after_lock(source)}
        # A table may have one trigger that locks, and another that reads.
        in_two_triggers = {table for table, _ in self._links if table in self.may_lock} & self.may_read
        return self._with_callers(in_source | in_two_triggers)

    def reads_after_lock(self, source: str) -> bool:
        """Tell whether the body of a function, or of a DO block, may read after a statement that takes a lock."""
        has_locked = False
        for statement in source.split(";"):
            words = words_in(statement)
            if has_locked and (re.search(QUERY, statement) or not self.may_read.isdisjoint(words)):
                return True
            has_locked |= bool(re.search(ANY_LOCK, statement)) or not self.may_lock.isdisjoint(words)
        return False

    def may_lock_rows_of(self, table: str) -> bool:
        return table in self._named_in_row_locks

    def may_lock_whole(self, table: str) -> bool:
        """A statement that is built for EXECUTE may lock any table."""
        return not self._named_in_table_locks.isdisjoint((table, "execute"))

    @cached_property
    def _named_in_row_locks(self) -> set[str]:
        return self._words_beside(ROW_LOCK)

    @cached_property
    def _named_in_table_locks(self) -> set[str]:
        return self._words_beside(_TABLE_LOCK)

    @cached_property
    def _sources(self) -> list[tuple[str, str]]:
        return [(name, _REMARK.sub(" ", source)) for name, source in self._connection.fetch(_FUNCTIONS).rows]

    @cached_property
    def _links(self) -> list[tuple[str, str]]:
        return [(table, target) for table, target in self._connection.fetch(_LINKS).rows]

    @cached_property
    def _callers(self) -> dict[str, set[str]]:
        callers: defaultdict[str, set[str]] = defaultdict(set)
        for name, text in [*self._sources, *self._links]:
            for word in words_in(text):
                callers[word].add(name)
        return callers

    def _matching(self, pattern: str) -> set[str]:
        return {name for name, source in self._sources if re.search(pattern, source)}

    def _words_beside(self, pattern: str) -> set[str]:
        statements = (each for _, source in self._sources for each in source.split(";"))
        return {word for each in statements if re.search(pattern, each) for word in words_in(each)}

    def _with_callers(self, names: Iterable[str]) -> set[str]:
        found, waiting = set(names), list(names)
        while waiting:
            further = self._callers.get(waiting.pop(), set()) - found
            found |= further
            waiting += further
        return found


def words_in(text: str) -> set[str]:
    return {quoted or bare for quoted, bare in _WORD.findall(text)}
