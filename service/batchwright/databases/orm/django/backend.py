"""Django's own backend, set up on one of our connections as it would be on a connection of its own.

So the time zone, the role, SQLite's functions, `init_command` and the receivers of `connection_created` all apply.
"""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any

from django.db import connections
from django.db.utils import load_backend

from batchwright.databases.dialect import Connection
from batchwright.databases.orm.django.lending import lent

# Batchwright pools the connections, and chooses their isolation level.
_REPLACED_OPTIONS = ("pool", "isolation_level")


def set_up(connection: Connection, aliases: list[str]) -> None:
    """Connect a Django backend for each alias to our connection, and keep it with that connection."""
    # Django refuses to connect in a thread that has an event loop. The empty context has no transaction in it.
    with ThreadPoolExecutor(1) as thread:
        for alias in aliases:
            connection.orm_connections[alias] = thread.submit(Context().run, _connect, connection, alias).result()


def backend_class(alias: str) -> Any:
    return load_backend(connections.settings[alias]["ENGINE"]).DatabaseWrapper


def create_cursor(backend: Any, name: str | None = None) -> Any:
    """Return the driver's cursor as the backend configures it, whether or not this thread has an event loop."""
    return inspect.unwrap(type(backend).create_cursor)(backend, name)


def _connect(connection: Connection, alias: str) -> Any:
    database = connections.settings[alias]
    options = {name: value for name, value in database["OPTIONS"].items() if name not in _REPLACED_OPTIONS}
    backend = backend_class(alias)(database | {"OPTIONS": options, "AUTOCOMMIT": True}, alias)
    params = backend.get_connection_params()
    driver = connection.driver_for_orm(params.get("context"))
    backend.inc_thread_sharing()
    if backend.vendor == "sqlite" and alias in lent:  # Django has set this very connection up already.
        backend.connection = driver
        return backend
    if backend.vendor == "sqlite":
        backend.get_connection_params = lambda: params | {"factory": lambda *_, **__: driver}
    else:
        driver.cursor_factory = params["cursor_factory"]
        backend.get_new_connection = lambda _: driver
    backend._set_autocommit = lambda _: None  # Our connections are in autocommit mode already.
    connections[alias] = backend  # Receivers of the signal may look it up there. This lasts as long as the thread.
    try:
        backend.connect()
    finally:
        del connections[alias]
    return backend
