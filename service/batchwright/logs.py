"""Logs on standard error: readable on a terminal, JSON otherwise, and never with a secret in them."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

import structlog

_secrets: set[str] = set()


def keep_secret(secrets: Iterable[str | None]) -> None:
    """From now on, this process masks these in whatever it logs or records."""
    _secrets.update(secret for secret in secrets if secret)


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        # Masking a password such as "app" everywhere would garble text and give it away; it is masked in URLs.
        text = text.replace(secret, "***") if len(secret) >= 6 else text.replace(f":{secret}@", ":***@")
    return text


def configure_logs(level: str, *, of_service: bool = True) -> None:
    """A command that shows a job's progress itself leaves out the service's routine lines."""

    def drop_routine(_logger: Any, method: str, line: Any) -> Any:
        if line.pop("routine", False) and not of_service:
            raise structlog.DropEvent
        return line

    renderer: Any = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            drop_routine,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if sys.stderr.isatty() else "iso", utc=not sys.stderr.isatty()),
            structlog.processors.format_exc_info,  # plain tracebacks: the pretty ones print local variables
            lambda _logger, _level, line: {key: redact(v) if isinstance(v, str) else v for key, v in line.items()},
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),  # looked up each time: a progress bar wraps it
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)


class _Forward(logging.Handler):
    """Passes what libraries log, such as the HTTP server's errors, to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(min(record.levelno, logging.ERROR), record.getMessage(), exc_info=record.exc_info)
