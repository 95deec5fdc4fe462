"""Masking secrets in whatever is logged, stored or shown."""

import re
from collections.abc import Iterable

from batchwright_events.messages import MESSAGE_CHARS, truncate
from batchwright_events.values import printable

SHORTEST_MASKED = 6
_secrets: set[str] = set()


def register_secrets(secrets: Iterable[str | None]) -> None:
    """Mask the given secrets in whatever this process logs or records from now on."""
    _secrets.update(secret for secret in secrets if secret)


def holds_secret(data: bytes) -> bool:
    return any(secret.encode(errors="replace") in data for secret in _secrets)


def redact(text: str, shortest: int = SHORTEST_MASKED) -> str:
    """Replace every registered secret in the text with asterisks."""
    for secret in sorted(_secrets, key=len, reverse=True):
        if len(secret) >= shortest:
            text = text.replace(secret, "***")
        elif secret in text:
            # Masking a short password such as "app" everywhere would garble the text, and so give the password away.
            # It is masked only in a URL or after "password=".
            text = re.sub(rf"(:(?={re.escape(secret)}@)|password\s*=\s*'?){re.escape(secret)}", r"\1***", text)
    return text


def sanitize(text: str, limit: int = MESSAGE_CHARS) -> str:
    """Make text fit to store or show: printable, free of secrets, and cut to the limit."""
    # Only the start is kept, so only that is processed. The margin catches a secret that lies across the cut.
    end = limit + 500
    return truncate(redact(printable(text[:end])) + text[end:], limit)
