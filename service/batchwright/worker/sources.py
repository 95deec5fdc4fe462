"""The table of the sources that a job can have. `sources/source.py` says what a source does."""

from collections.abc import Callable
from typing import NamedTuple

from batchwright.authoring.errors import UsageError
from batchwright.authoring.query import Query, Soql
from batchwright.salesforce.source import SoqlSource
from batchwright.sources.iterable import IterableSource, is_iterable_of_records
from batchwright.sources.query import QuerySource
from batchwright.sources.source import Source
from batchwright.worker.org_work import open_org_session
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.types import KeyedSource


class _SourceKind(NamedTuple):
    takes: Callable[[object], bool]  # This tells whether something that `start` returned is of this kind.
    open: Callable[[UnitOfWork], Source]


_SOURCES = {
    "sql": _SourceKind(
        lambda given: isinstance(given, Query),
        lambda unit: QuerySource(
            unit.transaction, unit.scope.governor.close, is_trusted=unit.scope.spec.origin != "query"
        ),
    ),
    "soql": _SourceKind(lambda given: isinstance(given, Soql), lambda unit: SoqlSource(open_org_session(lambda: unit))),
    "iterable": _SourceKind(
        is_iterable_of_records,
        lambda unit: IterableSource(
            unit.transaction, unit.worker_thread.wait_for, typed=hasattr(unit.scope.cls, "Input")
        ),
    ),
}


def source_to_prepare(unit: UnitOfWork, given: object) -> Source:
    for kind in _SOURCES.values():
        if kind.takes(given):
            return kind.open(unit)
    raise UsageError(f"start must return a Query or an iterable of records, not {type(given).__name__}.")


def source_to_load(unit: UnitOfWork, keyed: KeyedSource) -> Source:
    return _SOURCES[keyed.kind].open(unit)
