"""The command that writes a job's results to a file."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from batchwright.cli.connection import connect
from batchwright.cli.flags import JobId, ReadFlags
from batchwright.cli.terminal import say
from batchwright.protocol.results import ResultFormat, format_of_output
from batchwright.refusal import Invalid

if TYPE_CHECKING:
    from batchwright.client.client import Client

Output = Annotated[Path | None, Parameter(help="Write the results to this .csv, .xlsx, .jsonl or .parquet file.")]


def results(
    job: JobId,
    /,
    *,
    output: Output = None,
    format: Annotated[ResultFormat | None, Parameter(help="The format. Default: the file's suffix, or csv.")] = None,
    where: ReadFlags = ReadFlags(),
) -> None:
    """Write a row for each request: its input, what the job's code returned, its status and its error.

    Example: batchwright results JOB-000001 --output enriched.xlsx
    """
    if output:
        check_output(output, format)
    with connect(where) as (client, _):
        if output:
            save_results(client, job, output, format)
        else:
            client.download_results(job, sys.stdout.buffer, format or "csv")


def check_output(path: Path, format: ResultFormat | None = None, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuse a path that results could not be written to, or that would replace or join the job's input."""
    if format is None:
        format_of_output(path)
    target = path.resolve()
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise Invalid(f"The results cannot be written to {path}. Name a file in a folder that exists and is writable.")
    if not {target, target.parent}.isdisjoint(Path(each).resolve() for each in inputs):
        raise Invalid(f"{path} is among the job's input. Write the results somewhere else.")


def save_results(client: "Client", job: str, path: Path, format: ResultFormat | None = None) -> None:
    """Write the results beside `path`, and put them in its place once they are whole."""
    target, view = path.resolve(), client.job(job)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            client.download_results(job, file, format or format_of_output(path))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise Invalid(f"The results cannot be written to {path}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)
    pending = f", of which {view.pending:,} are still Pending" if view.pending else ""
    say(f"Wrote {view.requests:,} row{'' if view.requests == 1 else 's'} to {path}{pending}.")
