"""Receipts: how a write to the user's database happens exactly once, though the ledger is elsewhere.

One transaction cannot cover both the user's database and the ledger. So a worker puts everything that it is about to
report into a receipt, and commits the receipt with its writes. If the report arrives, the receipt is not needed.

If the report is lost, the service cannot know whether the worker committed, or is about to. It settles that by
inserting a *void* receipt under the same key. The primary key lets only one of the two exist:

- the void goes in: the attempt has not committed and now never can, so its work runs again under a new id;
- the void meets a receipt: the attempt committed, and the receipt is recorded in place of the report.

An attempt may commit several transactions, so the key has a `part`: 0 for a step or its first chunk, else the
number of the request that the transaction began with.
Voids stay for good, since a frozen worker may wake at any time.
"""

from collections.abc import Sequence
from contextlib import suppress

from batchwright.databases.pool import Pool
from batchwright.databases.types import ReceiptRow


def settle(pool: Pool, voids: Sequence[ReceiptRow]) -> list[bytes]:
    """Insert void receipts so that an attempt can commit nothing more, and return the reports that they met.

    A sliding attempt may have receipts of other parts too, which it has already reported.
    """
    attempt, parts, reports = pool.dialect.placeholder(1), {void.part for void in voids}, []
    with pool.borrow() as connection:
        connection.begin(write=True)
        for table in pool.dialect.receipt_tables(connection, create=True):
            connection.run_many(pool.dialect.insert_void_sql(table), voids)
            sql = f"SELECT part, report FROM {table} WHERE attempt = {attempt} AND report IS NOT NULL"
            reports += [report for part, report in connection.fetch(sql, [voids[0].attempt]).rows if part in parts]
        connection.commit()
    return reports


def sweep(pool: Pool, job: str, before: int) -> None:
    """Delete the receipts of a job's attempts that began before this ledger position, and so are no longer needed."""
    first, second = map(pool.dialect.placeholder, (1, 2))
    # A receipt that is left behind does no harm.
    with pool.borrow() as connection, suppress(connection.DriverError):
        connection.begin(write=True)
        for table in pool.dialect.receipt_tables(connection, create=False):
            sql = f"DELETE FROM {table} WHERE job = {first} AND position < {second} AND report IS NOT NULL"
            connection.fetch(sql, [job, before])
        connection.commit()
