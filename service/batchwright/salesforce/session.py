"""`ctx.salesforce`: the org, as one transaction of a job uses it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from batchwright.authoring.context import Params, Row
from batchwright.salesforce.client import Org
from batchwright.salesforce.soql import bind, short_queries
from batchwright.salesforce.work import OrgMemory, Work
from batchwright.salesforce.writes import OrgWriter


class OrgSession:
    """The `ctx.salesforce` object, which implements the `Salesforce` protocol for one transaction.

    `work` returns the current unit of work, and raises once the method that was given this session has ended.
    """

    def __init__(self, org: Org, memory: OrgMemory, work: Callable[[], Work]) -> None:
        self._org, self.memory, self._work = org, memory, work

    def query(self, soql: str, params: Params = None) -> list[Row]:
        self._work().charge(queries=1)
        self._list_repeats_before_query()
        rows = list(self.read_uncounted(bind(soql, params)))
        self._work().charge(rows_read=len(rows))
        return rows

    def insert(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._writer().write("insert", type, rows, of)

    def update(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._writer().write("update", type, rows, of)

    def upsert(self, type: str, rows: Iterable[Row], *, key: str, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._writer().write("upsert", type, rows, of, key)

    def delete(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._writer().write("delete", type, rows, of)

    def read_uncounted(self, text: str) -> Iterator[Row]:
        """Run a query that does not count against the job's limits on queries and rows."""
        return (row for query in short_queries(text) for row in self._org.query(query, self._before_call))

    def restore(self, records: dict[str, Row | None]) -> None:
        """Put back the records that no longer match the query because their own requests wrote to them earlier.

        Such a request has the rest of its work to do. If its record still matches, the request is listed as repeated.
        """
        work = self._work()
        for number in work.tried_before:
            if (before := self.memory.log_of(number, work).record) and (id := before["Id"]) in records:
                if records[id] is None:
                    records[id] = before
                    self.memory.restored.add(id)
                elif records[id] != before:  # Job code will see its own write, and may act on it.
                    work.list_as_repeated(number)

    def _list_repeats_before_query(self) -> None:
        """List as repeated each request whose query may find what its earlier run wrote.

        Job code may take those writes for finished work, and leave out what that run had still to do.
        """
        work = self._work()
        for number in work.records:
            log = self.memory.log_of(number, work)
            log.begin(work.run)
            if log.has_unmatched:
                work.list_as_repeated(number)

    def _writer(self) -> OrgWriter:
        return OrgWriter(self._org, self.memory, self._work(), self._before_call)

    def _before_call(self) -> None:
        work = self._work()
        work.check_may_call()
        work.charge(salesforce_calls=1)
