"""Waking those who watch the ledger or a job, after each commit. A watcher that stalls costs a bounded queue."""

import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import anyio
import msgspec

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_events.statuses import ENDED
from batchwright_events.store import Store, walk
from batchwright_projections.folds.job_row import Job
from batchwright_projections.lookup import Missing
from batchwright_projections.replay import job_as_of
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.types import JobView

PROGRESS_INTERVAL_S = 0.1
_FRAMES_A_SECOND = 1_000  # of progress, for all watchers of a job together, since they share a core with the engine
_CHANGES_KEPT = 256


class Snapshot:
    """A job's view, encoded once for all its watchers."""

    def __init__(self, view: JobView) -> None:
        self.view = view

    @cached_property
    def json(self) -> bytes:
        return msgspec.json.encode(self.view)


class _JobFeed:
    def __init__(self) -> None:
        self.watchers = 0
        self.changes: deque[Snapshot] = deque(maxlen=_CHANGES_KEPT)  # one for each status change
        self.latest: Snapshot | None = None
        self.position = 0
        self.status_changed, self.moved = anyio.Event(), anyio.Event()
        self.reading = anyio.Lock()
        self.read_at = 0.0


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs: dict[str, _JobFeed] = {}
        self._undurable: list[Snapshot] = []
        self.committed = anyio.Event()  # replaced after each commit: take it, read the ledger, then wait on it
        self.revoked = anyio.Event()  # the same, after a token was revoked
        self._position: int | None = None  # of the last event that was published
        self._catching_up = anyio.Lock()
        self.closed = False
        self.streams = 0
        self._published_at = -math.inf

    def is_busy(self) -> bool:
        """Whether the ledger has grown within the last second."""
        return time.monotonic() - self._published_at < 1

    def note(self, event: Event, job: Job) -> None:
        if job.id in self._jobs and isinstance(event.body, e.StatusChanged | e.StopRequested):
            self._undurable.append(Snapshot(job_view(job)))

    def withdraw(self) -> None:
        self._undurable = []

    async def catch_up(self) -> None:
        """Publish what another instance has committed."""
        async with self._catching_up:
            if self._position is None:
                self._position = (await self._store.head()).position
            async for entries in walk(self._store, self._position):
                events, changes = [entry.event() for entry in entries if entry.data], []
                for event in events:
                    if event.job in self._jobs and isinstance(event.body, e.StatusChanged | e.StopRequested):
                        with suppress(Missing):  # it may have been pruned since
                            changes.append(Snapshot(await self._as_of(event.job, event.position)))
                self._announce(events, changes)

    async def _as_of(self, id: str, position: int) -> JobView:
        if (view := await self._read_job(id)).position == position:
            return view
        async with job_as_of(self._store, id, position, with_requests=False) as reader:
            return job_view(await reader.job(id))

    def publish(self, events: list[Event]) -> None:
        changes, self._undurable = self._undurable, []
        self._announce(events, changes)

    def _announce(self, events: list[Event], changes: list[Snapshot]) -> None:
        if not events:
            return
        self._position, self._published_at = max(self._position or 0, events[-1].position), time.monotonic()
        for snapshot in changes:
            if feed := self._jobs.get(snapshot.view.id):
                feed.changes.append(snapshot)
        for event in events:
            if isinstance(event.body, e.TokenRevoked):
                self.revoked = _renew(self.revoked)
            if feed := self._jobs.get(event.job or ""):
                feed.position = max(feed.position, event.position)
                feed.moved = _renew(feed.moved)
                if isinstance(event.body, e.StatusChanged | e.StopRequested):
                    feed.status_changed = _renew(feed.status_changed)
        self.committed = _renew(self.committed)

    def close(self) -> None:
        self.closed = True
        self.committed.set()
        for feed in self._jobs.values():
            feed.moved.set()
            feed.status_changed.set()

    async def wait_until(self, id: str, is_there: Callable[[JobView], bool]) -> JobView:
        """For a condition on the job's status. It gives up when the service stops."""
        with self._feed(id) as feed:
            while True:
                changed = feed.status_changed
                if is_there(view := await self._read_job(id)) or self.closed:
                    return view
                await changed.wait()

    async def watch(self, id: str) -> AsyncGenerator[Snapshot]:
        """The job as it is, then every status change, and progress now and then, until it has ended."""
        with self._feed(id) as feed:
            shown = Snapshot(await self._read_job(id))
            yield shown
            while shown.view.status not in ENDED and not self.closed:
                position, changed = shown.view.position, feed.status_changed
                if feed.position <= position:
                    await feed.moved.wait()
                    continue
                latest = await self._latest(id, feed)
                # What is read may be newer than what has been published, and must not overtake a status change.
                following = next((change for change in feed.changes if change.view.position > position), None)
                if following or position < latest.view.position <= feed.position:
                    shown = following or latest
                    yield shown
                if not following:
                    with anyio.move_on_after(max(PROGRESS_INTERVAL_S, feed.watchers / _FRAMES_A_SECOND)):
                        await changed.wait()

    async def _read_job(self, id: str) -> JobView:
        return job_view(await Reader(self._store).job(id))

    async def _latest(self, id: str, feed: _JobFeed) -> Snapshot:
        async with feed.reading:
            is_recent = anyio.current_time() - feed.read_at < PROGRESS_INTERVAL_S / 2
            if feed.latest is None or (feed.latest.view.position < feed.position and not is_recent):
                feed.latest, feed.read_at = Snapshot(await self._read_job(id)), anyio.current_time()
            return feed.latest

    @contextmanager
    def _feed(self, id: str) -> Iterator[_JobFeed]:
        feed = self._jobs.setdefault(id, _JobFeed())
        feed.watchers += 1
        try:
            yield feed
        finally:
            feed.watchers -= 1
            if not feed.watchers:
                del self._jobs[id]


def _renew(event: anyio.Event) -> anyio.Event:
    event.set()
    return anyio.Event()
