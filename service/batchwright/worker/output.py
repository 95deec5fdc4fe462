"""Sending what job code logs and prints to the service's log."""

import io
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any, NoReturn

from batchwright import bounds
from batchwright.protocol.messages import Log
from batchwright.redaction import sanitize
from batchwright.worker.link import Link
from batchwright_events.messages import MESSAGE_CHARS

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def logger_over(link: Link) -> "FilteringBoundLogger":
    """Return a logger that sends each line over the link to the service."""
    import structlog  # The import is slow, and many jobs never log.

    def forward(_logger: Any, level: str, line: MutableMapping[str, Any]) -> NoReturn:
        event = sanitize(str(line.pop("event", "")))
        link.send(Log("error" if level == "exception" else level, event, {str(k): _plain(v) for k, v in line.items()}))
        raise structlog.DropEvent

    processors: list[Any] = [structlog.processors.format_exc_info, forward]
    logger: FilteringBoundLogger = structlog.wrap_logger(None, processors, structlog.make_filtering_bound_logger(0))
    return logger


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
        return value
    return sanitize(str(value), bounds.TRACEBACK_CHARS)


class PrintedLines(io.TextIOBase):
    """A replacement for standard output or error that sends each printed line to the service's log."""

    def __init__(self, link: Link, stream: str) -> None:
        self._link, self._stream, self._partial = link, stream, ""

    def write(self, text: str) -> int:
        *lines, self._partial = (self._partial + text).split("\n")
        for line in lines:
            self._link.send(Log("info", sanitize(line), {"stream": self._stream}))
        if len(self._partial) > MESSAGE_CHARS:
            self.flush()
        return len(text)

    def flush(self) -> None:
        if self._partial:
            self.write("\n")

    def close(self) -> None:
        """Do nothing, so that one job cannot close the stream that later jobs print to."""

    def fileno(self) -> int:
        return 2
