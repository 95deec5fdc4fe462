"""A job's completion report: what an auditor would otherwise piece together from its events."""

from datetime import datetime

from msgspec import Struct

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import SYSTEM, Event
from batchwright_events.statuses import ENDED, Loss, Outcome, Status
from batchwright_events.store import walk
from batchwright_projections.views.base import View
from batchwright_projections.views.descriptions import describe
from batchwright_projections.views.history import HistoryLine
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.types import ErrorView, JobView

_MAX_LISTED = 1_000
_NOT_USER_ACTIONS = (e.StatusChanged, e.RecordsStored, e.RecordsDiscarded, e.RunStarted, e.ThreadStarted)


class RunReport(Struct):
    run: int
    by: str
    began_at: datetime
    ended_at: datetime | None = None
    outcome: Outcome | None = None
    fingerprints: list[str] = []


class CodeReport(Struct):
    """The requests that got an outcome from one version of the job's code."""

    fingerprint: str
    requests: int
    numbers: spans.Spans  # Each range is its first and last request.


class Recovery(Struct):
    """A lost attempt, and how it was settled."""

    position: int
    at: datetime
    attempt: str
    loss: Loss
    text: str


class JobReport(View, kw_only=True):
    """A job's completion report. A list that could be long holds only its first 1,000 items."""

    job: JobView
    errors: list[ErrorView]
    runs: list[RunReport] = []
    code: list[CodeReport] = []
    actions: list[HistoryLine] = []  # Lists what users did to the job.
    recovered: int = 0
    recoveries: list[Recovery] = []
    repeated: int = 0  # Counts the requests whose outside effects may have happened more than once.
    repeated_requests: spans.Spans = []  # Each range is its first and last request.
    hash: str = ""  # The job's last event has this hash.


async def report_of(reader: Reader, id: str) -> JobReport:
    """Build a job's report from its row and all its events."""
    job = await reader.job(id)
    report = JobReport(job=job_view(job), errors=(await reader.errors(id)).items)
    repeated: spans.Spans = []
    fingerprint, by_code = job.spec.code.fingerprint, dict[str, list[spans.Spans]]()
    async for entries in walk(reader.store, 0, id):
        events = [entry.event() for entry in entries if entry.position <= job.position]
        for event in events:
            _add_event(report, event)
            if isinstance(event.body, e.CodeLoaded):
                fingerprint = event.body.code.fingerprint
            elif isinstance(event.body, e.RequestsEnded) and event.body.outcomes.numbers:
                by_code.setdefault(fingerprint, []).append(event.body.outcomes.numbers)
        by_code = {version: [spans.union(parts)] for version, parts in by_code.items()}
        ended = (event.body for event in events if isinstance(event.body, e.RequestsEnded))
        repeated = spans.union([repeated, *(body.outcomes.repeated for body in ended)])
    report.code = [
        CodeReport(version, spans.size(numbers), numbers[:_MAX_LISTED]) for version, [numbers] in by_code.items()
    ]
    [last] = await reader.store.entries_at([job.position])
    report.repeated, report.repeated_requests = spans.size(repeated), repeated[:_MAX_LISTED]
    report.hash = last.hash.hex()
    return report


def _add_event(report: JobReport, event: Event) -> None:
    """Add an event to the report's runs, recoveries and user actions, where it belongs in them."""
    match body := event.body:
        case e.JobSubmitted() | e.RunStarted():
            report.runs.append(RunReport(len(report.runs) + 1, event.actor, event.at))
        case e.CodeLoaded(code=code) if code.fingerprint not in report.runs[-1].fingerprints:
            report.runs[-1].fingerprints.append(code.fingerprint)
        case e.StatusChanged(status=status) if status in ENDED:
            report.runs[-1].ended_at, report.runs[-1].outcome = event.at, body.outcome
        case e.AttemptEnded(loss=Loss() as loss):
            report.recovered += 1
            if report.recovered <= _MAX_LISTED:
                report.recoveries.append(Recovery(event.position, event.at, body.attempt, loss, describe(body)))
    is_resumed = isinstance(body, e.StatusChanged) and body.previous in (Status.PAUSED, *ENDED)
    if (
        event.actor != SYSTEM
        and (is_resumed or not isinstance(body, _NOT_USER_ACTIONS))
        and len(report.actions) < _MAX_LISTED
    ):
        report.actions.append(HistoryLine(event.position, event.at, event.actor, body.TYPE, describe(body)))
