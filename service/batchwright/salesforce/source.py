"""A `Soql` query as a source. It stores the records' ids, by which each chunk reads them afresh."""

from copy import deepcopy

from batchwright.authoring.query import Soql
from batchwright.protocol.report import Prepared
from batchwright.salesforce.session import OrgSession
from batchwright.salesforce.soql import Select
from batchwright.sources.source import Loaded, RecordSink, StoredChunk
from batchwright_events.types import KeyedSource


class SoqlSource:
    def __init__(self, session: OrgSession) -> None:
        self._session = session

    def prepare(self, given: Soql, sink: RecordSink) -> Prepared:
        """Store the ids of the records that the query matches."""
        select = Select(given)
        ids = (record["Id"] for record in sink.with_heartbeat(self._session.read_uncounted(select.ids())))
        return Prepared(KeyedSource.of_soql(select.text), count=sink.store(ids))

    def load(self, stored: StoredChunk) -> Loaded:
        """Return the records with the stored ids, with None for each one that is gone.

        The whole chunk is read from the org at once and remembered, even if its requests run one by one.
        """
        memory = self._session.memory
        with memory.reading:
            if any(id not in memory.read for id in stored.values):
                ids = stored.whole_chunk()
                queries = Select(Soql(stored.keyed.sql)).records(ids)
                found = {row["Id"]: row for text in queries for row in self._session.read_uncounted(text)}
                records = dict.fromkeys(ids) | found
                self._session.restore(records)
                memory.read |= records
        return Loaded([deepcopy(memory.read[id]) for id in stored.values])
