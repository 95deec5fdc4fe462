"""The stored row of a job's thread, and the rule for how many requests a new thread gets."""

import math
from datetime import datetime

from msgspec import Struct

from batchwright_events.options import Options
from batchwright_events.spans import Spans
from batchwright_events.statuses import Phase
from batchwright_projections.folds.job_row import Counts, Job
from batchwright_projections.rows import Table


class Piece(Struct, array_like=True):
    """A part of a chunk that came back without an outcome, and must run again."""

    numbers: Spans
    crashes: int  # These requests have killed this many workers.


class Thread(Struct, omit_defaults=True):
    """A range of a job's requests that is worked through one chunk at a time.

    A thread first takes the `pieces` of its current chunk, then the requests in its `backlog` that are due, and then
    new requests from `cursor` on.
    """

    id: int
    first: int
    last: int
    cursor: int
    counts: Counts
    started_at: datetime
    ended_at: datetime | None = None
    attempt: str | None = None
    served_at: int = 0  # The thread last started an attempt at this position.
    pieces: list[Piece] = []
    # Maps each block with waiting requests to the time when the first is due. None means at once.
    backlog: dict[int, datetime | None] = {}
    steps_done: list[Phase] = []
    in_chunk: int = 0  # This many requests of the current chunk have no outcome yet.
    chunk_failed: bool = False
    chunks_ahead: int = 0
    # The last attempt took this long for each chunk. It is None after a halving, a loss or a "try later".
    chunk_ms: float | None = None
    # A lost attempt left requests up to this number. Until the cursor is past it, each attempt takes only one chunk.
    suspect_to: int = 0

    @property
    def requests(self) -> int:
        return self.last - self.first + 1

    @property
    def pending(self) -> int:
        return self.requests - self.counts.done


THREADS = Table("threads", Thread)


def next_thread_size(unassigned: int, threads_started: int, options: Options) -> int:
    """Return how many requests the next thread gets: an even share, but at most `thread_size_threshold`."""
    even_share = math.ceil(unassigned / max(1, options.threads - threads_started))
    return min(even_share, options.thread_size_threshold or even_share)


def chunks_in_new_threads(job: Job, unassigned: int, threads_started: int) -> int:
    """Return how many chunks the `unassigned` requests will make, once they are shared out among new threads."""
    chunks, options = 0, job.options
    while unassigned:
        size = next_thread_size(unassigned, threads_started, options)
        threads_of_this_size = unassigned // size if threads_started >= options.threads else 1
        chunks += threads_of_this_size * math.ceil(size / job.chunk_size)
        unassigned -= threads_of_this_size * size
        threads_started += threads_of_this_size
    return chunks
