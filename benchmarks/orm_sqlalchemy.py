"""A job over `select(Model)` beside a hand-written loop with the same ORM calls and a transaction for each 200."""

import time
from contextlib import closing

from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

from benchmarks.measuring import compare, rate, scratch
from tests.support import sqlalchemy_jobs
from tests.support.databases import Database, Postgres
from tests.support.services import Process
from tests.support.sqlalchemy_jobs import Item

ROWS = 100_000


def bare_loop(database):
    url = database.url.replace(":", "+psycopg:", 1) if database.is_postgres else f"sqlite:///{database.url}"
    engine, last, began = create_engine(url), 0, time.perf_counter()
    while last is not None:
        with Session(engine) as session, session.begin():
            items = session.scalars(select(Item).where(Item.done == 0, Item.id > last).order_by(Item.id).limit(200))
            last = None
            for item in items:
                item.name += "!"
                last = item.id
    engine.dispose()
    return ROWS / (time.perf_counter() - began)


def ours(database):
    with (
        scratch() as folder,
        closing(Process(folder / "data", jobs=[sqlalchemy_jobs.__file__], db=database)) as running,
    ):
        running.run("Exclaim", requests=[])  # As in the other benchmarks, the service is warm.
        return rate(running, "Exclaim")


def _compare(kind, empty):
    def fresh():
        database = empty().with_items(ROWS)
        database.execute("ANALYZE")
        return database

    sides = {"Batchwright": lambda: ours(fresh()), "a hand-written SQLAlchemy loop": lambda: bare_loop(fresh())}
    compare(f"Update {ROWS:,} {kind} rows through SQLAlchemy", sides)


def sqlite():
    with scratch() as folder:

        def empty():
            (folder / "items.sqlite").unlink(missing_ok=True)
            return Database(folder / "items.sqlite")

        _compare("SQLite", empty)


def postgres():
    with closing(Postgres(durable=True)) as server:
        _compare("PostgreSQL", server.create_database)
