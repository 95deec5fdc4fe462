"""The README's job beside a bare loop that makes the same writes: page by key, write, commit every 200."""

import multiprocessing
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

from batchwright.demo.accounts import TABLE, accounts, create_accounts
from benchmarks.measuring import compare, rate, scratch, service
from tests.support.databases import Database, Postgres
from tests.support.proxy import Proxy

ROWS = 400_000
ROUND_TRIP_S = 0.002
_ALL_COLUMNS = "Id, Name, Type, County, AnnualRevenue, Tier"
_UNNEST = "UPDATE Account SET Name = new FROM unnest(%s::text[], %s::int[]) AS given (new, key) WHERE Id = key"


def write_many(cursor, update, changes):
    cursor.executemany(update, changes)


def write_arrays(cursor, update, changes):
    cursor.execute(_UNNEST, [list(column) for column in zip(*changes, strict=True)])


def write_each(cursor, update, changes):
    for change in changes:
        cursor.execute(update, change)


def bare_loop(connection, mark, write):
    last, count, began = 0, 0, time.perf_counter()
    select = f"SELECT Id, Name FROM Account WHERE Type = 'Customer' AND Id > {mark} ORDER BY Id LIMIT 200"
    update = f"UPDATE Account SET Name = {mark} WHERE Id = {mark}"
    with closing(connection), closing(connection.cursor()) as cursor:
        while rows := cursor.execute(select, [last]).fetchall():
            write(cursor, update, [(name + " (checked)", id) for id, name in rows])
            connection.commit()
            last, count = rows[-1][0], count + len(rows)
    return count / (time.perf_counter() - began)


def bare_postgres(database, write):
    connection = database.connect()
    connection.autocommit = False
    return bare_loop(connection, "%s", write)


def ours(database, job="AppendToName", **params):
    with service(db=database) as running:
        speed = rate(running, job, params)
    assert database.value("SELECT count(*) FROM Account WHERE (Type = 'Customer') <> (Name LIKE '%)')") == 0
    return speed


def sqlite():
    with scratch() as folder:
        create_accounts(folder / "original.sqlite", ROWS)

        def fresh():
            return shutil.copy(folder / "original.sqlite", folder / "accounts.sqlite")

        sides = {
            "Batchwright": lambda: ours(Database(fresh())),
            "a bare sqlite3 loop": lambda: bare_loop(sqlite3.connect(fresh()), "?", write_many),
        }
        compare("The README's job on SQLite, in WAL mode", sides)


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
        sides = {
            "Batchwright": lambda: ours(postgres_accounts(server)),
            "a bare loop, with one unnest statement": lambda: bare_postgres(postgres_accounts(server), write_arrays),
        }
        compare("The README's job on PostgreSQL", sides)


def wide():
    with closing(Postgres(durable=True)) as server:
        sides = {
            "all six columns": lambda: ours(postgres_accounts(server), columns=_ALL_COLUMNS),
            "two columns": lambda: ours(postgres_accounts(server)),
        }
        compare("The README's job on PostgreSQL, by what it selects", sides)


def distant():
    with distant_postgres() as fresh:
        sides = {
            "Batchwright": lambda: ours(fresh(ROWS // 4)),
            "a bare loop, with one unnest statement": lambda: bare_postgres(fresh(ROWS // 4), write_arrays),
        }
        compare("The README's job, with a 2 ms round trip", sides)


def one_by_one():
    with distant_postgres() as fresh:
        sides = {
            "a RequestJob": lambda: ours(fresh(2_000), "AppendOneByOne"),
            "a bare loop, with one UPDATE a row": lambda: bare_postgres(fresh(2_000), write_each),
            "a RequestJob that gives its record to update": lambda: ours(fresh(2_000), "UpdateOneByOne"),
        }
        compare("One row at a time, with a 2 ms round trip", sides)


@contextmanager
def distant_postgres():
    """Yield a function that makes a database behind a proxy. That has its own process, so as to slow no side more."""
    context = multiprocessing.get_context("spawn")
    with closing(Postgres(durable=True)) as server:
        ports = context.SimpleQueue()
        (proxy := context.Process(target=_delay, args=(server.port, ports), daemon=True)).start()
        try:
            near, far = f":{server.port}/", f":{ports.get()}/"
            yield lambda rows: Database(postgres_accounts(server, rows).url.replace(near, far))
        finally:
            proxy.kill()


def _delay(port, ports):
    ports.put(Proxy(SimpleNamespace(port=port), round_trip_s=ROUND_TRIP_S).port)
    time.sleep(3600)
