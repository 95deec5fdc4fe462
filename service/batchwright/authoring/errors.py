"""The exceptions that job code raises or may meet."""

from datetime import timedelta


class Skip(Exception):
    """Raise this in a RequestJob's `process` to skip the request. Give the reason as the message."""


class Retry(BaseException):
    """Raise this to have the request, chunk or step run again later, without using up one of its attempts.

    `after` is the wait, in seconds or as a timedelta. Without it, the wait grows with each try. The class derives from
    BaseException, so `except Exception` does not catch it.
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
    """The transaction kept colliding with others, or a write would have overwritten a later edit of its row."""


class LimitExceeded(Exception):
    """The attempt passed a governor limit. The attempt fails even if job code catches this error."""


class UsageError(Exception):
    """Job code asked `ctx` for something that it cannot do safely."""


class NotUndoable(UsageError):
    """An undoable job was about to make a change that could not be taken back."""


class DefinitionError(TypeError):
    """A job class is written in a way that would silently go wrong."""
