"""Parquet files, which are read a few rows at a time."""

from collections.abc import Iterator

from batchwright.refusal import Invalid
from batchwright.sources.files.reader import InputFile, Line


class ParquetReader:
    is_json = False
    separator = None

    def __init__(self, file: InputFile) -> None:
        self._path = file.path

    def lines(self) -> Iterator[Line]:
        try:
            import pyarrow.parquet
        except ImportError:
            raise Invalid("Reading Parquet needs pyarrow: pip install 'batchwright[parquet]'.") from None
        with pyarrow.parquet.ParquetFile(self._path) as file:
            records = (record for batch in file.iter_batches(1000) for record in batch.to_pylist())
            for row, record in enumerate(records, 1):
                yield Line(row, record)
