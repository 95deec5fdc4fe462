"""The commands that record what became of a message in the outbox."""

from datetime import datetime

from msgspec import Struct

from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_projections.folds.outbox import OUTBOX


class EndMessage(Struct):
    """Record that a message was sent, or never can be. A second command for the same message records nothing."""

    ended: e.MessageEnded

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.rows.find(OUTBOX, self.ended.KIND, self.ended.queued_at)
        return [Draft(job, self.ended)] if job else []


class DelayWebhook(Struct):
    """Record that a try at a webhook failed. Only its first failure is recorded."""

    delayed: e.WebhookDelayed

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.rows.find(OUTBOX, e.WebhookQueued.KIND, self.delayed.queued_at)
        is_new = job is not None and self.delayed.queued_at not in state.job(job).output.delayed_webhooks
        return [Draft(job, self.delayed)] if is_new else []
