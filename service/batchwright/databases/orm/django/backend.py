"""Django's own backend, set up on one of our connections as it would be on a connection of its own.

So the time zone, the role, SQLite's functions, `init_command` and the receivers of `connection_created` all apply.
"""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import cache, partial
from typing import Any

from django.db import connections
from django.db.utils import load_backend

from batchwright.databases.dialect import Connection
from batchwright.databases.orm.django.lending import lent

# Batchwright pools the connections, and chooses their isolation level.
_REPLACED_OPTIONS = ("pool", "isolation_level")

_unwrapped = cache(inspect.unwrap)
may_write_alone = ContextVar("may_write_alone", default=False)


def on_own_connections(call: Callable[[], object]) -> None:
    """Call something that is meant to run outside the chunk's transaction, and let it write there."""
    token = may_write_alone.set(True)
    try:
        call()
    finally:
        may_write_alone.reset(token)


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
    return _unwrapped(type(backend).create_cursor)(backend, name)


def run(backend: Any, cursor: Any, sql: str, params: Any, *, many: bool) -> Any:
    """Run a statement on the driver's cursor, through the wrappers that `connection_created` has added. Return it."""

    def execute(sql: str, params: Any, many: bool, context: Any) -> Any:
        return cursor.executemany(sql, params) if many else cursor.execute(sql, params)

    call: Callable[..., Any] = execute
    for wrapper in reversed(backend.execute_wrappers):
        call = partial(wrapper, call)
    call(sql, params, many, {"connection": backend, "cursor": cursor})
    return cursor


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
        own_wrappers = list(backend.execute_wrappers)
        on_own_connections(backend.connect)
        backend.execute_wrappers = [each for each in backend.execute_wrappers if each not in own_wrappers]
    finally:
        del connections[alias]
    return backend
