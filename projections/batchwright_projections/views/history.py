"""A job's events, described in words for a person to read."""

from datetime import datetime

import msgspec

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event
from batchwright_events.options import DEFAULT_BATCH_SIZE, DEFAULT_CHUNK_TIME_S, DEFAULT_LOCK_TIMEOUT_S, Options
from batchwright_events.statuses import ENDED, FAILED, PENDING, SKIPPED, SUCCEEDED, Phase, Status
from batchwright_events.store import Store, walk
from batchwright_events.types import Wait
from batchwright_projections.views.base import View
from batchwright_projections.views.types import Listing

_EVENTS_A_PAGE = 20_000  # A page ends here even if it has few lines, so that no call takes long.
# An option that is not given gets this from the settings, unless they say otherwise.
_USUAL = {
    "undoable": False,
    "batch_size": DEFAULT_BATCH_SIZE,
    "chunk_time_s": DEFAULT_CHUNK_TIME_S,
    "lock_timeout_s": DEFAULT_LOCK_TIMEOUT_S,
}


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
                self._error = self._error or _first_error(body)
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


def describe(body: e.Body) -> str:
    """Describe an event in a short phrase."""
    return _describe_job_event(body) or _describe_work_event(body) or body.TYPE


def _describe_job_event(body: e.Body) -> str | None:
    match body:
        case e.JobSubmitted(spec=spec):
            source = f", by {origin}" if (origin := body.parent or body.schedule) else ""
            params = f" with {short_json(spec.params)}" if spec.params else ""
            params = f" of {spec.undoes}{params}" if spec.undoes else params
            return f"submitted {spec.job}{params}{source}; options: {format_options(spec.options)}"
        case e.StatusChanged():
            more = body.wait.detail if body.wait else body.outcome
            is_resumed = body.previous in (Status.PAUSED, *ENDED) and body.status not in ENDED
            verb = "set it going again; " if is_resumed else ""
            return f"{verb}now {body.status}" + (f" ({more})" if more else "")
        case e.StopRequested(status=status, reason=reason, detail=detail):
            verb = {Status.PAUSED: "pause", Status.ABORTED: "abort", Status.FAILED: "fail"}.get(status, "end")
            return f"asked it to {verb}" if reason == "User" else f"it is to {verb}" + (f": {detail}" if detail else "")
        case e.JobHeld(wait=wait):
            return f"held: {wait.detail}"
        case e.JobSlowed(wait=wait, dependency=dependency):
            return f"slowed: {wait.detail}" if wait else f"told to try later by {dependency}"
        case e.JobThrottled(wait=wait):
            return f"throttled: {wait.detail}" if wait else "no longer throttled"
        case e.JobResized(size=size):
            return f"chunks now take {size:,} request{'s' * (size != 1)}"
        case e.DryRunRecorded():
            return "rolled back the dry run's writes"
        case e.ChangesRecorded(tables=tables):
            return f"recorded its changes to {', '.join(tables)}"
        case e.ChangesErased():
            return "erased its recorded changes"
        case e.UndoSubmitted(undo=undo):
            return f"asked {undo} to undo it"
        case e.JobCloned(clone=clone):
            return f"cloned it as {clone}"
        case e.RetryRequested(is_round=True):
            return "gave the rows that were waiting for others another turn"
        case e.JobMoved(place=place):
            return f"moved it to place {place + 1} in the flex queue"
        case e.OptionsChanged(options=options):
            return f"changed its options to: {format_options(options)}"
        case e.PayloadsErased():
            return "erased its records and state"
        case e.RunStarted(run=run):
            return f"began run {run}"
        case e.RetryRequested(selection=selection):
            which = f"requests {_format_numbers(selection.numbers)}" if selection.numbers else "the failed requests"
            which += f" of type {selection.error_type}" if selection.error_type else ""
            which += f" with the cause {selection.causes[0]}" if selection.causes else ""
            return f"asked to retry {which}" + (", overwriting later edits" if body.overwrite else "")
        case e.CodeLoaded(run=run, code=code):
            return f"run {run} uses the code {code.fingerprint}"
        case e.WritesDeclared(url=url):
            return f"writes to {url}"
        case e.JobPrepared(requests=requests, warnings=warnings):
            return " ".join([f"fixed its {requests:,} requests", *(f"({warning})" for warning in warnings)])
    return None


