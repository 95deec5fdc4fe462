"""What can stop a transaction through no fault of a record.

An `Interruption` derives from BaseException, so that `except Exception` in job code lets it through.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from batchwright import bounds


class Fault(Enum):
    """What a database's error means. Each dialect has a table of these, in its `faults.py`."""

    WORK = auto()  # The records or the code are at fault, and the work fails.
    SIZE = auto()  # A smaller chunk may succeed.
    SCHEMA = auto()  # Something is not there. If the job has worked before, the schema has changed under it.
    JOB = auto()  # No record can succeed until somebody acts.
    COLLISION = auto()  # This and the rest are temporary conditions, which become an Interruption.
    LOCK = auto()
    READ_ONLY = auto()
    TOO_LONG = auto()
    OUTAGE = auto()


def note_fault(error: Exception, fault: Fault) -> None:
    """Mark a driver's error that job code may catch, and that matters only if it does not."""
    vars(error)["batchwright_fault"] = fault


def fault_of(error: BaseException) -> Fault:
    """Return the fault that was noted on the error, or on the driver's error that an ORM has wrapped in it."""
    fault: Fault = vars(error).get("batchwright_fault") or vars(error.__cause__ or error).get(
        "batchwright_fault", Fault.WORK
    )
    return fault


class Collision(NamedTuple):
    """A statement that met a row which another transaction had changed, with each set of its arguments."""

    sql: str
    arguments: Sequence[Any]
    has_numbered_placeholders: bool


class Interruption(BaseException):
    """The transaction cannot go on. It stays stopped even if job code catches this."""


class RestartTransaction(Interruption):
    """The transaction must be rolled back and run again at once."""


class SerializationConflict(Interruption):
    """Another transaction changed what this one read, or the two deadlocked. Running it again may succeed."""

    database = ""  # This is the identity of the database's address.
    collision: Collision | None = None
    context = ""  # If a trigger or a function met the row, this is the server's account of where.
    is_brief = False  # The transaction was short, so the next try may hold its locks from the start.


class LockTimeout(Interruption):
    """A lock was not granted in time. The work is tried again later, as often as it takes."""

    def __init__(self, *, is_on_table: bool = False) -> None:
        super().__init__()
        self.is_on_table = is_on_table  # Other records of the job would meet the same lock.


class OwnLockBusy(LockTimeout):
    """Two of our own transactions might be waiting for each other. This one lets go, and runs again at once."""


class TransactionTooLong(Interruption):
    """The server ended the transaction for taking too long. A smaller chunk may succeed."""


class Outage(Interruption):
    """A database, or something else that the job needs, is unavailable. The job waits until it is back."""


class TooManyConnections(Outage):
    """The database has no connection left for this role."""


class CommitInDoubt(Interruption):
    """The connection was lost during the commit, so only the receipt can say what happened."""


class Superseded(Interruption):
    """The attempt was given up for lost, and must not commit."""


class Fatal(Interruption):
    """The job cannot go on until somebody acts. It fails, and its requests stay Pending."""


class DatabaseNotWritable(Fatal):
    """The database refuses the job's writes, or the receipts that make them exactly-once."""


class IneffectiveLock(Fatal):
    """Job code, or a trigger, has taken a lock that does not protect what it was taken for."""


class TooManyChanges(Exception):
    """A transaction wrote more than can be recorded. Smaller chunks may succeed."""

    def __init__(self) -> None:
        super().__init__(
            f"One transaction of an undoable job can write {bounds.CHANGED_ROWS:,} rows, and "
            f"{bounds.megabytes(bounds.CHANGED_BYTES)} of one table's rows. Spread the work over the job's records."
        )


class WriteInRead(Exception):
    """A statement that looked like a read tried to write, and was stopped before it did."""
