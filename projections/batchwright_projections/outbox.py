"""Emails that were committed with a job's work and have not been sent yet."""

from batchwright_events import bodies as e
from batchwright_events.event import Event
from batchwright_projections.rows import Rows, Table

OUTBOX = Table("outbox", str)  # the number is the position of the email's payload, and the row its job


def fold_outbox(rows: Rows, event: Event) -> None:
    match event.body:
        case e.EmailQueued():
            rows.put(OUTBOX, "", event.position, event.job)
        case e.EmailEnded(email=position):
            rows.put(OUTBOX, "", position, None)
