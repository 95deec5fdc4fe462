"""Logs on standard error: readable on a terminal, JSON otherwise, and never with a secret in them."""

import logging
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import structlog

from batchwright import bounds
from batchwright_events.values import printable

_secrets: set[str] = set()


def register_secrets(secrets: Iterable[str | None]) -> None:
    """From now on, this process masks these in whatever it logs or records."""
    _secrets.update(secret for secret in secrets if secret)


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        if len(secret) >= 6:
            text = text.replace(secret, "***")
        elif secret in text:  # Masking a password such as "app" everywhere would garble text, and so give it away.
            text = re.sub(rf"(:(?={re.escape(secret)}@)|password\s*=\s*'?){re.escape(secret)}", r"\1***", text)
    return text


def configure_logs(level: str) -> None:
    renderer: Any = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if sys.stderr.isatty() else "iso", utc=not sys.stderr.isatty()),
            structlog.processors.format_exc_info,  # plain tracebacks: the pretty ones print local variables
            lambda _logger, _level, line: {key: redact(v) if isinstance(v, str) else v for key, v in line.items()},
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Writer(),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)


class _Writer:
    """A log that cannot be written, as on a full disk or a closed pipe, must not stop the work."""

    def msg(self, line: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(line + "\n")  # looked up each time, since a progress bar wraps it
            sys.stderr.flush()

    debug = info = warning = error = critical = msg


class _Forward(logging.Handler):
    """Passes what libraries log, such as the HTTP server's errors, to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        if "without completing response" in str(record.msg):  # which is how a stream is cut off on purpose
            return
        structlog.get_logger().log(min(record.levelno, logging.ERROR), record.getMessage(), exc_info=record.exc_info)


def clean(text: str, limit: int = bounds.MESSAGE_CHARS) -> str:
    return bounds.cut(redact(printable(text[: limit + 500])) + text[limit + 500 :], limit)
