"""The table of the kinds of source that a job's records can come from: SQL, SOQL, and iterables."""

from collections.abc import Callable
from typing import NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import Query, Soql
from batchwright.salesforce.source import SoqlSource
from batchwright.sources.iterable import IterableSource, is_iterable_of_records
from batchwright.sources.query import QuerySource
from batchwright.sources.source import Loader, Source
from batchwright.worker.org_work import open_org_session
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.types import KeyedSource


class _SourceKind(NamedTuple):
    accepts: Callable[[object], bool]  # The predicate is given what `start` returned.
    open: Callable[[UnitOfWork], Source]


def _query(unit: UnitOfWork) -> QuerySource:
    return QuerySource(unit.transaction, unit.scope.governor.close, is_trusted=unit.scope.spec.origin != "query")


def _soql(unit: UnitOfWork) -> SoqlSource:
    return SoqlSource(open_org_session(lambda: unit))


def _iterable(unit: UnitOfWork) -> IterableSource:
    return IterableSource(unit.transaction, unit.worker_thread.wait_for, typed=hasattr(unit.scope.cls, "Input"))


_SOURCES = [
    _SourceKind(lambda given: isinstance(given, Query), _query),
    _SourceKind(lambda given: isinstance(given, Soql), _soql),
    _SourceKind(is_iterable_of_records, _iterable),
]
_LOADERS: dict[str, Callable[[UnitOfWork], Loader]] = {"sql": _query, "soql": _soql}


def source_to_prepare(unit: UnitOfWork, given: object) -> Source:
    """Open the source that can store `given`, which is what `start` returned or the submitted query."""
    for kind in _SOURCES:
        if kind.accepts(given):
            return kind.open(unit)
    raise UsageError(f"start must return a Query or an iterable of records, not {type(given).__name__}.")


def source_to_load(unit: UnitOfWork, keyed: KeyedSource) -> Loader:
    """Open the source that can read a chunk's records by their stored keys."""
    return _LOADERS[keyed.kind](unit)
