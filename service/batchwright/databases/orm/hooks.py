"""Noticing that Django is in use, without importing it for those who do not use it."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from batchwright.databases.dialect import Connection
from batchwright.databases.types import Address

# Django imports this package once `django.db.connections` exists, and before it makes any connection.
_BACKENDS = "django.db.backends"

# A worker process sets this, since all its threads are job code's. In a test or a script, some are the caller's own.
owns_process = False


def before_job_code() -> None:
    """Make sure that Django's ORM, if job code uses it, works in the current transaction."""
    if _BACKENDS in sys.modules:
        _routing().before_job_code(owns_process=owns_process)
    else:
        _watch_imports()


def set_up_for(name: str, address: Address) -> Callable[[Connection], None] | None:
    """Return what prepares a new connection to this database for Django, if Django uses it."""
    set_up: Callable[[Connection], None] | None = (
        _routing().set_up_for(name, address) if _BACKENDS in sys.modules else None
    )
    return set_up


@cache
def _routing() -> ModuleType:
    return import_module("batchwright.databases.orm.django.routing")


@cache
def _watch_imports() -> None:
    sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """Catches job code that sets Django up only within a method. It finds no modules itself."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == _BACKENDS and self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            _routing().before_job_code(owns_process=owns_process)
