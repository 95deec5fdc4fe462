"""The table from format to writer, and the two passes over a job's results that write a file."""

from collections.abc import Callable
from contextlib import aclosing
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from anyio import to_thread

from batchwright.exports.writer import Writer
from batchwright.protocol.results import ResultFormat
from batchwright.refusal import TooLarge
from batchwright_projections.views.results import Outcome, Results

_MAX_COLUMNS = 16_384  # A sheet holds no more, and every row has a cell for each.

# A writer is imported when it is first used, since its library takes time and memory, and may not be installed.
_WRITERS: dict[ResultFormat, tuple[str, str]] = {
    "csv": ("text", "CsvWriter"),
    "jsonl": ("text", "JsonLinesWriter"),
    "xlsx": ("workbook", "WorkbookWriter"),
    "parquet": ("parquet", "ParquetWriter"),
}


def writer_for(format: ResultFormat) -> Any:
    """Return the writer's class, or refuse if its library is missing."""
    module, name = _WRITERS[format]
    return getattr(import_module(f"batchwright.exports.{module}"), name)


async def write_results(
    results: Results, format: ResultFormat, target: IO[bytes], scratch: Path, pace: Callable[[Any], Any]
) -> None:
    """Write the whole file. `pace` wraps each pass, and may slow it down for the sake of running jobs."""
    writer: Writer = await to_thread.run_sync(lambda: writer_for(format)(target, scratch, results.count))
    columns = results.columns

    def survey(outcomes: list[Outcome]) -> None:
        columns.learn(outcomes)
        if len(columns.names) > _MAX_COLUMNS:
            raise TooLarge(
                f"The results have more than {_MAX_COLUMNS:,} columns, one for each key that the job returned. "
                "Have the job return such a dict under one key."
            )
        writer.survey(columns.cells(outcomes))

    await _for_each(pace(results.outcomes()), survey)
    if columns.shared:  # The rows before the one that showed this were surveyed under other names.
        await _for_each(pace(results.outcomes()), survey)
    await to_thread.run_sync(writer.begin, columns.names, [columns.headers.get(name, name) for name in columns.names])
    await _for_each(pace(results.outcomes()), lambda outcomes: writer.write(list(columns.rows(outcomes))))
    await to_thread.run_sync(writer.end)


async def _for_each(batches: Any, work: Callable[[list[Outcome]], None]) -> None:
    async with aclosing(batches):
        async for outcomes in batches:
            await to_thread.run_sync(work, outcomes)
