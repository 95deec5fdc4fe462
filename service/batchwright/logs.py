"""Logging to standard error: readable on a terminal, JSON otherwise, and with secrets masked."""

import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import structlog

from batchwright.redaction import redact


def configure_logs(level: str) -> None:
    renderer: Any = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if sys.stderr.isatty() else "iso", utc=not sys.stderr.isatty()),
            structlog.processors.format_exc_info,  # Tracebacks stay plain, since the pretty ones print local variables.
            _redact_fields,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StderrWriter(),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_StructlogHandler()], force=True)


def _redact_fields(_logger: object, _level: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: redact(value) if isinstance(value, str) else value for key, value in fields.items()}


class _StderrWriter:
    """A log writer that ignores errors, so that a full disk or a closed pipe does not stop the work."""

    def msg(self, line: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(line + "\n")  # The stream is looked up each time, since a progress bar replaces it.
            sys.stderr.flush()

    debug = info = warning = error = critical = msg


class _StructlogHandler(logging.Handler):
    """A handler that passes what libraries log, such as the HTTP server's errors, to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        # The HTTP server logs this error whenever an event stream is cut off on purpose.
        if "without completing response" in str(record.msg):
            return
        structlog.get_logger().log(min(record.levelno, logging.ERROR), record.getMessage(), exc_info=record.exc_info)
