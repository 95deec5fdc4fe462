"""The exceptions that job code raises or may meet."""

from datetime import timedelta


class Skip(Exception):
    """Raise it in `process` to skip the request, with the reason as its message."""


class Retry(BaseException):
    """Raise it to have the request, the chunk or the step run again later, at no cost to its attempts.

    `after` is in seconds; without it, the waits grow. It is no Exception, so `except Exception` lets it through.
    """

    def __init__(
        self, message: str = "Job code asked to try later.", *, after: float | timedelta | None = None
    ) -> None:
        if not isinstance(message, str):
            raise UsageError("Give Retry its wait by name, as in Retry(after=30).")
        super().__init__(message)
        self.after = after.total_seconds() if isinstance(after, timedelta) else None if after is None else float(after)


class SalesforceError(Exception):
    """The org refused a call or a record."""


class Conflict(Exception):
    """The work kept colliding with other transactions, and was given up."""


class LimitExceeded(Exception):
    """The attempt passed a governor limit. It fails even if this is caught."""


class UsageError(Exception):
    """Job code asked `ctx` for something that it cannot do safely."""


class DefinitionError(TypeError):
    """A job class is written in a way that would silently go wrong."""
