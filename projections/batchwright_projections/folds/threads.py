"""The row of a thread, and how many requests a new one gets."""

from datetime import datetime

from msgspec import Struct

from batchwright_events.options import Options
from batchwright_events.spans import Spans
from batchwright_events.statuses import Phase
from batchwright_projections.folds.job_row import Counts
from batchwright_projections.rows import Table


class Piece(Struct, array_like=True):
    """Part of a chunk that came back without an outcome."""

    numbers: Spans
    crashes: int


class Thread(Struct, omit_defaults=True):
    """A thread takes, in this order: the `pieces` of its current chunk, its due `backlog`, requests from `cursor`."""

    id: int
    first: int
    last: int
    cursor: int
    counts: Counts
    started_at: datetime
    ended_at: datetime | None = None
    attempt: str | None = None
    served_at: int = 0
    pieces: list[Piece] = []
    backlog: dict[int, datetime | None] = {}  # blocks with waiting requests, and when the first of them is due
    steps_done: list[Phase] = []
    in_chunk: int = 0  # requests of the current chunk that have no outcome yet
    chunk_failed: bool = False
    chunks_ahead: int = 0
    chunk_ms: float | None = None  # how long a chunk took lately, unless the last attempt had a failure
    suspect_to: int = 0  # the last request of an attempt that was lost

    @property
    def requests(self) -> int:
        return self.last - self.first + 1

    @property
    def pending(self) -> int:
        return self.requests - self.counts.done


THREADS = Table("threads", Thread)


def next_thread_size(unassigned: int, threads_made: int, options: Options) -> int:
    even = -(-unassigned // max(1, options.threads - threads_made))
    return min(even, options.thread_size_threshold or even)


def chunks_in_new_threads(unassigned: int, threads_made: int, options: Options) -> int:
    chunks = 0
    while unassigned:
        size = next_thread_size(unassigned, threads_made, options)
        alike = unassigned // size if threads_made >= options.threads else 1
        chunks += alike * -(-size // options.batch_size)
        unassigned -= alike * size
        threads_made += alike
    return chunks
