"""The groups of flags that commands share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from batchwright.cli.options import with_option_flags
from batchwright_projections.job_ids import full_id

# A Switch is off unless it is given. A Toggle also has a --no-x form, and is None unless one of the two is given.
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Toggle = Annotated[bool | None, Parameter(show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative=(), show_default=False, help="Print the view as JSON.")]
Limit = Annotated[int, Parameter(help="How many to show.", validator=validators.Number(gte=1))]
JobId = Annotated[
    str, Parameter(help="The job: JOB-000001, or just 1.", converter=lambda _, tokens: full_id(tokens[0].value))
]


@dataclass(frozen=True, kw_only=True)
class Flags:
    """The base of a group of flags. The docstring under each field is that flag's help text."""

    def given(self) -> dict[str, Any]:
        """Return the flags whose value is not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class _LedgerLocation(Flags):
    """The flags that say where the ledger is."""

    data_dir: str | None = None
    """The data folder. Default: .batchwright"""
    ledger: str | None = None
    """A shared ledger, postgresql://user@host/name, in place of the folder's own."""


@Parameter(name="*", group="Which service")
@dataclass(frozen=True, kw_only=True)
class LedgerFlags(_LedgerLocation):
    """The flags of a command that opens the ledger itself, and not through a service."""


@Parameter(name="*", group="Which service")
@dataclass(frozen=True, kw_only=True)
class ServiceFlags(_LedgerLocation):
    """The flags of a command that talks to a service."""

    url: str | None = None
    """A service elsewhere. Its token comes from BATCHWRIGHT_TOKEN."""


@Parameter(name="*", group="Which service")
@dataclass(frozen=True, kw_only=True)
class ReadFlags(ServiceFlags):
    """The flags of a read-only command, which can also read an export."""

    file: str | None = None
    """An export, to look at with no service and no data folder."""


@Parameter(name="*", group="Settings")
@dataclass(frozen=True, kw_only=True)
class SettingsFlags(_LedgerLocation):
    """The flags of a command that starts a service. They override the settings file."""

    db: str | None = None
    """The default database: a SQLite file, or postgresql://user@host/name."""
    cluster: str | None = None
    """A Dask scheduler, tcp://host:8786, on whose workers the chunks run."""
    slots: int | None = None
    """How many jobs are active, and how many chunks run, at once. Default: 5"""
    limits: Literal["default", "apex"] | None = None
    """The profile of governor limits."""
    hooks: str | None = None
    """Hooks for every job, as hooks.py:Audit."""
    timezone: str | None = None
    """The time zone of times without an offset. Default: UTC"""
    attempt_timeout_s: float | None = None
    """How long a chunk may run. Default: 600"""
    stop_grace_s: float | None = None
    """How long a chunk may go on after it was told to stop. Default: 30"""
    worker_memory_mb: int | None = None
    """The memory that a worker may use. Default: 2048"""
    log_level: Literal["debug", "info", "warning", "error"] | None = None
    """The least severe level that is logged. Default: info"""


@Parameter(name="*", group="The job")
@with_option_flags()
@dataclass(frozen=True, kw_only=True)
class JobFlags(Flags):
    """The flags of a submission: the job's parameters, its records and its options."""

    param: Annotated[list[str] | None, Parameter(name=("--param", "-p"), negative=())] = None
    """A parameter, as name=value. Repeat it for more."""
    input: Annotated[list[str] | None, Parameter(negative=(), allow_leading_hyphen=True)] = None
    """A file of records (CSV, TSV, JSON, JSON Lines, xlsx or Parquet, also as .gz), a folder of them, or - for standard
    input. Repeat it for more."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252, such as cp1250."""
    header_row: int | None = None
    """The number of the row that names the columns, counted from 1."""
    columns: str | None = None
    """The names of the columns of a file that has no header, with commas between them."""
    delimiter: str | None = None
    """The character between cells, or the word tab."""
    query: str | None = None
    """A SELECT that gives the records, with --key or --snapshot."""
    soql: str | None = None
    """A Salesforce query that gives the records."""
    key: str | None = None
    """The query's key column; several with commas between them."""
    snapshot: Switch = False
    """Store the query's rows as they are at the start."""


@Parameter(name="*", group="Options")
@with_option_flags(for_change=True)
@dataclass(frozen=True, kw_only=True)
class ChangeFlags(Flags):
    """The flags for the options of a job or a schedule that exists."""


@Parameter(name="*", group="Options")
@with_option_flags(without=("undoable", "concurrency", "allow_outside_effects", "max_attempts"))
@dataclass(frozen=True, kw_only=True)
class UndoFlags(Flags):
    """The flags for the options that mean something for an undo."""
