"""The history of each request, taken from the events that mention it, and the view that the history adds up to."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.event import SYSTEM, Event
from batchwright_events.statuses import STATUS_OF_LETTER, RequestStatus
from batchwright_events.types import Wait
from batchwright_projections.folds.blocks import Block
from batchwright_projections.views.types import RequestEvent, RequestView

_MS = timedelta(milliseconds=1)
_Lines = Iterator[tuple[int, RequestEvent]]


def apply_to_view(view: RequestView, line: RequestEvent) -> None:
    """Update a request's view with the next line of its history."""
    view.status, view.thread = line.status, line.thread or view.thread
    view.repeated |= line.repeated
    if line.type == "started":
        view.started_at, view.ended_at = line.at, None
    elif line.type == "returned":
        view.started_at = None
    elif line.type in ("rebuffed", "blocked"):
        view.started_at, view.message, view.scheduled_at = None, line.message, line.retry_at
    elif line.type == "ended":
        view.attempts += 1
        view.ended_at, view.message, view.error_type = line.at, line.message, line.error_type
        if line.retry_at:
            view.status, view.scheduled_at = RequestStatus.PENDING, line.retry_at


def histories_of(
    numbers: list[int], events: Iterable[Event], details: Mapping[int, bytes]
) -> dict[int, list[RequestEvent]]:
    """Return the history of each of the given requests, by request number.

    `details` has the payloads of the `requests.detailed` events, by position.
    """
    histories: dict[int, list[RequestEvent]] = {number: [] for number in numbers}
    wanted = spans.pack(numbers)
    for event in events:
        for number, line in _lines_of(event, wanted, histories):
            histories[number].append(line)
        if payload := details.get(event.position):
            for number, message in msgspec.msgpack.decode(payload, type=dict[int, str]).items():
                if number in histories:
                    histories[number][-1].message = message
    return histories


def history_of_only_failure(number: int, block: Block) -> list[RequestEvent]:
    """Return the lines that make the view of a request whose block has its one failure. They name no event."""
    request = block.states[number]
    failure = request.only_failure
    assert failure is not None
    line = partial(RequestEvent, position=0, actor=SYSTEM, thread=request.thread)
    ended = line(at=failure.ended_at, type="ended", status=RequestStatus.FAILED, message=failure.message)
    ended.error_type, ended.repeated = failure.type, spans.contains(block.repeated, number)
    return [line(at=failure.started_at, type="started", status=RequestStatus.RUNNING), ended]


def _lines_of(event: Event, wanted: spans.Spans, histories: dict[int, list[RequestEvent]]) -> _Lines:
    """Yield the number and new history line of each `wanted` request that the event mentions.

    `histories` holds the lines from earlier events. The end of an attempt may correct or remove its "started" lines.
    """

    def lines_for(numbers: spans.Spans, type: str, status: RequestStatus, **more: Any) -> _Lines:
        line = RequestEvent(position=event.position, at=event.at, actor=event.actor, type=type, status=status, **more)
        return ((number, structs.replace(line)) for number in spans.unpack(spans.intersection(numbers, wanted)))

    match body := event.body:
        case e.AttemptStarted():
            yield from lines_for(
                body.numbers, "started", RequestStatus.RUNNING, attempt=body.attempt, thread=body.thread
            )
        case e.RequestsReopened():
            for numbers in body.numbers.values():
                yield from lines_for(numbers, "reopened", RequestStatus.PENDING)
        case e.InputCorrected():
            yield from lines_for([(body.number, body.number)], "corrected", RequestStatus.FAILED)
        case e.RequestsEnded():
            returned = lines_for(body.returned, "returned", RequestStatus.PENDING, attempt=body.attempt)
            yield from _fill_in_returned(body, returned, histories)
            ended = lines_for(body.outcomes.numbers, "ended", RequestStatus.SUCCEEDED, attempt=body.attempt)
            yield from _fill_in_ended(body, ended, histories)


def _fill_in_returned(body: e.RequestsEnded, lines: _Lines, histories: dict[int, list[RequestEvent]]) -> _Lines:
    """Add to each line why its request went back to Pending. Leave out requests that the attempt never reached."""
    why = f"the attempt was lost ({body.loss})" if body.loss else "its chunk was halved" if body.halve else None
    for number, line in lines:
        if body.unreached and number >= body.unreached and not body.loss:
            histories[number].pop()  # Remove the "started" line, since the request never started.
        else:
            line.message, line.repeated = why, spans.contains(body.outcomes.repeated, number)
            yield number, line


def _fill_in_ended(body: e.RequestsEnded, lines: _Lines, histories: dict[int, list[RequestEvent]]) -> _Lines:
    """Add each request's status, message and times to its line."""
    outcomes, began = body.outcomes, body.outcomes.began
    place_of, repeated = spans.place_of(outcomes.numbers), set(spans.unpack(outcomes.repeated))
    failures = {number: failure for failure in outcomes.failures for number in spans.unpack(failure.numbers)}
    for number, line in lines:
        place = place_of(number)
        line.status, line.repeated = STATUS_OF_LETTER[outcomes.statuses[place]], number in repeated
        if failure := failures.get(number):
            line.message, line.error_type, line.retry_at = failure.message, failure.type, body.retry_at.get(number)
        line.message = outcomes.messages.get(number, line.message)
        if number in body.rebuffed:
            line.type, line.retry_at = "rebuffed", body.rebuffed[number]
        elif body.blocked_by and number in body.blocked:
            line.type, line.retry_at = "blocked", body.blocked[number]
            line.message = Wait.for_locks(body.blocked_by).detail
        if began and outcomes.starts_ms:
            histories[number][-1].at = began + outcomes.starts_ms[place] * _MS
            line.at = began + outcomes.ends_ms[place] * _MS
        yield number, line
