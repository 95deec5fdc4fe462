"""Giving job code stand-ins for Django's connections, and refusing writes to a database that has none."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import DEFAULT_DB_ALIAS, connections, router

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection
from batchwright.databases.orm.django import addresses, backend
from batchwright.databases.orm.django.lending import lent
from batchwright.databases.orm.django.stand_in import JoinedDatabase, StandIn, job_thread, stand_in_class
from batchwright.databases.registry import dialect_named, parse_address
from batchwright.databases.sql import Effect, parse
from batchwright.databases.transaction import Transaction, current
from batchwright.databases.types import Address

_PARTICIPANT = "django"

_parse_address = cache(parse_address)
_refuses_every_thread = False


def before_job_code(*, owns_process: bool) -> None:
    global _refuses_every_thread
    _refuses_every_thread, job_thread.is_current = owns_process, True
    if not isinstance(connections._connections, _Connections):
        connections._connections = _Connections(connections._connections)
        router.db_for_read = partial(_db_for_read, router.db_for_read)
    # Without this, the async ORM of all concurrent requests would share one thread, and wait there for each other.
    if SyncToAsync.thread_sensitive_context.get(None) is None:
        SyncToAsync.thread_sensitive_context.set(ThreadSensitiveContext())


def set_up_for(name: str, address: Address) -> Callable[[Connection], None] | None:
    aliases = _aliases_on(name, address)
    return partial(backend.set_up, aliases=aliases) if aliases else None


def database_of(transaction: Transaction, alias: str) -> str | None:
    """Return the name that Batchwright's settings give one of Django's databases, or None if they do not have it."""
    if (address := _address_of(alias)) is None:
        return None
    # Aliases of one database share one connection where they can, so that each sees what the others have written.
    alike = _aliases_on(alias, address)
    for preferred in (DEFAULT_DB_ALIAS if DEFAULT_DB_ALIAS in alike else alike[0], alias):
        if (name := transaction.host.database_at(address, preferred)) and alias in _aliases_on(name, address):
            return name
    return None


def _db_for_read(usual: Callable[..., str], model: Any, **hints: Any) -> str:
    """Read a table where the transaction has written to it, since no replica can have those writes yet."""
    transaction = current.get()
    work = transaction.participants.get(_PARTICIPANT) if transaction and router.routers else None
    if isinstance(work, _DjangoWork) and (alias := work.alias_that_wrote(model._meta.db_table)):
        return alias if alias == router.db_for_write(model, **hints) else usual(model, **hints)
    return usual(model, **hints)


def _aliases_on(name: str, address: Address) -> list[str]:
    """Return the aliases that can share the connections of the database with this name.

    A connection has one time zone and one role, so an alias that sets another cannot.
    """
    found = [alias for alias in addresses.aliases() if (at := _address_of(alias)) and at.identity == address.identity]
    return [alias for alias in found if _session_of(alias) == _session_of(name if name in found else found[0])]


def _session_of(alias: str) -> tuple[object, ...]:
    database = connections.settings[alias]
    return database["TIME_ZONE"], *map(database["OPTIONS"].get, ("assume_role", "init_command"))


def _address_of(alias: str) -> Address | None:
    if alias in lent:
        return lent[alias].address
    return _parse_address(text) if (text := addresses.address_of(alias)) else None


class _Connections:
    """Replaces the object in which Django keeps each thread's connections, as an attribute for each alias."""

    _own: Any

    def __init__(self, own: Any) -> None:
        vars(self)["_own"] = own
        for connection in connections.all(initialized_only=True):
            _guard(connection)

    def __getattr__(self, alias: str) -> Any:
        if (transaction := current.get()) and alias in connections.settings:
            work = transaction.participants.get(_PARTICIPANT) or _join(transaction)
            assert isinstance(work, _DjangoWork)
            if stand_in := work.stand_in(alias):
                return stand_in
        return getattr(self._own, alias)

    def __setattr__(self, alias: str, connection: Any) -> None:
        _guard(connection)
        setattr(self._own, alias, connection)

    def __delattr__(self, alias: str) -> None:
        delattr(self._own, alias)


