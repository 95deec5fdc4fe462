"""What pruning does to the rows, and the checkpoint that lets a replay work without the erased events.

A job's own rows follow from its own events, so they can still be replayed after other jobs are gone. The shared rows,
such as the statistics, cannot. So each pruning stores them in a checkpoint, and a replay restores them from the latest
checkpoint.
"""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from batchwright_events import bodies as e
from batchwright_events.event import GENESIS, Event, Head
from batchwright_projections.folds.blocks import BLOCKS, JOB_ERRORS
from batchwright_projections.folds.indexes import unindex
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.folds.queue import QUEUE
from batchwright_projections.folds.schedules import CALENDAR, SCHEDULES
from batchwright_projections.folds.statistics import MINUTES, MINUTES_A_DAY, OVERALL, TOTALS
from batchwright_projections.folds.threads import THREADS
from batchwright_projections.folds.tokens import TOKENS
from batchwright_projections.rows import TABLES, Rows, Table

# A checkpoint is part of the ledger's format: a later version must be able to read these rows as they are stored here.
_Checkpoint = list[tuple[str, str, int, Raw]]


class LastPruning(Struct):
    """Where the ledger was last pruned. The defaults describe a ledger that was never pruned."""

    position: int = 0  # The event at this position has the latest checkpoint as its payload.
    cut: int = 0
    cut_hash: str = GENESIS.hash.hex()

    @property
    def start(self) -> Head:
        """The position and hash that the remaining log follows."""
        return Head(self.cut, bytes.fromhex(self.cut_hash))


PRUNING = Table("pruning", LastPruning, blank=LastPruning)


def fold_pruning(rows: Rows, event: Event) -> None:
    # A replay folds no schedule before its checkpoint, so this erasure must follow from the event alone.
    if isinstance(body := event.body, e.ScheduleRecordsStored | e.ScheduleDeleted) and body.erases:
        rows.erase_payloads(None, body.erases, body.erases)
        rows.pending.is_pruning = True
    if not isinstance(body, e.LedgerPruned):
        return
    previous, jobs = rows.get(PRUNING), [rows.find(JOBS, id) for id in body.jobs]
    for job in filter(None, jobs):  # A replay finds none of these jobs, since their events are erased.
        unindex(rows, job)
        rows.erase_payloads(job.id, job.first_position, job.position)
    rows.drop((JOBS, THREADS, BLOCKS, JOB_ERRORS), body.jobs)
    rows.erase_payloads(None, previous.position, previous.position)
    rows.put(PRUNING, "", 0, LastPruning(event.position, body.cut, body.cut_hash))
    rows.pending.forgotten += body.jobs
    rows.pending.cut, rows.pending.is_pruning = body.cut, True


def take_checkpoint(rows: Rows) -> bytes:
    """Encode the shared rows as they are now, leaving out those that are blank."""
    classes = rows.get(OVERALL).classes
    places: list[tuple[Table[Any], str, range]] = [
        (table, "", range(1)) for table in (QUEUE, OVERALL, CALENDAR, TOKENS)
    ]
    places += [(SCHEDULES, name, range(1)) for name in rows.get(CALENDAR).next_at]
    places += [
        (table, name, range(size)) for name in classes for table, size in ((TOTALS, 1), (MINUTES, MINUTES_A_DAY))
    ]
    return msgspec.msgpack.encode(
        [
            (table.name, scope, number, row)
            for table, scope, numbers in places
            for number, row in rows.many(table, scope, numbers).items()
            if not table.blank or row != table.blank()
        ]
    )


def restore_checkpoint(rows: Rows, checkpoint: bytes) -> None:
    """Put the shared rows from a checkpoint back into `rows`."""
    for name, scope, number, data in msgspec.msgpack.decode(checkpoint, type=_Checkpoint):
        rows.put(TABLES[name], scope, number, TABLES[name].decode(bytes(data)))
