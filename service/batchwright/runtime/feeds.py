"""Waking the watchers of the ledger or of a job after each commit. A watcher that stalls holds bounded memory."""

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
# All watchers of a job together get this many progress updates, since they share a core with the commit loop.
_UPDATES_A_SECOND = 1_000
_CHANGES_KEPT = 256
_STATUS_EVENTS = (e.StatusChanged, e.StopRequested)  # A watcher is shown each of these, however quickly they come.


class Snapshot:
    """A job's view, encoded once for all its watchers."""

    def __init__(self, view: JobView) -> None:
        self.view = view

    @cached_property
    def json(self) -> bytes:
        return msgspec.json.encode(self.view)


class _JobFeed:
    """What all the watchers of one job share."""

    def __init__(self) -> None:
        self.watchers = 0
        self.changes: deque[Snapshot] = deque(maxlen=_CHANGES_KEPT)  # Each status change or stop request adds one.
        self.latest: Snapshot | None = None
        self.position = 0
        self.status_changed, self.progressed = anyio.Event(), anyio.Event()
        self.reading = anyio.Lock()
        self.read_at = 0.0


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs: dict[str, _JobFeed] = {}
        self._uncommitted: list[Snapshot] = []
        # Each commit sets and replaces `committed`. To miss none, take the event, read the ledger, and then wait on it.
        self.committed = anyio.Event()
        self.revoked = anyio.Event()  # Revoking a token or ending a session sets and replaces this event.
        self._published_position: int | None = None
        self._catching_up = anyio.Lock()
        self.closed = False
        self.streams = 0
        self._published_at = -math.inf

    def is_busy(self) -> bool:
        """Return whether the ledger has grown within the last second."""
        return time.monotonic() - self._published_at < 1

    def record_change(self, event: Event, job: Job) -> None:
        """Keep a view of a watched job whose status is changing, to be published once the event is committed."""
        if job.id in self._jobs and isinstance(event.body, _STATUS_EVENTS):
            self._uncommitted.append(Snapshot(job_view(job)))

    def discard_uncommitted(self) -> None:
        """Drop the views that were kept for events which will not be committed."""
        self._uncommitted = []

    async def catch_up(self) -> None:
        """Publish what another instance has committed."""
        async with self._catching_up:
            if self._published_position is None:
                self._published_position = (await self._store.head()).position
            async for entries in walk(self._store, self._published_position):
                events, changes = [entry.event() for entry in entries if entry.data], []
                for event in events:
                    if event.job in self._jobs and isinstance(event.body, _STATUS_EVENTS):
                        with suppress(Missing):  # The job may have been pruned since.
                            changes.append(Snapshot(await self._as_of(event.job, event.position)))
                self._announce(events, changes)

    async def _as_of(self, id: str, position: int) -> JobView:
        """Return the job's view as it was at `position`, replaying its events if it has changed since."""
        if (view := await self._read_job(id)).position == position:
            return view
        async with job_as_of(self._store, id, position, with_requests=False) as reader:
            return job_view(await reader.job(id))

    def publish(self, events: list[Event]) -> None:
        """Wake the watchers for events that this instance has just committed."""
        changes, self._uncommitted = self._uncommitted, []
        self._announce(events, changes)

    def _announce(self, events: list[Event], changes: list[Snapshot]) -> None:
        if not events:
            return
        self._published_position = max(self._published_position or 0, events[-1].position)
        self._published_at = time.monotonic()
        for snapshot in changes:
            if feed := self._jobs.get(snapshot.view.id):
                feed.changes.append(snapshot)
        for event in events:
            if isinstance(event.body, e.TokenRevoked | e.SessionEnded):
                self.revoked = _set_and_replace(self.revoked)
            if feed := self._jobs.get(event.job or ""):
                feed.position = max(feed.position, event.position)
                feed.progressed = _set_and_replace(feed.progressed)
                if isinstance(event.body, _STATUS_EVENTS):
                    feed.status_changed = _set_and_replace(feed.status_changed)
        self.committed = _set_and_replace(self.committed)

    def close(self) -> None:
        """End every watch and wait, because the service is stopping."""
        self.closed = True
        self.committed.set()
        for feed in self._jobs.values():
            feed.progressed.set()
            feed.status_changed.set()

    async def wait_until(self, id: str, condition: Callable[[JobView], bool]) -> JobView:
        """Return the job once `condition` holds or the service stops. The condition is checked at status changes."""
        with self._feed(id) as feed:
            while True:
                changed = feed.status_changed
                if condition(view := await self._read_job(id)) or self.closed:
                    return view
                await changed.wait()

    async def watch(self, id: str) -> AsyncGenerator[Snapshot]:
        """Yield the job as it is, then at every status change and now and then as it progresses, until it ends."""
        with self._feed(id) as feed:
            shown = Snapshot(await self._read_job(id))
            yield shown
            while shown.view.status not in ENDED and not self.closed:
                position, changed = shown.view.position, feed.status_changed
                if feed.position <= position:
                    await feed.progressed.wait()
                    continue
                latest = await self._latest(id, feed)
                # A view that was just read may be ahead of what is published, and must not overtake a status change.
                next_change = next((change for change in feed.changes if change.view.position > position), None)
                if next_change or position < latest.view.position <= feed.position:
                    shown = next_change or latest
                    yield shown
                if not next_change:
                    with anyio.move_on_after(max(PROGRESS_INTERVAL_S, feed.watchers / _UPDATES_A_SECOND)):
                        await changed.wait()

    async def _read_job(self, id: str) -> JobView:
        return job_view(await Reader(self._store).job(id))

    async def _latest(self, id: str, feed: _JobFeed) -> Snapshot:
        """Return a recent view of the job, which is read once for all its watchers."""
        async with feed.reading:
            is_recent = anyio.current_time() - feed.read_at < PROGRESS_INTERVAL_S / 2
            if feed.latest is None or (feed.latest.view.position < feed.position and not is_recent):
                feed.latest, feed.read_at = Snapshot(await self._read_job(id)), anyio.current_time()
            return feed.latest

    @contextmanager
    def _feed(self, id: str) -> Iterator[_JobFeed]:
        """Count the caller among the job's watchers for the length of the block."""
        feed = self._jobs.setdefault(id, _JobFeed())
        feed.watchers += 1
        try:
            yield feed
        finally:
            feed.watchers -= 1
            if not feed.watchers:
                del self._jobs[id]


def _set_and_replace(event: anyio.Event) -> anyio.Event:
    event.set()
    return anyio.Event()
