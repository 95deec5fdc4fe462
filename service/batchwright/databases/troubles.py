"""What can stop a transaction through no fault of a record.

These derive from BaseException so that `except Exception` in job code lets them through.
"""


class Trouble(BaseException):
    pass


class Collision(Trouble):
    """Another transaction changed what this one read, or the two deadlocked. Running it again may succeed."""


class Blocked(Trouble):
    """A lock did not come in time. The work runs again, as often as it takes."""


class Outage(Trouble):
    """Something that the job needs is not there. The job waits for it."""


class InDoubt(Trouble):
    """The connection was lost during the commit, so only the receipt can say what happened."""


class Superseded(Trouble):
    """The attempt was given up for lost, and must not commit."""


class Fatal(Trouble):
    """The job cannot go on until somebody acts."""
