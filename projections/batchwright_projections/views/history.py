"""A job's history: a line for each event, with routine events summed up."""

from datetime import datetime

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event
from batchwright_events.statuses import FAILED, SKIPPED, SUCCEEDED, Phase
from batchwright_events.store import Store, walk
from batchwright_events.types import Wait
from batchwright_projections.views.base import View
from batchwright_projections.views.descriptions import describe, describe_first_error
from batchwright_projections.views.types import Listing

_EVENTS_A_PAGE = 20_000  # A page ends here even if it has few lines, so that no call takes long.


class HistoryLine(View):
    position: int  # A line that sums up several events has the position of the last.
    at: datetime
    actor: str
    type: str
    text: str


class _RoutineEvents:
    """Consecutive events of the kinds that a job has thousands of, which are shown as one line."""

    def __init__(self) -> None:
        self.last: Event | None = None
        self._counts = dict.fromkeys(
            (
                "records stored",
                "requests reopened",
                "threads started",
                "emails queued",
                "times told to try later",
                "times blocked by other transactions",
            ),
            0,
        )
        self._chunks = self._succeeded = self._failed = self._skipped = 0
        self._rest_ms, self._error = 0.0, ""

    def absorb(self, event: Event) -> bool:
        """Count the event if it is a routine one, and return whether it was."""
        match body := event.body:
            case e.RequestsEnded(outcomes=outcomes) if body.loss is None:
                last_is_unfinished = bool(body.returned) and body.returned[0][0] != body.unreached
                self._chunks += body.chunks - 1 if last_is_unfinished or body.goes_on else body.chunks
                self._succeeded += outcomes.statuses.count(SUCCEEDED)
                self._failed += outcomes.statuses.count(FAILED)
                self._skipped += outcomes.statuses.count(SKIPPED)
                self._counts["times blocked by other transactions"] += body.blocked_by is not None
                self._rest_ms += body.rest_ms
                self._error = self._error or describe_first_error(body)
            case e.AttemptExtended():
                self._chunks += 1
            case e.RecordsStored(count=count):
                self._counts["records stored"] += count
            case e.RequestsReopened(numbers=by_thread):
                self._counts["requests reopened"] += sum(map(spans.size, by_thread.values()))
            case e.ThreadStarted():
                self._counts["threads started"] += 1
            case e.JobSlowed(wait=Wait(reason="locked")):
                return False
            case e.JobHeld(wait=Wait(reason="replica_lag" | "throttle" | "rest")):
                pass
            case e.JobSlowed(dependency=str()):
                self._counts["times told to try later"] += 1
            case e.JobSlowed() | e.DryRunRecorded() | e.ChangesRecorded() | e.RequestsDetailed() | e.ResultsStored():
                pass
            case e.CallRemembered() | e.AmountSpent():
                pass
            case e.EmailQueued():
                self._counts["emails queued"] += 1
            case (
                e.AttemptStarted() | e.ThreadEnded() | e.RequestsDeferred() | e.RetryBegan() | e.EmailEnded(error=None)
            ):
                pass
            case e.StepEnded(phase=Phase.BEFORE_THREAD | Phase.AFTER_THREAD | Phase.ON_ERROR, done=True):
                pass
            case _:
                return False
        self.last = event
        return True

    def summary(self) -> HistoryLine | None:
        """Return the line that sums up the events, or None if there is nothing to say."""
        parts = [f"{what}: {count:,}" for what, count in self._counts.items() if count]
        if self._succeeded or self._failed or self._skipped:
            counts = f"{self._succeeded:,} succeeded, {self._failed:,} failed, {self._skipped:,} skipped"
            parts.append(f"{self._chunks:,} chunk{'s' * (self._chunks != 1)} ended: {counts}{self._error}")
        if self._rest_ms:
            parts.append(f"rested for {self._rest_ms / 1000:,.2f} s")
        last = self.last
        return HistoryLine(last.position, last.at, last.actor, "summary", "; ".join(parts)) if last and parts else None


async def history(store: Store, job: str, after: int, limit: int, *, chunks: bool) -> Listing[HistoryLine]:
    """Return a page of a job's history after position `after`. Routine events are summed up, unless `chunks` is set."""
    lines: list[HistoryLine] = []
    routine, examined, stopped_at = _RoutineEvents(), 0, None
    async for entries in walk(store, after, job):
        for event in (entry.event() for entry in entries):
            if chunks or not routine.absorb(event):
                line = HistoryLine(event.position, event.at, event.actor, event.body.TYPE, describe(event.body))
                lines, routine = [*lines, *filter(None, [routine.summary()]), line], _RoutineEvents()
        if len(lines) > limit or (examined := examined + len(entries)) >= _EVENTS_A_PAGE:
            stopped_at = str(entries[-1].position)
            break
    lines += filter(None, [routine.summary()])
    return Listing(lines[:limit], str(lines[limit - 1].position) if len(lines) > limit else stopped_at)
