"""The senders that the settings call for, each in a loop of its own. A new kind of message adds its sender here."""

from batchwright.runtime.commit_loop import CommitLoop
from batchwright.runtime.outbox.any_order import DeliveryInAnyOrder
from batchwright.runtime.outbox.delivery import Delivery
from batchwright.runtime.outbox.email import EmailSender
from batchwright.runtime.outbox.in_order import DeliveryInOrder
from batchwright.runtime.outbox.webhooks import UnknownReceivers, WebhookSender
from batchwright.settings import Settings
from batchwright_events.store import Store


def deliveries_for(settings: Settings, loop: CommitLoop, store: Store) -> list[Delivery]:
    deliveries: list[Delivery] = [
        DeliveryInOrder(loop, store, WebhookSender(webhook, number))
        for number, webhook in enumerate(settings.webhooks, 1)
    ]
    deliveries.append(DeliveryInOrder(loop, store, UnknownReceivers({webhook.id for webhook in settings.webhooks})))
    if settings.smtp:
        deliveries.append(DeliveryInAnyOrder(loop, store, EmailSender(settings.smtp)))
    return deliveries
