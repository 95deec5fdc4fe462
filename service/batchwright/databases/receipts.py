"""Receipts: how a write to the user's database happens exactly once, though the ledger is elsewhere.

One transaction cannot cover both the user's database and the ledger. So a worker puts everything that it is about to
report into a receipt, and commits the receipt with its writes. If the report arrives, the receipt is not needed.

If it does not, the engine cannot know whether the worker committed, or is about to. It settles the question by
inserting a *void* receipt under the same key. The primary key lets only one of the two exist:

- the void goes in: the attempt has not committed and now never can, so its work runs again under a new id;
- the void meets a receipt: the attempt committed, and the receipt is recorded in place of the report.

An attempt may commit several transactions, so the key has a `part`: 0 for a step or its first chunk, else the
number of the request that the transaction began with.
Voids stay for good, since a frozen worker may wake at any time.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from batchwright.databases.address import Dialect
from batchwright.databases.connection import RECEIPTS, Connection
from batchwright.databases.pool import Pool
from batchwright.databases.sql import placeholder
from batchwright.databases.troubles import Fatal, Superseded

# A worker that froze between its receipt and its commit would block the void for ever.
_BOUND_IDLING = "set_config('idle_in_transaction_session_timeout', '10s', true)"


class Receipt(NamedTuple):
    attempt: str
    part: int
    job: str
    position: int
    report: bytes | None  # None makes it void


def definition(dialect: Dialect) -> str:
    binary, suffix = ("BLOB", " WITHOUT ROWID") if dialect == "sqlite" else ("BYTEA", "")
    return (
        f"CREATE TABLE IF NOT EXISTS {RECEIPTS} (attempt TEXT NOT NULL, part BIGINT NOT NULL, job TEXT NOT NULL, "
        f"position BIGINT NOT NULL, report {binary}, PRIMARY KEY (attempt, part)){suffix}"
    )


def prepare(pool: Pool) -> None:
    """Before a job's first write. On SQLite the table is made in the writer's own transaction, which has the lock."""
    if pool.address.dialect == "sqlite":
        return
    with closing(pool.connect()) as connection:
        try:
            if not _exists(connection):
                _create(connection)
            connection.fetch(f"EXPLAIN {_insert('postgres')} RETURNING report", Receipt("", 0, "", 0, None))
        except connection.DRIVER_ERROR as error:
            raise _unusable(connection, error) from None


def write(connection: Connection, receipt: Receipt) -> None:
    try:
        if connection.address.dialect == "sqlite":
            connection.fetch(definition("sqlite"))
            inserted = connection.fetch(_insert("sqlite"), receipt).changed
        else:
            inserted = connection.fetch(f"{_insert('postgres')} RETURNING {_BOUND_IDLING}", receipt).changed
    except connection.DRIVER_ERROR as error:
        raise _unusable(connection, error) from None
    if not inserted:
        raise Superseded


def settle(pool: Pool, voids: Sequence[Receipt]) -> list[bytes]:
    """Make sure that the attempt commits nothing more, and return the reports of what it did commit."""
    dialect = pool.address.dialect
    prepare(pool)
    with pool.borrow() as connection:
        connection.begin(write=True)
        if dialect == "sqlite":
            connection.fetch(definition(dialect))
        connection.run_many(_insert(dialect), voids)
        sql = f"SELECT report FROM {RECEIPTS} WHERE attempt = {placeholder(dialect, 1)} AND report IS NOT NULL"
        reports = [report for (report,) in connection.fetch(sql, [voids[0].attempt]).rows]
        connection.commit()
        return reports


def sweep(pool: Pool, job: str, before: int) -> None:
    """Delete the receipts of a job's attempts that began before this position, all of which the ledger has."""
    first, second = (placeholder(pool.address.dialect, number) for number in (1, 2))
    sql = f"DELETE FROM {RECEIPTS} WHERE job = {first} AND position < {second} AND report IS NOT NULL"
    with pool.borrow() as connection, suppress(connection.DRIVER_ERROR):  # one that is left behind does no harm
        connection.begin(write=True)
        connection.fetch(sql, [job, before])
        connection.commit()


def _insert(dialect: Dialect) -> str:
    marks = ", ".join(placeholder(dialect, number) for number in range(1, 6))
    return f"INSERT INTO {RECEIPTS} (attempt, part, job, position, report) VALUES ({marks}) ON CONFLICT DO NOTHING"


def _exists(connection: Connection) -> bool:
    return connection.fetch("SELECT to_regclass($1)", [RECEIPTS]).rows != [(None,)]


def _create(connection: Connection) -> None:
    try:
        connection.fetch(definition("postgres"))
    except connection.DRIVER_ERROR:
        if not _exists(connection):  # else another worker got there first
            raise


def _unusable(connection: Connection, error: Exception) -> Fatal:
    address, cause = connection.address, str(error).partition("\n")[0]
    grant = f" GRANT SELECT, INSERT, DELETE ON {RECEIPTS} TO <role>;" if address.dialect == "postgres" else ""
    return Fatal(
        f"The table {RECEIPTS}, which makes writes exactly-once, cannot be created or used in {address.url}: {cause}. "
        f"Nothing was written. Have the owner run this, then resume the job: {definition(address.dialect)};{grant}"
    )
