"""What an event says of each request in it, and how that adds up to the request's view."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import Event
from batchwright_events.statuses import STATUS_OF_LETTER, RequestStatus
from batchwright_projections.views import RequestEvent, RequestView


def follow(view: RequestView, line: RequestEvent) -> None:
    view.status, view.thread = line.status, line.thread or view.thread
    view.repeated |= line.repeated
    if line.type == "started":
        view.started_at, view.ended_at = line.at, None
    elif line.type == "returned":
        view.started_at = None
    elif line.type == "rebuffed":
        view.started_at, view.message, view.scheduled_at = None, line.message, line.retry_at
    elif line.type == "ended":
        view.attempts += 1
        view.ended_at, view.message, view.error_type = line.at, line.message, line.error_type
        if line.retry_at:
            view.status, view.scheduled_at = RequestStatus.PENDING, line.retry_at


def lines_of(event: Event, histories: dict[int, list[RequestEvent]]) -> Iterator[tuple[int, RequestEvent]]:
    def each(numbers: spans.Spans, type: str, status: RequestStatus, **more: Any) -> Iterator[tuple[int, RequestEvent]]:
        for number in spans.unpack(numbers):
            if number in histories:
                line = RequestEvent(position=event.position, at=event.at, actor=event.actor, type=type, status=status)
                for name, value in more.items():
                    setattr(line, name, value)
                yield number, line

    match body := event.body:
        case e.AttemptStarted():
            yield from each(body.numbers, "started", RequestStatus.RUNNING, attempt=body.attempt, thread=body.thread)
        case e.RequestsReopened():
            for numbers in body.numbers.values():
                yield from each(numbers, "reopened", RequestStatus.PENDING)
        case e.InputCorrected():
            yield from each([(body.number, body.number)], "corrected", RequestStatus.FAILED)
        case e.RequestsEnded(outcomes=outcomes):
            why = f"the attempt was lost ({body.loss})" if body.loss else "its chunk was halved" if body.halve else None
            for number, line in each(body.returned, "returned", RequestStatus.PENDING, attempt=body.attempt):
                if body.unreached and number >= body.unreached and not body.loss:
                    histories[number].pop()  # it never did start
                    continue
                line.message, line.repeated = why, spans.contains(outcomes.repeated, number)
                yield number, line
            places = {number: place for place, number in enumerate(spans.unpack(outcomes.numbers))}
            failures = {number: failure for failure in outcomes.failures for number in spans.unpack(failure.numbers)}
            for number, line in each(outcomes.numbers, "ended", RequestStatus.SUCCEEDED, attempt=body.attempt):
                place, failure = places[number], failures.get(number)
                line.status, line.retry_at = STATUS_OF_LETTER[outcomes.statuses[place]], body.retry_at.get(number)
                line.message = outcomes.messages.get(number, failure.message if failure else None)
                line.error_type = failure.type if failure else None
                if number in body.rebuffed:
                    line.type, line.retry_at = "rebuffed", body.rebuffed[number]
                line.repeated = spans.contains(outcomes.repeated, number)
                if outcomes.began and outcomes.starts_ms:
                    histories[number][-1].at = outcomes.began + timedelta(milliseconds=outcomes.starts_ms[place])
                    line.at = outcomes.began + timedelta(milliseconds=outcomes.ends_ms[place])
                yield number, line
