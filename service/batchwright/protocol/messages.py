"""What the service and a worker say to each other: an order, any number of notices, then one reply."""

import math
import struct
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from batchwright.databases.types import Address
from batchwright.protocol.formats import Format, ReadOptions
from batchwright.protocol.preview import PreviewedRecord
from batchwright.protocol.receipt import Receipt
from batchwright.protocol.report import Report
from batchwright.protocol.submission import JobClass, NewJob
from batchwright.settings import Salesforce
from batchwright_events.options import DEFAULT_LOCK_TIMEOUT_S, Options
from batchwright_events.records import ColumnFormat
from batchwright_events.spans import Spans
from batchwright_events.statuses import Phase
from batchwright_events.types import Failure, KeyedSource, Page, RowLayout, Spec


class CodeSnapshot(Struct):
    """The user's own Python files, such as job classes and their imports, as they were at one moment."""

    fingerprint: str = ""
    files: dict[str, bytes] = {}
    # A module's name maps to the path of its file or, for a namespace package, of its folder.
    modules: dict[str, str] = {}
    sources: dict[str, str] = {}  # A file that the settings name maps to the path that it resolved to.


# A worker logs this event before job code writes to the job's database through a connection of its own.
OWN_WRITE = "job.own_connection"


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
    option_defaults: dict[str, Any]
    django_settings: str | None = None
    code: CodeSnapshot | None = None  # If no snapshot is given, the worker loads the code that is on disk.


class Message(Struct, tag=True, omit_defaults=True):
    pass


class PriorAttempts(Struct, omit_defaults=True):
    """How often a request was attempted before, and the ledger position of its corrected input, if it has one."""

    attempts: int = 0
    corrected_at: int | None = None
    has_called_out: bool = False
    remembered_at: list[int] = []  # The ledger has the values of its `ctx.once` at these positions.
    remembered: list[bytes] = []


class Chunk(Struct, omit_defaults=True):
    """The requests that an attempt is to run, and their stored values. The dicts are keyed by request number."""

    numbers: Spans = []
    values: Raw = Raw(b"\x90")
    rows: dict[int, int] = {}  # A request that came from a file has its row number here.
    faults: dict[int, str] = {}  # A row that does not fit its file's header has the reason here.
    # Each entry gives the column formats that apply from that request number on.
    column_formats: list[tuple[int, dict[str, ColumnFormat]]] = []
    prior_attempts: dict[int, PriorAttempts] = {}
    corrections: dict[int, bytes] = {}
    size: int | None = None  # The size of one chunk is set only if the requests are a group of several chunks.


class RunAttempt(Message):
    """An order to run one phase of a job. The reply is a Report."""

    attempt: str
    position: int
    phase: Phase
    job_id: str
    uid: str
    run: int
    spec: Spec
    view: Raw  # The job's view is decoded only if job code asks for it.
    thread: int | None = None
    source: KeyedSource | None = None
    key: list[str] = []
    writes: list[str] = []  # The ledger already records that the job writes to these databases.
    chunk: Chunk = msgspec.field(default_factory=Chunk)
    state: bytes | None = None
    errors: list[tuple[Phase, Failure]] = []
    is_probe: bool = False  # While the circuit breaker is open, requests are tried one at a time.
    layouts: list[RowLayout] = []
    allowed_at: int = 0  # This ledger position changes whenever a user lets the job go on.
    code_time: float = math.inf  # The job's code was pinned at this time, in seconds since the epoch.
    lock_timeout_s: float = DEFAULT_LOCK_TIMEOUT_S
    only_asks_throttle: bool = False  # The worker only checks whether a throttled job may go on. No chunk runs.


class Describe(Message):
    """An order to list the job classes and, with `with_databases`, to check that the databases answer."""

    with_databases: bool = False


class LoadCode(Message):
    """An order to send a snapshot of the code on disk. The files are left out if the fingerprint is in `known`."""

    known: list[str] = []


class Undone(Struct):
    """What an undo needs to know of the job that it takes back."""

    id: str
    databases: dict[str, str]  # The job wrote to these.
    lock: str | None


class Review(Message):
    """An order to validate a submission, which is given as JSON. The reply is Accepted or Refused."""

    submission: bytes
    actor: str
    has_file: bool = False
    undoes: Undone | None = None  # If this is set, the submission is an UndoSubmission.


class ReadFiles(Message):
    """An order to read uploaded files for a job class, and to write their records as pages to the path in `spool`."""

    job: str
    files: list[tuple[str, Format, str]]  # Each has a path, a format, and the name that its user knows.
    options: ReadOptions
    spool: str
    previewed: int = 0  # The reply is to show this many of the first records.


class Settle(Message):
    """An order to fetch a lost attempt's receipts, and to keep its other transactions from ever committing."""

    attempt: str
    uid: str
    position: int
    parts: list[int]
    databases: dict[str, str]  # Each database's name maps to the URL that the job recorded for it.


class Sweep(Message):
    """An order to delete a job's receipts from before a ledger position, which are no longer needed."""

    uid: str
    before: int
    databases: dict[str, str]


class Stop(Message):
    """An instruction to end the running attempt before its next request."""


class Answer(Message):
    """The service's answer to a worker's question."""

    granted: bool
    wait_s: float = 0
    payloads: list[tuple[int, bytes]] = []  # Each comes with its position.
    amounts_granted: int = 0  # This many of the amounts, from the first on, are within the budget.
    refusal: str = ""
    extension: RunAttempt | None = None  # This order has the next chunk of a sliding attempt.


Order = RunAttempt | Describe | LoadCode | Review | ReadFiles | Settle | Sweep


class Log(Message):
    level: str
    event: str
    fields: dict[str, Any] = {}


class Ready(Message):
    """The worker has loaded the code with this fingerprint."""

    fingerprint: str


class Progress(Message):
    """The worker is making progress, so its time-out starts afresh."""


class Waiting(Message):
    """The worker waits for something that no record caused. Until `Progress`, its time-out is at least `seconds`."""

    seconds: float = math.inf


class StorePages(Message):
    """The worker has pages of the job's records for the service to store in the ledger."""

    pages: list[Page]


class Declare(Message):
    """The worker asks the service to record that the job writes to a database, before the first write to it."""

    database: str
    url: str


class Permit(Message):
    """The worker asks to start `count` requests under the job's rate limit."""

    count: int


class ReadChanges(Message):
    """An undo asks for the next recorded changes of the job that it takes back, after this position."""

    after: int


class ReadLastSuccess(Message):
    """Job code asks for `ctx.last_success`. The answer's one payload is that job's view."""


class RecordCalls(Message):
    """The worker asks to store values of `ctx.once`, by request, and to count amounts of `ctx.spend`, by name."""

    values: list[tuple[int, bytes]]
    amounts: list[tuple[str, Decimal]]


class CheckOptions(Message):
    """Job code is submitting a job with options that only the service can check."""

    options: Options


class Slide(Message):
    """A sliding attempt reports the requests that have ended, and asks whether it may go on."""

    report: Report
    wants_chunk: bool


Question = Declare | Permit | ReadChanges | ReadLastSuccess | RecordCalls | CheckOptions | Slide
Notice = Ready | Log | Progress | Waiting | StorePages | Question


class Described(Message):
    classes: list[JobClass]
    problems: list[str]  # There is one message for each file that cannot be imported.
    outages: dict[str, str] = {}  # The name of a database that does not answer maps to the error.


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
    warnings: list[str] = []
    records: list[PreviewedRecord] = []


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
    """Encode a message for the socket, with its length in front."""
    data = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(data)) + data
