"""A user's PostgreSQL database. Nothing is set beyond a transaction, so a transaction pooler can sit in between."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.types.json import JsonbDumper

from batchwright.authoring.errors import UsageError
from batchwright.databases.address import Address
from batchwright.databases.arrays import array_literal
from batchwright.databases.connection import PAGE_ROWS, Connection, Guarded, Patience, Result, Table
from batchwright.databases.sql import Statement
from batchwright.databases.troubles import Blocked, Collision, InDoubt, Outage, Trouble

_DEFAULTS: dict[str, Any] = {"connect_timeout": 10, "application_name": "batchwright", "keepalives_idle": 30}
_OUTAGES = (errors.AdminShutdown, errors.CrashShutdown, errors.CannotConnectNow, errors.DiskFull)
_TABLE = """
SELECT oid, oid::regclass::text FROM pg_class, LATERAL (
    SELECT relname::text AS bare, (SELECT nspname FROM pg_namespace WHERE oid = relnamespace) || '.' || relname AS full
) AS names
WHERE relkind IN ('r', 'p', 'v', 'f')
  AND (lower(names.full) = lower($1) OR lower(bare) = lower($1) AND pg_table_is_visible(oid))
ORDER BY $1 IN (bare, names.full) DESC, bare = lower(bare) DESC
"""
# A cast to a domain would cut text to its length, so each column has the type under all its domains.
_COLUMNS = """
WITH RECURSIVE columns AS (
    SELECT attname, atttypid, attgenerated, attcollation FROM pg_attribute
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attname, typbasetype, attgenerated, attcollation FROM columns JOIN pg_type ON pg_type.oid = atttypid
    WHERE typtype = 'd'
)
SELECT attname, format_type(atttypid, -1), attgenerated <> '', NOT collisdeterministic
FROM columns JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_collation ON pg_collation.oid = attcollation
WHERE typtype <> 'd'
"""
_TABLE_NAMES = """
SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid) AND relname !~ '^pg_'
"""


class _Raw(Guarded, psycopg.Connection[tuple[Any, ...]]):
    pass


class PostgresConnection(Connection):
    raw: _Raw
    DRIVER_ERROR = psycopg.Error
    ALCHEMY_URL = "postgresql+psycopg://"
    ALCHEMY_OPTIONS = {"use_native_hstore": False}

    def __init__(self, address: Address, patience: Patience, lock_timeout_s: float) -> None:
        super().__init__(address, patience)
        try:
            given = psycopg.conninfo.conninfo_to_dict(address.target)
            self.raw = _Raw.connect(psycopg.conninfo.make_conninfo("", **(_DEFAULTS | given)), autocommit=True)
        except psycopg.Error as error:
            raise self._outage(error) from None
        self.raw.adapters.register_dumper(dict, JsonbDumper)
        self._settings = f"SET LOCAL lock_timeout = {max(1, round(lock_timeout_s * 1000))}"
        if self.fetch("SHOW synchronous_commit").rows == [("off",)]:  # the ledger must not record a commit that is lost
            self._settings += "; SET LOCAL synchronous_commit = on"

    @property
    def broken(self) -> bool:
        return self.raw.closed

    def fetch(self, sql: str, args: Sequence[Any] = ()) -> Result:
        with self.troubles(), psycopg.RawCursor(self.raw) as cursor:
            cursor.execute(sql.encode(), args or None, prepare=False)
            columns = [column.name for column in cursor.description or ()]
            return Result(columns, cursor.fetchall() if columns else [], max(cursor.rowcount, 0))

    def pages(self, statement: Statement) -> Iterator[Result]:
        self.fetch(f"DECLARE batchwright_rows NO SCROLL CURSOR FOR {statement.sql}", statement.args)
        while len((page := self.fetch(f"FETCH {PAGE_ROWS} FROM batchwright_rows")).rows) == PAGE_ROWS:
            yield page
        self.fetch("CLOSE batchwright_rows")
        yield page

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        with self.troubles(), psycopg.RawCursor(self.raw) as cursor:
            cursor.executemany(sql.encode(), rows)
            return max(cursor.rowcount, 0)

    def begin(self, *, write: bool, wait: bool = True) -> None:
        self.fetch(f"BEGIN ISOLATION LEVEL REPEATABLE READ{'' if write else ' READ ONLY'}; {self._settings}")

    def commit(self) -> None:
        try:
            self.fetch("COMMIT")
        except Outage as outage:
            raise InDoubt(str(outage)) from None

    def rollback(self) -> None:
        if not self.broken and self.raw.info.transaction_status is not TransactionStatus.IDLE:
            try:
                self.raw.execute("ROLLBACK", prepare=False)
            except psycopg.Error:
                self.raw.close()

    def check_usable(self) -> None:
        if self.raw.info.transaction_status is not TransactionStatus.INTRANS:
            raise UsageError(
                "PostgreSQL gave up the transaction after an error that job code caught. "
                "Let the error propagate, or call ctx.fail for its record."
            )

    def has_written(self) -> bool:
        return self.fetch("SELECT txid_current_if_assigned()").rows != [(None,)]

    @contextmanager
    def reading_only(self) -> Iterator[None]:
        self.fetch("SAVEPOINT batchwright_read; SET LOCAL transaction_read_only = on")
        yield
        self.fetch("ROLLBACK TO batchwright_read; RELEASE batchwright_read")

    def describe(self, table: str) -> Table | list[str]:
        found = self.fetch(_TABLE, [table]).rows
        if not found:
            return [name for (name,) in self.fetch(_TABLE_NAMES).rows]
        columns = self.fetch(_COLUMNS, [found[0][0]]).rows
        generated = frozenset(name for name, _, is_generated, _ in columns if is_generated)
        loose = frozenset(name for name, _, _, is_loose in columns if is_loose)
        return Table(found[0][1], {name: kind for name, kind, _, _ in columns}, generated, loose)

    def key_types(self, statement: Statement) -> list[str]:
        with self.troubles(), psycopg.RawCursor(self.raw) as cursor:
            cursor.execute(f"SELECT * FROM ({statement.sql}) AS keys LIMIT 0".encode(), statement.args or None)
            oids = [column.type_code for column in cursor.description or ()]
        return [self.fetch("SELECT format_type($1, -1)", [oid]).rows[0][0] for oid in oids]

    def among(self, columns: list[str], types: list[str], keys: list[Any], first: int) -> tuple[str, list[Any]]:
        # The casts give each key back its column's own type: a `real` compared as a double would never match.
        arrays = [f"${number}::{kind}[]" for number, kind in enumerate(types, first)]
        if len(columns) == 1:
            return f"{columns[0]} = ANY({arrays[0]})", [array_literal(keys) or keys]
        parts = [list(part) for part in zip(*keys, strict=True)]
        return f"({', '.join(columns)}) IN (SELECT * FROM unnest({', '.join(arrays)}))", parts

    def scans(self, statement: Statement) -> bool:
        self.fetch("SAVEPOINT batchwright_plan; SET LOCAL enable_seqscan = off")  # it scans a small table by choice
        plan = self.fetch(f"EXPLAIN {statement.sql}", statement.args).rows
        self.fetch("ROLLBACK TO batchwright_plan")
        return not any("Index Cond" in line or "TID Cond" in line for (line,) in plan)

    def translate(self, error: Exception) -> Trouble | None:
        if isinstance(error, errors.SerializationFailure | errors.DeadlockDetected):
            return Collision(str(error).partition("\n")[0])
        if isinstance(error, errors.LockNotAvailable):
            return Blocked()
        if self.broken or isinstance(error, _OUTAGES):
            with suppress(psycopg.Error):
                self.raw.close()
            return self._outage(error)
        return None

    def _outage(self, error: Exception) -> Outage:
        cause = str(error).strip().partition("\n")[0]
        return Outage(f"The database {self.address.url} cannot be reached: {cause}")
