"""The accounts job beside a bare loop that does the same writes: page by key, executemany, commit every 200."""

import shutil
import sqlite3
import time
from contextlib import closing

from batchwright.demo.accounts import TABLE, accounts, create_accounts
from benchmarks.measuring import compare, rate, scratch, service
from examples.account_tiers import AccountTiers
from tests.support.databases import Database, Postgres

ROWS = 1_000_000
_UNNEST = "UPDATE Account SET Tier = new FROM unnest(%s::text[], %s::int[]) AS given (new, key) WHERE Id = key"


def bare_loop(connection, mark, *, as_arrays=False):
    tier, last, began = AccountTiers().tier, 0, time.perf_counter()
    select = f"SELECT Id, AnnualRevenue FROM Account WHERE Id > {mark} ORDER BY Id LIMIT 200"
    with closing(connection), closing(connection.cursor()) as cursor:
        while rows := cursor.execute(select, [last]).fetchall():
            changes = [(tier(revenue or 0), id) for id, revenue in rows]
            if as_arrays:
                cursor.execute(_UNNEST, [list(column) for column in zip(*changes, strict=True)])
            else:
                cursor.executemany(f"UPDATE Account SET Tier = {mark} WHERE Id = {mark}", changes)
            connection.commit()
            last = rows[-1][0]
        cursor.execute("SELECT Tier, count(*) FROM Account GROUP BY Tier").fetchall()
    return ROWS / (time.perf_counter() - began)


def ours(database):
    with service(db=database) as running:
        return rate(running, "AccountTiers")


def sqlite():
    with scratch() as folder:
        create_accounts(folder / "original.sqlite", ROWS)

        def fresh():
            return shutil.copy(folder / "original.sqlite", folder / "accounts.sqlite")

        sides = {
            "Batchwright": lambda: ours(Database(fresh())),
            "a bare sqlite3 loop": lambda: bare_loop(sqlite3.connect(fresh()), "?"),
        }
        compare(f"Update {ROWS:,} SQLite rows", sides)


def postgres_accounts(server, rows=ROWS):
    database = server.create_database("accounts")
    with database.connect() as connection, connection.cursor() as cursor:
        cursor.execute(TABLE)
        with cursor.copy("COPY Account (Id, Name, Type, County, AnnualRevenue) FROM STDIN") as copy:
            for row in accounts(rows):
                copy.write_row(row)
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")
    return database


def postgres():
    with closing(Postgres(durable=True)) as server:

        def bare(**how):
            connection = postgres_accounts(server).connect()
            connection.autocommit = False
            return bare_loop(connection, "%s", **how)

        sides = {
            "Batchwright": lambda: ours(postgres_accounts(server)),
            "a bare psycopg loop, with executemany": bare,
            "the same with one unnest statement": lambda: bare(as_arrays=True),
        }
        compare(f"Update {ROWS:,} PostgreSQL rows", sides)
