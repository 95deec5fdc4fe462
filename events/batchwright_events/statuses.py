"""The states of jobs and requests, and the phases in which job code runs."""

from enum import StrEnum
from typing import Self


class _AnyCase(StrEnum):
    """An enum that accepts its members' names in upper, lower or mixed case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper())


class Status(_AnyCase):
    """The status of a job."""

    NEW = "New"
    SCHEDULED = "Scheduled"
    HOLDING = "Holding"
    QUEUED = "Queued"
    PREPARING = "Preparing"
    PROCESSING = "Processing"
    PAUSED = "Paused"
    COMPLETED = "Completed"
    FAILED = "Failed"
    ABORTED = "Aborted"


ACTIVE = frozenset({Status.QUEUED, Status.PREPARING, Status.PROCESSING})
ENDED = frozenset({Status.COMPLETED, Status.FAILED, Status.ABORTED})


class Outcome(_AnyCase):
    """How well a job that has ended did its work."""

    SUCCESS = "Success"
    ERRORS = "Errors"
    INCOMPLETE = "Incomplete"


class RequestStatus(_AnyCase):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SKIPPED = "Skipped"


# A column of request statuses is a string with one of these letters for each request.
PENDING, RUNNING, SUCCEEDED, FAILED, SKIPPED = "PRSFK"
STATUS_OF_LETTER = dict(zip("PRSFK", RequestStatus, strict=True))


class Kind(StrEnum):
    """The kind of job class."""

    BATCHABLE = "Batchable"
    REQUEST_JOB = "RequestJob"
    QUEUEABLE = "Queueable"


class Phase(StrEnum):
    """What an attempt runs. Every phase but CHUNK is a step, named after the method that it calls."""

    START = "start"
    BEFORE_JOB = "before_job"
    BEFORE_THREAD = "before_thread"
    CHUNK = "execute"
    AFTER_THREAD = "after_thread"
    FINISH = "finish"
    AFTER_JOB = "after_job"
    ON_ERROR = "on_error"
    ON_END = "on_end"


class Loss(StrEnum):
    """Why an attempt never reported."""

    CRASH = "crash"
    TIMEOUT = "timeout"
    STOPPED = "stopped"
    RESTART = "restart"
    CONNECTION = "connection"


class Role(StrEnum):
    """What a token may do. Each role includes the rights of the roles listed before it."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def covers(self, needed: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(needed)
