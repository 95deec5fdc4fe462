"""The exceptions that job code raises or may meet."""


class Skip(Exception):
    """Raise it in `process` to skip the request, with the reason as its message."""


class Conflict(Exception):
    """The work kept colliding with other transactions, and was given up."""


class LimitExceeded(Exception):
    """The attempt passed a governor limit. It fails even if this is caught."""


class UsageError(Exception):
    """Job code asked `ctx` for something that it cannot do safely."""


class DefinitionError(TypeError):
    """A job class is written in a way that would silently go wrong."""
