"""A `Query` as a source. It stores either the rows' keys, by which each chunk reads its rows afresh, or a snapshot."""

from collections.abc import Callable
from functools import partial
from itertools import chain

from batchwright.authoring.query import Query
from batchwright.databases.database import fetch_whole
from batchwright.databases.records import records_of
from batchwright.databases.result_origins import find_origins
from batchwright.databases.stored import Annotator
from batchwright.databases.transaction import Transaction
from batchwright.protocol.report import Prepared
from batchwright.settings import DEFAULT_DATABASE
from batchwright.sources.query_chunks import chunk_statement, records_by_key
from batchwright.sources.query_scan import Scan
from batchwright.sources.source import Loaded, RecordSink, StoredChunk


class QuerySource:
    """A source that reads a SQL query.

    The query is trusted if job code wrote it. One that came with a submission is not allowed to write.
    """

    def __init__(self, transaction: Transaction, lift_limits: Callable[[], None], *, is_trusted: bool) -> None:
        self._transaction, self._lift_limits, self._is_trusted = transaction, lift_limits, is_trusted

    def prepare(self, given: Query, sink: RecordSink) -> Prepared:
        self._transaction.roll_back()  # The scan needs a lock that the reads of the job's `start` may still hold.
        self._lift_limits()  # The scan is not job code, so it counts against none of the job's limits.
        pool = self._transaction.host.pool(given.database or DEFAULT_DATABASE)
        with pool.borrow() as connection:
            connection.begin(write=False)
            scan, annotator = Scan(connection, given, pool.name), Annotator(partial(find_origins, connection))
            found = chain.from_iterable(scan.records())
            count = sink.store(map(annotator.annotate, found)) if given.snapshot else sink.store(found, are_small=True)
        return Prepared(scan.source, scan.key if given.snapshot else [], scan.warnings, count, annotator.layouts)

    def load(self, stored: StoredChunk) -> Loaded:
        transaction, keyed = self._transaction, stored.keyed
        with transaction.using():
            session = transaction.session(keyed.database)
            statement = chunk_statement(session.dialect, keyed, stored.values)
            [result] = transaction.read(session, statement, fetch_whole, is_trusted=self._is_trusted)
            layout = transaction.layout(session, statement.parsed, result)
            if stored.next_values and self._is_trusted:
                session.expect_read(
                    statement.parsed, partial(chunk_statement, session.dialect, keyed, stored.next_values)
                )
        return Loaded(records_by_key(result, records_of(layout, result), keyed, stored.values), (layout, result.rows))
