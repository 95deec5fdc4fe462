"""Which events call for a webhook, and what it says. It never holds records, parameters or messages."""

from collections.abc import Collection, Mapping
from datetime import timedelta

import msgspec

from batchwright_events import bodies as e
from batchwright_events.event import Draft, Event
from batchwright_events.statuses import ENDED, Outcome, Status
from batchwright_events.types import Wait
from batchwright_projections.folds.job_row import Job

# A job that waits as it was told to, such as for its date or its rate limit, is no news.
_UNPLANNED_WAITS = {
    "unavailable": "something that it needs is unavailable",
    "unsettled": "it cannot tell yet how a lost attempt ended",
    "dependency": "a service that it calls says to try later",
    "locked": "other transactions are in its way",
    "replica_lag": "a replica is behind",
    "throttle": "its throttle hook says so",
}
_BETWEEN_WAITS = timedelta(hours=1)  # A job begins to wait anew after every probe, which would flood a channel.


def webhooks_for(event: Event, job: Job, receivers: Mapping[str, Collection[str]]) -> list[Draft]:
    """Return a webhook for each receiver that wants to hear of the event, which `job` already includes."""
    match event.body:
        case e.StatusChanged(status=status) if status in ENDED:
            about, news = "ended", f"ended as {status} ({job.outcome})"
        case e.StatusChanged(status=Status.PAUSED):
            about, news = "paused", "is paused"
        case e.StatusChanged(wait=Wait(reason=reason)) if reason in _UNPLANNED_WAITS:
            about, news = "waiting", f"is waiting, because {_UNPLANNED_WAITS[reason]}"
        case e.JobSlowed() if job.is_probing:
            about, news = "waiting", f"is waiting, because {_UNPLANNED_WAITS['dependency']}"
        case _:
            return []
    told_at = job.output.told_waiting_at
    if about == "waiting" and told_at and event.at - told_at < _BETWEEN_WAITS:
        return []
    topics = {about, "unsuccessful"} if about == "ended" and job.outcome is not Outcome.SUCCESS else {about}
    payload = _payload(event, job, about, news)
    return [Draft(job.id, e.WebhookQueued(id, about), payload) for id, on in receivers.items() if topics & set(on)]


def _payload(event: Event, job: Job, about: str, news: str) -> bytes:
    stop_reason = job.stop.reached.reason if job.stop.reached else None
    counts = {**msgspec.structs.asdict(job.counts), "pending": job.pending}
    name = f"{job.spec.job} {job.id}{' (dry run)' if job.options.dry_run else ''}"
    why = f", with the stop reason {stop_reason}" if stop_reason else ""
    text = f"{name} {news}{why}: {', '.join(f'{count:,} {word}' for word, count in counts.items())}."
    data = {
        "id": job.id,
        "job": job.spec.job,
        "status": job.status,
        "outcome": job.outcome,
        "stop_reason": stop_reason,
        "requests": job.records.requests,
        **counts,
    }
    return msgspec.json.encode({"type": f"job.{about}", "timestamp": event.at, "text": text, "data": data})
