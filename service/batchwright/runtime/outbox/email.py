"""Sending emails over SMTP, with the same Message-ID on every try."""

import smtplib
import ssl
from contextlib import ExitStack, closing, suppress
from email.message import EmailMessage
from email.utils import format_datetime

import anyio
import msgspec

from batchwright.redaction import redact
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
        # These are the refusals so far of each email that some recipients still wait for. After a restart it goes to
        # all of them again, with the same Message-ID.
        self._refusals: dict[str, dict[str, int]] = {}

    async def send(self, message: Message) -> None:
        earlier = self._refusals.get(message.id, {})
        waiting = [to for to, code in earlier.items() if code < _FIRST_PERMANENT_CODE]
        try:
            refused = await anyio.to_thread.run_sync(
                self._send, self._compose(message), waiting, abandon_on_cancel=True
            )
        except smtplib.SMTPRecipientsRefused as error:
            if any(code < _FIRST_PERMANENT_CODE for code, _ in error.recipients.values()):
                raise NotSentYet(error) from None  # Nobody got it on this try, so the next has the same recipients.
            refused = error.recipients
        except smtplib.SMTPDataError as error:
            if error.smtp_code < _FIRST_PERMANENT_CODE:
                raise NotSentYet(error) from None
            raise Undeliverable(redact(f"The mail server refused it: {error}")) from None
        except smtplib.SMTPSenderRefused as error:
            if error.smtp_code != _TOO_LARGE:  # Any other refusal of the sender holds for every email.
                raise ReceiverDown(error) from None
            raise Undeliverable(redact(f"The mail server refused it: {error}")) from None
        except (ValueError, IndexError) as error:
            raise Undeliverable(f"It is not a valid email: {error}") from None
        except OSError as error:  # Every SMTPException is an OSError, so this must come last.
            raise NotSentYet(error) from None  # The server may hang up on this email alone.
        codes = {to: code for to, code in earlier.items() if to not in waiting}
        codes |= {to: code for to, (code, _) in refused.items()}
        if any(code < _FIRST_PERMANENT_CODE for code in codes.values()):
            self._refusals[message.id] = codes
            raise NotSentYet(f"The mail server did not take it for {', '.join(codes)}.")
        self._refusals.pop(message.id, None)
        if codes:
            raise Undeliverable(f"The mail server refused {', '.join(codes)}.")

    def _compose(self, message: Message) -> EmailMessage:
        email, composed = msgspec.msgpack.decode(message.payload, type=Email), EmailMessage()
        composed["From"], composed["To"], composed["Subject"] = self._smtp.sender, ", ".join(email.to), email.subject
        composed["Date"] = format_datetime(message.queued_at)
        composed["Message-ID"] = f"<{message.id}@batchwright.invalid>"
        composed.set_content(email.body)
        return composed

    def _send(self, message: EmailMessage, only_to: list[str]) -> dict[str, tuple[int, bytes]]:
        """Hand the email to the mail server, and return the recipients that it refused while accepting others."""
        with ExitStack() as stack:
            server = self._connect(stack)
            try:
                return server.send_message(message, to_addrs=only_to or None)
            except smtplib.SMTPNotSupportedError:
                raise Undeliverable("An address is not ASCII, and the mail server lacks SMTPUTF8.") from None

    def _connect(self, stack: ExitStack) -> smtplib.SMTP:
        """Connect and sign in, until the stack closes. What goes wrong here is no fault of the email."""
        smtp, context = self._smtp, ssl.create_default_context()
        try:
            if smtp.security == "tls":
                server: smtplib.SMTP = smtplib.SMTP_SSL(smtp.host, smtp.port, timeout=_TIMEOUT_S, context=context)
            else:
                server = smtplib.SMTP(smtp.host, smtp.port, timeout=_TIMEOUT_S)
            stack.callback(_hang_up, server)
            if smtp.security == "starttls":
                server.starttls(context=context)
            server.ehlo_or_helo_if_needed()
            if smtp.username:
                server.login(smtp.username, smtp.password or "")
        except UnicodeError:  # Its text would quote a part of the password.
            raise ReceiverDown(
                "The host in [smtp] must be a valid name, and the username and password ASCII."
            ) from None
        except (OSError, ValueError) as error:
            raise ReceiverDown(error) from None
        return server


def _hang_up(server: smtplib.SMTP) -> None:
    """End the session. An email that the server has taken is sent, whatever it answers now."""
    with closing(server), suppress(OSError):
        server.quit()
