"""An in-memory store, with only the methods that the commit loop, pruning, a restore and a replay use."""

from itertools import islice

from batchwright_events.event import GENESIS, Head, LedgerError
from batchwright_projections import replay


class Disk:
    def __init__(self):
        self.written = []  # Every entry that was ever committed is here, whatever has been pruned since.
        self.log, self.payloads, self.stored = {}, {}, {replay.VERSION_ROW: replay._rows_version()}
        self.is_full = self.misreports_next_commit = False

    async def head(self):
        return Head(self.written[-1].position, self.written[-1].hash) if self.written else GENESIS

    async def entries(self, after, limit, job=None):
        return list(islice((each for at, each in self.log.items() if at > after and job in (None, each.job)), limit))

    async def latest(self, type):
        return next((entry for entry in reversed(self.log.values()) if entry.type == type), None)

    async def rows(self, table, scope, numbers):
        return {number: data for number in numbers if (data := self.stored.get((table, scope, number)))}

    async def scan(self, table, scope, after, limit):
        numbers = sorted(key[2] for key in self.stored if key[:2] == (table, scope) and key[2] > (after or -1))
        return await self.rows(table, scope, numbers[:limit])

    async def payload(self, position):
        return self.payloads.get(position)

    async def commit(self, commit):
        if self.is_full:
            raise LedgerError("The disk is full.")
        self.written += commit.entries
        self.log.update((entry.position, entry) for entry in commit.entries)
        self.payloads.update(commit.payloads)
        self._erase(commit)
        for key, data in commit.rows.items():
            if data is None:
                self.stored.pop(key, None)
            else:
                self.stored[key] = data
        if self.misreports_next_commit:
            self.misreports_next_commit = False
            raise LedgerError("It has committed, and says that it has not.")

    def _erase(self, commit):
        for job, first, last in commit.erasures:
            for position in range(first, last + 1):
                if position in self.payloads and (self.log[position].job if position in self.log else None) == job:
                    del self.payloads[position]
        if commit.cut or commit.forgotten:
            self.log = {
                position: entry._replace(data=None) if entry.job in commit.forgotten else entry
                for position, entry in self.log.items()
                if position > commit.cut
            }
        if dropped := set(commit.dropped):
            self.stored = {key: data for key, data in self.stored.items() if key[:2] not in dropped}


def finish(coroutine):
    """Run a coroutine to its end and return its result. The disk never waits, so one step is enough."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("It waited.")
