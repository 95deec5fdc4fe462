"""Sending emails over SMTP, with the same Message-ID on every try."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import format_datetime

import anyio
import msgspec

from batchwright.logs import redact
from batchwright.runtime.outbox.delivery import Message, NotSentYet, ReceiverDown, Undeliverable
from batchwright.settings import Smtp
from batchwright_events import bodies as e
from batchwright_events.types import Email

_TIMEOUT_S = 30
_FIRST_PERMANENT_CODE, _TOO_LARGE = 500, 552


class EmailSender:
    ended = e.EmailEnded

    def __init__(self, smtp: Smtp) -> None:
        self._smtp = smtp

    async def send(self, message: Message) -> None:
        try:
            refused = await anyio.to_thread.run_sync(self._send, self._compose(message), abandon_on_cancel=True)
        except smtplib.SMTPRecipientsRefused as error:
            if any(code < _FIRST_PERMANENT_CODE for code, _ in error.recipients.values()):
                raise NotSentYet(error) from None
            refused = error.recipients
        except smtplib.SMTPDataError as error:
            if error.smtp_code < _FIRST_PERMANENT_CODE:
                raise NotSentYet(error) from None
            raise Undeliverable(redact(f"The mail server refused it: {error}")) from None
        except smtplib.SMTPSenderRefused as error:
            if error.smtp_code != _TOO_LARGE:  # Any other refusal of the sender holds for every email.
                raise ReceiverDown(error) from None
            raise Undeliverable(redact(f"The mail server refused it: {error}")) from None
        except ssl.SSLError as error:  # A bad certificate is a ValueError too, and is no fault of the email.
            raise ReceiverDown(error) from None
        except (ValueError, IndexError) as error:
            raise Undeliverable(f"It is not a valid email: {error}") from None
        except OSError as error:  # Every SMTPException is an OSError, so this must come last.
            raise ReceiverDown(error) from None
        if refused:
            raise Undeliverable(f"The mail server refused {', '.join(refused)}.")

    def _compose(self, message: Message) -> EmailMessage:
        email, composed = msgspec.msgpack.decode(message.payload, type=Email), EmailMessage()
        composed["From"], composed["To"], composed["Subject"] = self._smtp.sender, ", ".join(email.to), email.subject
        composed["Date"] = format_datetime(message.queued_at)
        composed["Message-ID"] = f"<{message.id}@batchwright.invalid>"
        composed.set_content(email.body)
        return composed

    def _send(self, message: EmailMessage) -> dict[str, tuple[int, bytes]]:
        """Hand the email to the mail server, and return the recipients that it refused while accepting others."""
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
