"""The outbox: messages that were committed with a job's work and have not been sent yet."""

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_projections.rows import Rows, Table

# A row's scope is the kind of message, its number is the position of the message's payload, and it holds the job's id.
OUTBOX = Table("outbox", str)


def fold_outbox(rows: Rows, event: Event) -> None:
    match body := event.body:
        case e.MessageQueued():
            rows.put(OUTBOX, body.KIND, event.position, event.job)
        case e.MessageEnded():
            rows.put(OUTBOX, body.KIND, body.queued_at, None)
