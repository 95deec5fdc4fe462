"""The table of the kinds of source that a job's records can come from: SQL, an ORM's query, SOQL, and iterables."""

import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import Query, Soql
from batchwright.callouts.try_later import try_later_of
from batchwright.salesforce.source import SoqlSource
from batchwright.sources.iterable import IterableSource, is_iterable
from batchwright.sources.orm import OrmSource, QueryChanged
from batchwright.sources.query import QuerySource
from batchwright.sources.source import Loader, Source
from batchwright.undo.plan import RecordedChanges, UndoSource
from batchwright.worker.context import call_hook, call_method
from batchwright.worker.failures import describe_briefly
from batchwright.worker.org_work import open_org_session
from batchwright.worker.scope import JobScope
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events.statuses import Kind, Phase
from batchwright_events.types import KeyedSource


class _SourceKind(NamedTuple):
    accepts: Callable[[object], bool]  # The predicate is given what `start` returned.
    open: Callable[[UnitOfWork], Source]
    check_for_requests: Callable[[object], None] = lambda given: None  # It refuses what a RequestJob cannot use.


def _query(unit: UnitOfWork) -> QuerySource:
    return QuerySource(unit.transaction, unit.scope.governor.close, is_trusted=unit.scope.spec.origin != "query")


def _soql(unit: UnitOfWork) -> SoqlSource:
    return SoqlSource(open_org_session(lambda: unit))


def _iterable(unit: UnitOfWork) -> IterableSource:
    return IterableSource(unit.transaction, unit.worker_thread.wait_for, typed=hasattr(unit.scope.cls, "Input"))


def _undo(unit: UnitOfWork) -> UndoSource:
    return UndoSource(unit.pool)


class _OrmKind(NamedTuple):
    package: str  # Job code has imported this if it uses the ORM, and nobody else should pay for importing it.
    module: str  # This module implements `Orm`.


_ORMS = {
    "django": _OrmKind("django.db.models", "batchwright.sources.queryset"),
    "sqlalchemy": _OrmKind("sqlalchemy", "batchwright.sources.select"),
}


def _is_query_of(orm: str, given: object) -> bool:
    return _ORMS[orm].package in sys.modules and import_module(_ORMS[orm].module).accepts(given)


def _check_for_requests(orm: str, given: object) -> None:
    if check := getattr(import_module(_ORMS[orm].module), "check_for_requests", None):
        check(given)


def _orm(orm: str, unit: UnitOfWork) -> OrmSource:
    module: Any = import_module(_ORMS[orm].module)
    return OrmSource(module, orm, unit.transaction, unit.scope.governor.close, partial(_start_again, unit.scope))


def _start_again(scope: JobScope) -> object:
    """Call `start` in a read-only transaction of its own, once for each worker, and drop whatever else it does."""
    if not scope.rebuilt_queries:
        reading = replace(scope, phase=Phase.START, mode=scope.mode._replace(is_read_only=True))
        with (
            closing(WorkerThread(scope.cls)) as worker_thread,
            closing(UnitOfWork(reading, worker_thread, reading.new_instance())) as unit,
        ):
            try:
                call_hook(unit, "before_prepare")
                scope.rebuilt_queries.append(call_method(unit, "start"))
            except Exception as error:
                if try_later_of(error):
                    raise
                raise QueryChanged(
                    f"start was called again to learn how to load a chunk, and raised {describe_briefly(error)}. "
                    "Make it return the same query each time, and resume the job."
                ) from error
    return scope.rebuilt_queries[0]


_SOURCES = [
    *(_SourceKind(partial(_is_query_of, orm), partial(_orm, orm), partial(_check_for_requests, orm)) for orm in _ORMS),
    _SourceKind(lambda given: isinstance(given, Query), _query),
    _SourceKind(lambda given: isinstance(given, Soql), _soql),
    _SourceKind(lambda given: isinstance(given, RecordedChanges), _undo),
    _SourceKind(is_iterable, _iterable),
]
_LOADERS: dict[str, Callable[[UnitOfWork], Loader]] = {
    "sql": _query,
    "soql": _soql,
    "undo": _undo,
    **{orm: partial(_orm, orm) for orm in _ORMS},
}


def source_to_prepare(unit: UnitOfWork, given: object) -> Source:
    """Open the source that can store `given`, which is what `start` returned or the submitted query."""
    for kind in _SOURCES:
        if kind.accepts(given):
            if unit.scope.spec.kind is Kind.REQUEST_JOB:
                kind.check_for_requests(given)
            return kind.open(unit)
    raise UsageError(f"start must return a Query or an iterable of records, not {type(given).__name__}.")


def source_to_load(unit: UnitOfWork, keyed: KeyedSource) -> Loader:
    """Open the source that can read a chunk's records by their stored keys."""
    return _LOADERS[keyed.kind](unit)
