"""The databases in Django's `DATABASES` setting, as the addresses that Batchwright's settings take."""

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.utils import load_backend

# These options are for Django itself, and libpq would refuse them.
_DJANGO_OPTIONS = {
    *("assume_role", "isolation_level", "pool", "server_side_binding"),
    *("client_encoding", "context", "cursor_factory", "prepare_threshold"),
}


def aliases() -> list[str]:
    return list(connections) if settings.configured else []


def address_of(alias: str) -> str | None:
    """Return the address of a database, or None if it is of a kind that workers cannot share or do not support."""
    database: dict[str, Any] = connections.settings[alias]
    vendor, name = _vendor_of(database["ENGINE"]), str(database["NAME"] or "")
    if vendor == "sqlite":
        if name in ("", ":memory:") or "mode=memory" in name:
            return None
        return name.removeprefix("file:").partition("?")[0] if name.startswith("file:") else name
    if vendor != "postgresql":
        return None
    from psycopg.conninfo import make_conninfo  # The driver is an extra.

    given = {key: database[key.upper()] for key in ("user", "password", "host", "port")} | {"dbname": name}
    options = {key: value for key, value in database["OPTIONS"].items() if key not in _DJANGO_OPTIONS}
    chosen = {key: str(value) for key, value in (options | {k: v for k, v in given.items() if v}).items()}
    # An address is recognised by its first setting, so one that is sure to be known goes first.
    first = next((key for key in ("dbname", "service") if key in chosen), None)
    return first and make_conninfo("", **{first: chosen[first]} | chosen)


def _vendor_of(engine: str) -> str | None:
    try:
        vendor: str = load_backend(engine).DatabaseWrapper.vendor
    except ImproperlyConfigured:  # A database whose driver is missing is of no use, but must not stop the others.
        return None
    return vendor
