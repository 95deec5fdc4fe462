"""Noticing the statements that job code sends through database connections of its own.

Neither sqlite3 nor psycopg raises an audit event for a statement, so their methods are wrapped. The wrappers do
nothing outside job code.
"""

import gc
import os
import re
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from importlib import import_module
from types import FrameType
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from batchwright.databases.driver_guard import Guarded
from batchwright.databases.types import Address
from batchwright.worker.outside_effects import current

_TEXT_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_WRITE = re.compile(
    r"""(?:^|;)\s*(?:
        (?:INSERT|UPDATE|DELETE|REPLACE|MERGE|CREATE|DROP|ALTER|TRUNCATE|VACUUM|REINDEX|ANALYZE|CALL|DO)\b
        | WITH\b[^;]*\b(?:INSERT|(?<!FOR\s)UPDATE|DELETE|REPLACE\s+INTO)\b
        | COPY\s+[^(\s][^;]*\bFROM\b
        | BEGIN\s+(?:IMMEDIATE|EXCLUSIVE)\b
        | PRAGMA\s+(?:\w+\.)?(?:user_version|application_id)\s*[=(]
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_WRITE_ACTIONS = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_ALTER_TABLE)
_SQLITE_WRITE = "write through a SQLite connection of its own"
_POSTGRES_USE = "use a PostgreSQL connection of its own"
_FACTORY_POSITION = 4  # This is where `factory` is among the arguments of sqlite3.connect that follow the first.

_connect: Callable[..., sqlite3.Connection] = sqlite3.connect
_is_worker_process = False


def install_in_worker_process() -> None:
    """Also watch the connections that are opened outside job code, such as while a job's module is imported."""
    global _is_worker_process
    _is_worker_process = True
    install()


@cache
def install() -> None:
    sqlite3.connect = sqlite3.dbapi2.connect = _connect_and_watch
    with suppress(ImportError):
        psycopg = import_module("psycopg")
        for cls in (psycopg.Cursor, psycopg.AsyncCursor):
            for name in ("execute", "executemany", "copy", "stream"):
                _wrap_postgres(cls, name)
        for cls in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
            _wrap_postgres(cls, "execute")


def watch_open_connections() -> None:
    """Before a dry run in a test's process, watch the SQLite connections that the test has opened already.

    Their class cannot be changed, so SQLite's authorizer is used.
    """
    if _is_worker_process:
        return
    for each in gc.get_referrers(sqlite3.Connection):
        if type(each) is sqlite3.Connection:
            with suppress(sqlite3.ProgrammingError):  # It is closed, or job code's thread may not use it.
                each.set_authorizer(_authorize)


def _authorize(action: int, *_: object) -> int:
    if action in _WRITE_ACTIONS and (watch := current.get()):
        watch.refuse_in_dry_run(_SQLITE_WRITE)  # SQLite takes an error as a denial.
    return sqlite3.SQLITE_OK


def is_unwatched_file(database: Any, caller: FrameType) -> bool:
    """Tell whether `caller` is opening a SQLite file without the wrapper of sqlite3.connect."""
    return caller.f_code is not _connect_and_watch.__code__ and _path_of(database) is not None


def _writes(sql: str) -> bool:
    return bool(_WRITE.search(_TEXT_OR_COMMENT.sub(" ", sql)))


def _path_of(database: Any) -> str | None:
    """Return the file that sqlite3.connect opens, or None for a database in memory."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        url = urlsplit(name)
        name = "" if "mode=memory" in url.query else unquote(url.path)
    return None if name in ("", ":memory:") else os.path.realpath(name)


def _connect_and_watch(database: Any, *args: Any, **options: Any) -> Any:
    is_positional = len(args) > _FACTORY_POSITION
    factory = args[_FACTORY_POSITION] if is_positional else options.get("factory", sqlite3.Connection)
    if not (_is_worker_process or current.get()) or not isinstance(factory, type) or not (path := _path_of(database)):
        return _connect(database, *args, **options)
    if is_positional:
        args = (*args[:_FACTORY_POSITION], _watched(factory), *args[_FACTORY_POSITION + 1 :])
    else:
        options["factory"] = _watched(factory)
    connection: Any = _connect(database, *args, **options)
    connection._batchwright_path = path
    return connection


@cache
def _watched(base: Any) -> Any:
    """Return a subclass of a SQLite connection or cursor class that checks each statement before it runs."""

    def checked(name: str) -> Callable[..., Any]:
        def check_and_run(self: Any, sql: Any, /, *args: Any, **options: Any) -> Any:
            connection = self.connection if isinstance(self, sqlite3.Cursor) else self
            path = getattr(connection, "_batchwright_path", None)
            if path and (watch := current.get()) and isinstance(sql, str) and _writes(sql):
                watch.refuse_in_dry_run(_SQLITE_WRITE)
                watch.note_write(lambda at: at.dialect == "sqlite" and os.path.realpath(at.target) == path)
            return getattr(base, name)(self, sql, *args, **options)

        return check_and_run

    def cursor(self: Any, *args: Any, **options: Any) -> Any:
        if base.cursor is not sqlite3.Connection.cursor:
            return base.cursor(self, *args, **options)
        factory = args[0] if args else options.get("factory", sqlite3.Cursor)
        return base.cursor(self, _watched(factory) if isinstance(factory, type) else factory)

    def on_cursor(name: str) -> Callable[..., Any]:
        # A connection's own shortcuts would return a cursor that is not watched.
        return lambda self, *args: getattr(self.cursor(), name)(*args)

    is_plain = base is sqlite3.Connection
    methods = {name: (on_cursor if is_plain else checked)(name) for name in ("execute", "executemany", "executescript")}
    if issubclass(base, sqlite3.Connection):
        methods["cursor"] = cursor
    return type(base.__name__, (base,), methods)


def _wrap_postgres(cls: type, name: str) -> None:
    run = getattr(cls, name)

    @wraps(run)
    def check_and_run(self: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(self.connection, Guarded) and (watch := current.get()):
            watch.refuse_in_dry_run(_POSTGRES_USE)  # Even a SELECT can write, by calling a function.
            query = args[0] if args else options.get("query", options.get("statement", ""))
            if _writes(_text_of(query, self)):
                watch.note_write(partial(_is_postgres_at, self.connection.info))
        return run(self, *args, **options)

    setattr(cls, name, check_and_run)


def _text_of(query: Any, cursor: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    return str(query.as_string(cursor) if hasattr(query, "as_string") else query)


def _is_postgres_at(info: Any, address: Address) -> bool:
    """Tell whether a connection leads to the database at this address, whichever user it signed in as."""
    where = dict(parse_qsl(address.identity))
    hosts = {_host_key(host) for host in where.get("host", where.get("hostaddr", info.host)).split(",")}
    return (
        address.dialect == "postgres"
        and where.get("dbname", where.get("user", info.dbname)) == info.dbname
        and str(info.port) in where["port"].split(",")
        and _host_key(info.host) in hosts
    )


def _host_key(host: str) -> str:
    return "localhost" if host in ("127.0.0.1", "::1") or host.startswith("/") else host
