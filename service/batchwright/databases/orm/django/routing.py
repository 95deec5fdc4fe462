"""Giving job code stand-ins for Django's connections, and refusing writes to a database that has none."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection
from batchwright.databases.orm.django import addresses, backend
from batchwright.databases.orm.django.lending import lent
from batchwright.databases.orm.django.stand_in import JoinedDatabase, StandIn, stand_in_class
from batchwright.databases.registry import dialect_named, parse_address
from batchwright.databases.sql import Effect, parse
from batchwright.databases.transaction import Transaction, current
from batchwright.databases.types import Address

_PARTICIPANT = "django"

_parse_address = cache(parse_address)


def before_job_code() -> None:
    if not isinstance(connections._connections, _Connections):
        connections._connections = _Connections(connections._connections)
    # Without this, the async ORM of all concurrent requests would share one thread, and wait there for each other.
    if SyncToAsync.thread_sensitive_context.get(None) is None:
        SyncToAsync.thread_sensitive_context.set(ThreadSensitiveContext())


def set_up_for(address: Address) -> Callable[[Connection], None] | None:
    found = {alias: _address_of(alias) for alias in addresses.aliases()}
    aliases = [alias for alias, other in found.items() if other and other.identity == address.identity]
    return partial(backend.set_up, aliases=aliases) if aliases else None


def database_of(transaction: Transaction, alias: str) -> str | None:
    """Return the name that Batchwright's settings give one of Django's databases, or None if they do not have it."""
    address = _address_of(alias)
    return transaction.host.database_at(address, alias) if address else None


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
        self._stand_ins: dict[
            tuple[int, str], StandIn | None
        ] = {}  # Each thread has its own, as it would outside a job.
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

    @property
    def is_aborted(self) -> bool:
        return any(each and each.needs_rollback for each in self._stand_ins.values())

    def flush(self) -> None:
        for stand_in in list(self._stand_ins.values()):
            if stand_in and stand_in.needs_rollback:
                cause = f" ({stand_in.rollback_exc!r:.200})" if stand_in.rollback_exc else ""
                raise UsageError(
                    f"Django gave up the transaction, after set_rollback or an error that job code caught{cause}. "
                    "Put what may fail in `with transaction.atomic():`, or call ctx.fail for its record."
                )

    def end_request(self, *, keep: bool) -> None:
        if not keep:
            del self._commit_hooks[self._hooks_kept :]
            for stand_in in filter(None, self._stand_ins.values()):
                stand_in.begin_afresh()
        self._hooks_kept = len(self._commit_hooks)

    def after_commit(self) -> list[Callable[[], object]]:
        # Within a test's transaction nothing has really committed, so the hooks wait there, as Django's own do.
        test = next((each.connection for each in lent.values() if each.connection.in_atomic_block), None)
        return [partial(test.on_commit, hook) for hook in self._commit_hooks] if test else self._commit_hooks

    def close(self) -> None:
        for database in filter(None, self._databases.values()):
            database.close()


def _guard(connection: Any) -> None:
    if not isinstance(connection, StandIn) and _refuse_writes not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _refuse_writes)


def _refuse_writes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """Keep job code from writing through one of Django's own connections, which commit by themselves."""
    if (transaction := current.get()) and _writes(str(sql)):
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
    if (
        sql.upper().startswith("BEGIN") and ";" not in sql
    ):  # Django's atomic block on SQLite begins so, and has written nothing yet.
        return False
    try:
        return parse(sql, dialect_named("sqlite").tokenize).effect is Effect.WRITES
    except UsageError:
        return True
