"""A job's `cached_property` values, which outlive its instances but must not outlive the rows that they name.

A rollback takes back rows whose ids job code may have cached. So data that was made or has grown since the transaction
began is dropped then, and made again when it is next used. A client, or a table that is only read, stays.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from numbers import Number
from typing import Any
from uuid import UUID

from batchwright.authoring.jobs import Job

_FEW_ITEMS = 100
# Instances of Django's and SQLAlchemy's models, and the functions that `functools.cache` wraps, have one of these.
_SIGNS_OF_DATA = ("_meta", "_sa_class_manager", "cache_info")


class Caches:
    """The cached values of one job on one worker thread."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._sizes_at_begin: dict[str, int] = {}

    def begin(self, job: Job) -> None:
        """Give a new transaction's instance the values that earlier instances computed."""
        self._sizes_at_begin = {name: _size(value) for name, value in self._values.items()}
        self.give_to(job)

    def give_to(self, job: Job) -> None:
        if self._values:
            vars(job).update(self._values)

    def save(self, job: Job) -> None:
        for name, value in vars(job).items():
            if isinstance(getattr(type(job), name, None), cached_property):
                self._values[name] = value

    def drop_changed(self, job: Job) -> None:
        """Forget the data that may name rows which have just been rolled back."""
        self.save(job)
        for name, value in list(self._values.items()):
            if _is_data(value) and _size(value) != self._sizes_at_begin.get(name):
                del self._values[name]
                vars(job).pop(name, None)
                self._sizes_at_begin.pop(name, None)


def _is_data(value: Any) -> bool:
    return isinstance(value, Collection | Number | UUID) or any(hasattr(type(value), name) for name in _SIGNS_OF_DATA)


def _size(value: Any) -> int:
    """Count a cache's entries, and those of the caches within it if it is a small dict."""
    if hasattr(type(value), "cache_info"):
        return int(value.cache_info().misses)
    if not isinstance(value, Mapping | list | set):
        return 0
    inner = value.values() if isinstance(value, dict) and len(value) <= _FEW_ITEMS else ()
    return len(value) + sum(len(each) for each in inner if isinstance(each, dict | list | set))
