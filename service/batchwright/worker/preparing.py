"""Preparing: calling `start`, and sending the records or keys that it gives to the ledger."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from batchwright.authoring.errors import LimitExceeded
from batchwright.databases.errors import LockTimeout, SerializationConflict
from batchwright.protocol.messages import StorePages
from batchwright.protocol.report import Prepared
from batchwright.sources.pages import pages_of, pages_per_commit
from batchwright.worker.context import call_hook, call_method
from batchwright.worker.scope import JobScope
from batchwright.worker.sources import source_to_prepare
from batchwright.worker.submissions import query_of
from batchwright.worker.unit_of_work import UnitOfWork

_PROGRESS_S = 0.25


def prepare(unit: UnitOfWork) -> Prepared:
    """Run `start` between its two hooks, and store the job's records or their keys in the ledger."""
    try:
        call_hook(unit, "before_prepare")
        prepared = _store_records(unit)
        call_hook(unit, "after_prepare")
    # Some records may already have been sent, so the whole attempt must start over.
    except (LockTimeout, SerializationConflict):
        unit.transaction.roll_back()
        raise LockTimeout(is_on_table=True) from None
    return prepared


def _store_records(unit: UnitOfWork) -> Prepared:
    spec = unit.scope.spec
    if spec.origin == "requests":
        return Prepared()
    # Tasks and threads that `start` began may still be producing its records, so they are not waited for.
    given = query_of(spec.query) if spec.query else call_method(unit, "start", waits=False)
    return source_to_prepare(unit, given).prepare(given, _LedgerSink(unit.scope))


class _LedgerSink:
    """The destination of a source's records. It sends them to the service, which stores them in the ledger."""

    def __init__(self, scope: JobScope) -> None:
        self._link, self._max_records = scope.environment.link, scope.environment.setup.max_records
        self._sample = scope.spec.options.sample

    def store(
        self, records: Iterable[Any], *, typed: bool = False, are_small: bool = False, is_limited: bool = True
    ) -> int:
        """Store the records, and return how many there were. A dry run stores only its sample, and counts the rest."""
        rest, count = iter(records), 0
        sample = islice(rest, self._sample)
        for pages in pages_per_commit(pages_of(sample, typed=typed, are_small=are_small, is_limited=is_limited)):
            self._check_count(count := count + sum(page.count for page in pages))
            self._link.send(StorePages(pages))
        while more := sum(1 for _ in islice(rest, 10_000)):
            self._check_count(count := count + more)
            self._link.progress()
        return count

    def with_heartbeat(self, records: Iterable[Any]) -> Iterator[Any]:
        """Yield the records, reporting progress now and then so that a slow source is not taken for a hang."""
        told_at = time.monotonic()
        for record in records:
            yield record
            if time.monotonic() - told_at > _PROGRESS_S:
                told_at = time.monotonic()
                self._link.progress()

    def _check_count(self, count: int) -> None:
        if count > self._max_records:
            raise LimitExceeded(f"The source has more than {self._max_records:,} records (max_records). Narrow it.")