def _join(transaction: Transaction) -> object:
    with transaction.lock:
        transaction.check_not_ended()
        return transaction.participants.setdefault(_PARTICIPANT, _DjangoWork(transaction))


class _DjangoWork:
    """Django's part in one transaction. It implements `Participant`, which describes the methods."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._databases: dict[str, JoinedDatabase | None] = {}
        # Each thread has stand-ins of its own, as it would have connections outside a job.
        self._stand_ins: dict[tuple[int, str], StandIn | None] = {}
        self._commit_hooks: list[Callable[[], object]] = []
        self._hooks_kept = 0

    def stand_in(self, alias: str) -> StandIn | None:
        if (key := (threading.get_ident(), alias)) not in self._stand_ins:
            with self._transaction.lock:
                if alias not in self._databases:
                    name = database_of(self._transaction, alias)
                    self._databases[alias] = JoinedDatabase(self._transaction, alias, name) if name else None
                stand_in = None
                if database := self._databases[alias]:
                    stand_in = stand_in_class(alias)(connections.settings[alias], alias)
                    stand_in.join(database, self._commit_hooks)
                self._stand_ins[key] = stand_in
        return self._stand_ins[key]

    def alias_that_wrote(self, table: str) -> str | None:
        databases = list(self._databases.items())
        return next((alias for alias, each in databases if each and table.lower() in each.names_written), None)

    @property
    def is_aborted(self) -> bool:
        return any(each and each.needs_rollback for each in self._stand_ins.values())

    def flush(self) -> None:
        if any(database and database.has_undone_other_threads for database in self._databases.values()):
            raise UsageError(
                "An atomic block was rolled back after other threads had written within it, which undid their writes "
                "too. Let the error propagate, or use atomic within each thread."
            )
        for stand_in in filter(None, list(self._stand_ins.values())):
            stand_in.validate_no_broken_transaction()

    def end_request(self, *, keep: bool) -> None:
        if not keep:
            for database in filter(None, self._databases.values()):
                database.has_undone_other_threads = False
            del self._commit_hooks[self._hooks_kept :]
            for stand_in in filter(None, self._stand_ins.values()):
                stand_in.begin_afresh()
        self._hooks_kept = len(self._commit_hooks)

    def after_commit(self) -> list[Callable[[], object]]:
        # Within a test's transaction nothing has really committed, so the hooks wait there, as Django's own do.
        test = next((each.connection for each in lent.values() if each.connection.in_atomic_block), None)
        return (
            [partial(test.on_commit, hook) for hook in self._commit_hooks]
            if test
            else [partial(backend.on_own_connections, hook) for hook in self._commit_hooks]
        )

    def close(self) -> None:
        for database in filter(None, self._databases.values()):
            database.close()


def _guard(connection: Any) -> None:
    if not isinstance(connection, StandIn) and _refuse_writes not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _refuse_writes)


def _refuse_writes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """Keep job code from writing through one of Django's own connections, which commit by themselves."""
    transaction = current.get()
    if not transaction and _refuses_every_thread and not backend.may_write_alone.get() and _writes(str(sql)):
        raise UsageError(
            "Django's write would not be in the chunk's transaction, since its thread was not started by the job's "
            "method. Use a ThreadPoolExecutor, or start the thread within the method."
        )
    if transaction and _writes(str(sql)):
        alias, kind = context["connection"].alias, context["connection"].display_name
        if alias in connections.settings and database_of(transaction, alias):
            remedy = (
                f"The connection was kept from outside the job. Look it up as connections[{alias!r}] where it is used."
            )
        elif alias in connections.settings and (address := _address_of(alias)):
            remedy = f"Name {address.url} as one of the job's databases, or run the job with manage.py batchwright."
        else:
            remedy = f"Exactly-once covers PostgreSQL and SQLite files, and this is {kind}."
        raise UsageError(f"Django's write to the database {alias!r} would not be in the chunk's transaction. {remedy}")
    return execute(sql, params, many, context)


def _writes(sql: str) -> bool:
    # On SQLite, Django opens an atomic block with BEGIN, which writes nothing.
    if sql.upper().startswith("BEGIN") and ";" not in sql:
        return False
    try:
        return parse(sql, dialect_named("sqlite").tokenize).effect is Effect.WRITES
    except UsageError:
        return True
