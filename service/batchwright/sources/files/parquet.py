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
                for row, record in enumerate(rows_of_batches(_batches_of(file)), 1):
                    yield Line(row, record)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise Invalid(f"The file cannot be read as Parquet: {str(error).rstrip('. ')}. Export it again.") from None


def _batches_of(file: Any) -> Iterator[Any]:
    """Yield Arrow record batches, with fewer rows in each where the rows are large."""
    columns = [name for name in file.schema_arrow.names if not name.startswith(_UNNAMED_INDEX)]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise Invalid(f"The file has more than one column named {repeated[0]!r}. Rename or drop one.")
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
        for batch in file.iter_batches(rows, row_groups=[index], use_threads=False):
            yield batch.select(columns)