def _describe_work_event(body: e.Body) -> str | None:
    match body:
        case e.RecordsStored(first=first, count=count):
            return f"stored records {_format_numbers([(first, first + count - 1)])}"
        case e.RecordsDiscarded():
            return "dropped the records of an unfinished upload or start"
        case e.RequestsAdded(requests=requests):
            return f"added requests, to {requests:,} in all"
        case e.RequestsDeferred(numbers=numbers):
            return f"requests {_format_numbers(numbers)} run when they are due"
        case e.RequestsReopened(numbers=by_thread):
            reopened = sorted(span for part in by_thread.values() for span in part)
            return f"reopened requests {_format_numbers(reopened) or 'none'}"
        case e.RequestsDetailed(numbers=numbers):
            return f"kept the full messages of requests {_format_numbers(numbers)}"
        case e.ResultsStored(numbers=numbers):
            return f"kept the results of requests {_format_numbers(numbers)}"
        case e.CallRemembered(number=number):
            return f"remembered a call of request {number}"
        case e.AmountSpent(name=name, amount=amount):
            return f"spent {amount:,f} {name}"
        case e.RetryBegan():
            return "the retry's requests are all Pending"
        case e.InputCorrected(number=number):
            return f"corrected the input of request {number}"
        case e.ThreadStarted(thread=thread, first=first, last=last):
            return f"thread {thread} took requests {_format_numbers([(first, last)])}"
        case e.ThreadEnded(thread=thread):
            return f"thread {thread} ended"
        case e.AttemptStarted(numbers=numbers, phase=phase):
            return f"thread {body.thread} began requests {_format_numbers(numbers)}" if numbers else f"{phase} began"
        case e.AttemptLost():
            return f"lost the attempt {body.attempt}: {body.detail}"
        case e.RequestsEnded():
            return _describe_outcomes(body)
        case e.StepEnded(phase=phase, failure=failure):
            if failure:
                return f"{phase} failed with {failure.type}: {failure.message}"
            result = "" if body.result is None else f", returning {short_json(body.result)}"
            return f"{phase} ran{result}" if body.done else f"{phase} was cut short, and will run again"
        case e.EmailQueued():
            return "queued an email"
        case e.EmailEnded(error=error):
            return f"an email was not sent: {error}" if error else "sent an email"
        case e.WebhookQueued(about=about):
            return f"queued the webhook job.{about}"
        case e.WebhookDelayed(error=why):
            return f"a webhook will be tried again: {why}"
        case e.WebhookEnded(error=error):
            return f"a webhook was not sent: {error}" if error else "sent a webhook"
    return None


def _describe_outcomes(ended: e.RequestsEnded) -> str:
    statuses, parts = ended.outcomes.statuses, []
    if statuses:
        words = ((SUCCEEDED, "succeeded"), (FAILED, "failed"), (SKIPPED, "skipped"), (PENDING, "postponed"))
        counts = ", ".join(f"{statuses.count(letter):,} {word}" for letter, word in words if letter in statuses)
        parts.append(f"requests {_format_numbers(ended.outcomes.numbers)}: {counts}{_first_error(ended)}")
    if ended.returned:
        parts.append(f"requests {_format_numbers(ended.returned)} run again{', in halves' if ended.halve else ''}")
    if ended.blocked_by:
        parts.append("other transactions were in the way")
    return ("settled by its receipts; " if ended.loss else "") + "; ".join(parts)


def _first_error(ended: e.RequestsEnded) -> str:
    return next((f" ({failure.type}: {failure.message[:200]})" for failure in ended.outcomes.failures), "")


def _format_numbers(numbers: spans.Spans) -> str:
    shown = [str(first) if first == last else f"{first}–{last}" for first, last in numbers[:8]]
    return ", ".join(shown) + (f" and {spans.size(numbers[8:]):,} more" if len(numbers) > 8 else "")


def format_options(options: Options) -> str:
    """List the options that differ from their defaults."""
    changed = {
        name: value
        for name, value in msgspec.structs.asdict(options).items()
        if value != _USUAL.get(name, getattr(Options(), name)) and value is not None
    }
    return ", ".join(f"{name} {short_json(value)}" for name, value in changed.items()) or "the defaults"


def short_json(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return text if len(text) <= 200 else f"{text[:200]}…"
