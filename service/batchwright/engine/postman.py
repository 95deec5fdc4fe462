"""Sending the outbox over SMTP: at least once, and with the same Message-ID each time."""

import smtplib
import ssl
from datetime import datetime
from email.message import EmailMessage
from email.utils import format_datetime
from itertools import count

import anyio
import msgspec
import structlog
from msgspec import Struct

from batchwright.engine.engine import Engine
from batchwright.engine.state import State
from batchwright.logs import redact
from batchwright.refusal import Unavailable
from batchwright.settings import Smtp
from batchwright_events import bodies as e
from batchwright_events.event import Draft, Event
from batchwright_events.facts import Email
from batchwright_events.store import Store
from batchwright_projections.outbox import OUTBOX

log = structlog.get_logger()

_TIMEOUT_S = 30
_MAX_BACKOFF_S = 300


class EndEmail(Struct):
    position: int
    error: str | None

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job = state.rows.find(OUTBOX, "", self.position)
        return [Draft(job, e.EmailEnded(self.position, self.error))] if job else []


class Postman:
    def __init__(self, engine: Engine, store: Store, smtp: Smtp) -> None:
        self._engine, self._store, self._smtp = engine, store, smtp
        self._queued = anyio.Event()
        self._closing = False
        engine.listeners.append(self._react)

    def close(self) -> None:
        """`run` makes one more round, and returns."""
        self._closing = True
        self._queued.set()

    async def run(self) -> None:
        for setbacks in count():
            self._queued, is_last = anyio.Event(), self._closing
            is_empty = await self._deliver_all()
            if is_last:
                return
            with anyio.move_on_after(None if is_empty else min(2 ** min(setbacks, 10), _MAX_BACKOFF_S)):
                await self._queued.wait()

    async def _react(self, event: Event) -> None:
        if isinstance(event.body, e.EmailQueued):
            self._queued.set()

    async def _deliver_all(self) -> bool:
        is_empty, after = True, 0
        while positions := list(await self._store.scan(OUTBOX.name, "", after, 100)):
            for entry in await self._store.entries_at(positions):
                try:
                    error = await self._deliver(entry.position, entry.hash.hex(), entry.event().at)
                    await self._engine.execute(EndEmail(entry.position, error))
                except (OSError, Unavailable) as problem:
                    log.warning("email not sent yet", job=entry.job, error=str(problem))
                    if not isinstance(problem, smtplib.SMTPRecipientsRefused | smtplib.SMTPDataError):
                        return False  # it is the server, so the others would fare no better
                    is_empty = False
            after = positions[-1]
        return is_empty

    async def _deliver(self, position: int, id: str, at: datetime) -> str | None:
        """Returns why it can never be sent, if so. Raises OSError if it may go later."""
        if (payload := await self._store.payload(position)) is None:
            return "Its text was erased before it could be sent."
        email, message = msgspec.msgpack.decode(payload, type=Email), EmailMessage()
        try:
            message["From"], message["To"], message["Subject"] = self._smtp.sender, ", ".join(email.to), email.subject
            message["Date"], message["Message-ID"] = format_datetime(at), f"<{id[:32]}@batchwright.invalid>"
            message.set_content(email.body)
            refused = await anyio.to_thread.run_sync(self._send, message, abandon_on_cancel=True)
        except smtplib.SMTPRecipientsRefused as error:
            if any(code < 500 for code, _ in error.recipients.values()):
                raise
            refused = error.recipients
        except smtplib.SMTPDataError as error:
            if error.smtp_code < 500:
                raise
            return redact(f"The mail server refused it: {error}")
        except (ValueError, IndexError) as error:
            return f"It is not a valid email: {error}"
        return f"The mail server refused {', '.join(refused)}." if refused else None

    def _send(self, message: EmailMessage) -> dict[str, tuple[int, bytes]]:
        smtp, context = self._smtp, ssl.create_default_context()
        if smtp.security == "tls":
            server: smtplib.SMTP = smtplib.SMTP_SSL(smtp.host, smtp.port, timeout=_TIMEOUT_S, context=context)
        else:
            server = smtplib.SMTP(smtp.host, smtp.port, timeout=_TIMEOUT_S)
        with server:
            if smtp.security == "starttls":
                server.starttls(context=context)
            if smtp.username:
                server.login(smtp.username, smtp.password or "")
            return server.send_message(message)
