"""The Engine or Connection of a SQLAlchemy test, lent to the job that the test runs."""

import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy

from batchwright.databases.loans import lending
from batchwright.databases.registry import parse_address
from batchwright.refusal import Invalid


@contextmanager
def database_of_test(given: sqlalchemy.Engine | sqlalchemy.Connection, folder: Path) -> Iterator[str]:
    """Yield the database's address. A Connection is lent meanwhile, and a database in memory is copied out and back."""
    url = given.engine.url
    is_in_memory = url.get_backend_name() == "sqlite" and (
        url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"
    )
    text = str(folder / "memory.sqlite") if is_in_memory else url.render_as_string(hide_password=False)
    if isinstance(given, sqlalchemy.Connection):
        with lending(parse_address(text), _driver_in_transaction(given)):
            yield text
    elif is_in_memory:
        with given.connect() as connection, closing(sqlite3.connect(text)) as copy:
            memory: Any = connection.connection.driver_connection
            if memory.in_transaction:
                raise Invalid(
                    "The engine's one connection has uncommitted changes. Commit them, or pass its Connection."
                )
            memory.backup(copy)
            yield text
            copy.backup(memory)
    else:
        yield text


def _driver_in_transaction(connection: sqlalchemy.Connection) -> Any:
    """Return the driver's connection, once a transaction that the test can roll back has really begun on it."""
    if connection.dialect.driver not in ("pysqlite", "psycopg"):
        raise Invalid(
            f"A job cannot share a connection of {connection.dialect.driver}. Use postgresql+psycopg:// or sqlite://."
        )
    connection.exec_driver_sql("SELECT 1").close()
    driver: Any = connection.connection.driver_connection
    if isinstance(driver, sqlite3.Connection):
        with ThreadPoolExecutor(1) as thread:
            if thread.submit(driver.cursor).exception():
                raise Invalid(
                    'A job runs in another thread. Create the engine with connect_args={"check_same_thread": False}.'
                )
        if not driver.in_transaction:  # sqlite3 puts BEGIN off until the first write.
            driver.execute("BEGIN")
    elif driver.autocommit:
        raise Invalid("The Connection is in autocommit mode, so it has no transaction to share. Pass its Engine.")
    return driver
