"""Parquet files, which are read a few rows at a time."""

from collections.abc import Iterator
from typing import Any

from batchwright import bounds
from batchwright.protocol.frames import rows_of_batches
from batchwright.refusal import Invalid
from batchwright.sources.files.reader import InputFile, Line

_BATCH_ROWS = 1_000
_BATCH_BYTES = 8 * bounds.MB
_UNNAMED_INDEX = "__index_level_"  # pandas saves an index that has no name as a column with this prefix.


class ParquetReader:
    """A reader of a Parquet file. Its cells keep their types."""

    is_json = False
    separator: str | None = None

    def __init__(self, file: InputFile) -> None:
        self._path = file.path

    def lines(self) -> Iterator[Line]:
        try:
            import pyarrow.parquet
        except ImportError:
            raise Invalid("Reading Parquet needs pyarrow. Install it: pip install 'batchwright[parquet]'.") from None
        try:
            with pyarrow.parquet.ParquetFile(self._path, buffer_size=bounds.MB, pre_buffer=False) as file:
                ranges = _named_ranges(file.schema_arrow)
                for row, record in enumerate(rows_of_batches(_batches_of(file)), 1):
                    yield Line(row, {name: numbers[row - 1] for name, numbers in ranges.items()} | record)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError, IndexError) as error:
            raise Invalid(f"The file cannot be read as Parquet: {str(error).rstrip('. ')}. Export it again.") from None


def _named_ranges(schema: Any) -> dict[str, range]:
    """Return the named indexes of evenly spaced numbers, which pandas saves in the metadata and not as columns."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = (index for index in indexes if isinstance(index, dict) and index["name"] is not None)
    return {str(index["name"]): range(index["start"], index["stop"], index["step"]) for index in ranges}


def _is_row_count(field: Any) -> bool:
    return bool(field.name.startswith(_UNNAMED_INDEX)) and str(field.type).startswith(("int", "uint"))


def _batches_of(file: Any) -> Iterator[Any]:
    """Yield Arrow record batches, with fewer rows in each where the rows are large."""
    columns = [field.name for field in file.schema_arrow if not _is_row_count(field)]
    for field in file.schema_arrow:
        if "pandas.period" in f"{field.type} {field.metadata}":
            raise Invalid(f"The column {field.name!r} has pandas periods. Save them as text or as timestamps.")
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise Invalid(f"The file has more than one column named {repeated[0]!r}. Rename or drop one.")
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
        for batch in file.iter_batches(rows, row_groups=[index], use_threads=False):
            yield batch.select(columns)
