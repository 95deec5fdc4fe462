"""The senders that the settings call for. A new kind of message adds its sender here."""

from batchwright.runtime.outbox.delivery import Sender
from batchwright.runtime.outbox.email import EmailSender
from batchwright.settings import Settings


def senders_for(settings: Settings) -> list[Sender]:
    return [EmailSender(settings.smtp)] if settings.smtp else []
