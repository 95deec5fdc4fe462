"""What can stop a transaction through no fault of a record.

An `Interruption` derives from BaseException, so that `except Exception` in job code lets it through.
"""

from batchwright import bounds


class Interruption(BaseException):
    """The transaction cannot go on. It stays stopped even if job code catches this."""


class RestartTransaction(Interruption):
    """The transaction must be rolled back and run again at once."""


class SerializationConflict(Interruption):
    """Another transaction changed what this one read, or the two deadlocked. Running it again may succeed."""


class LockTimeout(Interruption):
    """A lock was not granted in time. The transaction is run again, as often as it takes."""


class Outage(Interruption):
    """A database, or something else that the job needs, is unavailable. The job waits until it is back."""


class CommitInDoubt(Interruption):
    """The connection was lost during the commit, so only the receipt can say what happened."""


class Superseded(Interruption):
    """The attempt was given up for lost, and must not commit."""


class Fatal(Interruption):
    """The job cannot go on until somebody acts. It fails, and its requests stay Pending."""


class DatabaseNotWritable(Fatal):
    """The database refuses the job's writes, or the receipts that make them exactly-once."""


class TooManyChanges(Exception):
    """A transaction wrote more than can be recorded. Smaller chunks may succeed."""

    def __init__(self) -> None:
        super().__init__(
            f"One transaction of an undoable job can write {bounds.CHANGED_ROWS:,} rows, and "
            f"{bounds.megabytes(bounds.CHANGED_BYTES)} of one table's rows. Spread the work over the job's records."
        )


class WriteInRead(Exception):
    """A statement that looked like a read tried to write, and was stopped before it did."""
