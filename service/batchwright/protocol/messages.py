"""What the service and a worker say to each other: an order, any number of notices, then one reply."""

import math
import struct
from typing import Any

import msgspec
from msgspec import Raw, Struct

from batchwright.databases.types import Address
from batchwright.protocol.formats import Format
from batchwright.protocol.receipt import Receipt
from batchwright.protocol.report import Report
from batchwright.protocol.submission import JobClass, NewJob
from batchwright.settings import Salesforce
from batchwright_events.records import ColumnFormat
from batchwright_events.spans import Spans
from batchwright_events.statuses import Phase
from batchwright_events.types import Failure, KeyedSource, Page, RowLayout, Spec


class CodeSnapshot(Struct):
    """The operator's own Python files as they were at one moment."""

    fingerprint: str = ""
    files: dict[str, bytes] = {}
    modules: dict[str, str] = {}  # Each name has the path of its file or, for a namespace package, of its folder.
    sources: dict[str, str] = {}  # Each file that the settings name has the path that it led to.


class Setup(Struct):
    """What a worker knows from the settings."""

    sources: list[str]
    hooks: str | None
    databases: dict[str, Address]
    ceilings: dict[str, float]
    attempt_timeout_s: float
    memory_mb: int
    max_records: int
    timezone: str
    locks: str
    can_email: bool
    secrets: list[str]
    rate_limits: dict[str, float]
    salesforce: Salesforce | None
    code: CodeSnapshot | None = None  # Without this, the worker loads the code that is on disk.


class Message(Struct, tag=True, omit_defaults=True):
    pass


class PriorAttempts(Struct, omit_defaults=True):
    """What a request brings along from earlier attempts."""

    attempts: int = 0
    corrected_at: int | None = None


class Chunk(Struct, omit_defaults=True):
    numbers: Spans = []
    values: Raw = Raw(b"\x90")
    rows: dict[int, int] = {}  # for requests from a file: their row in it
    faults: dict[int, str] = {}
    spellings: list[tuple[int, dict[str, ColumnFormat]]] = []  # each holds from that request on
    prior_attempts: dict[int, PriorAttempts] = {}
    corrections: dict[int, bytes] = {}
    size: int | None = None  # where these are several chunks


class RunAttempt(Message):
    attempt: str
    position: int
    phase: Phase
    job_id: str
    uid: str
    run: int
    spec: Spec
    view: Raw  # decoded only if job code asks for it
    thread: int | None = None
    source: KeyedSource | None = None
    key: list[str] = []
    writes: list[str] = []
    chunk: Chunk = msgspec.field(default_factory=Chunk)
    state: bytes | None = None
    errors: list[tuple[Phase, Failure]] = []
    is_probe: bool = False
    layouts: list[RowLayout] = []
    allowed_at: int = 0  # This position changes whenever a user lets the job go on.
    code_time: float = math.inf  # This is when the job's code was fixed, in seconds since the epoch.


class Describe(Message):
    with_databases: bool = False


class LoadCode(Message):
    """Say what code is on disk now. Its files are left out if the service has that fingerprint already."""

    known: list[str] = []


class Review(Message):
    submission: bytes  # JSON
    actor: str
    has_file: bool = False


class ReadFile(Message):
    path: str
    format: Format
    spool: str
    encoding: str | None = None
    sheet: str | None = None


class Settle(Message):
    attempt: str
    uid: str
    position: int
    parts: list[int]
    databases: dict[str, str]  # names, and the URLs that the job knows them by


class Sweep(Message):
    uid: str
    before: int
    databases: dict[str, str]


class Stop(Message):
    """End the attempt at the next request."""


class Answer(Message):
    """To `Declare` or `Permit`."""

    granted: bool
    wait_s: float = 0


Order = RunAttempt | Describe | LoadCode | Review | ReadFile | Settle | Sweep


class Log(Message):
    level: str
    event: str
    fields: dict[str, Any] = {}


class Ready(Message):
    """The worker has loaded the code with this fingerprint."""

    fingerprint: str


class Progress(Message):
    """The time-out starts afresh."""


class Waiting(Message):
    """For something that is no record's doing. Until `Progress`, the time-out is at least this long."""

    seconds: float = math.inf


class StorePages(Message):
    pages: list[Page]


class Declare(Message):
    database: str
    url: str


class Permit(Message):
    """To start this many requests under the job's rate limit."""

    count: int


Question = Declare | Permit
Notice = Ready | Log | Progress | Waiting | StorePages | Question


class Described(Message):
    classes: list[JobClass]
    problems: list[str]  # files that do not import
    outages: dict[str, str] = {}  # by database


class LoadedCode(Message):
    code: CodeSnapshot


class Accepted(Message):
    job: NewJob


class Refused(Message):
    status: int
    code: str
    detail: str


class Spooled(Message):
    count: int


class Settled(Message):
    receipts: list[Receipt] = []
    outage: str | None = None


class Stale(Message):
    """The job code has changed on disk. This worker did nothing, and is leaving."""


Reply = Report | Described | LoadedCode | Accepted | Refused | Spooled | Settled | Stale

LENGTH = struct.Struct(">I")

decode_for_worker = msgspec.msgpack.Decoder(Order | Stop | Answer).decode
decode_for_service = msgspec.msgpack.Decoder(Notice | Reply).decode


def frame(message: Message | Report) -> bytes:
    data = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(data)) + data
