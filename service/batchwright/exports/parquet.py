"""Writing results as Parquet. A column whose values have no one type that holds them exactly becomes text."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from batchwright import bounds
from batchwright.exports.writer import Row, Writer, as_text
from batchwright.refusal import Invalid

try:
    import pyarrow as pa
    from pyarrow import parquet
except ImportError:
    raise Invalid("Parquet needs pyarrow where the service runs: pip install 'batchwright[parquet]'.") from None

_GROUP_BYTES = 2 * bounds.MB  # Writing a row group takes several times its size in memory.
_DECIMAL_DIGITS = 38
_TYPES = {
    bool: pa.bool_(),
    float: pa.float64(),
    bytes: pa.binary(),
    date: pa.date32(),
    timedelta: pa.duration("us"),
    (datetime, False): pa.timestamp("us"),
    (datetime, True): pa.timestamp("us", "UTC"),
    (time, False): pa.time64("us"),
}


class _TypeDetector:
    """Finds the Arrow type of a column, or of the items of its lists, from all of its values."""

    def __init__(self) -> None:
        self._kinds: set[Any] = set()
        self._largest, self._whole_digits, self._scale = 0, 0, 0
        self._items: _TypeDetector | None = None

    def observe(self, value: Any) -> None:
        kind: Any = type(value)
        if kind is int:
            self._largest = max(self._largest, abs(value))
        elif kind is Decimal and value.is_finite():
            self._whole_digits = max(self._whole_digits, value.adjusted() + 1)
            self._scale = max(self._scale, -value.as_tuple().exponent)
        elif kind in (list, tuple):
            kind, self._items = list, self._items or _TypeDetector()
            for item in value:
                self._items.observe(item)
        elif kind in (datetime, time):
            kind = kind, value.tzinfo is not None
        elif kind is Decimal:
            kind = object
        self._kinds.add(kind)

    def exact_type(self) -> Any:
        """Return the Arrow type that holds every value as it is, or None."""
        kinds = self._kinds - {type(None)}
        if kinds <= {str}:
            return pa.string()
        if kinds == {int} and self._largest < 2**63:
            return pa.int64()
        if kinds == {int, float} and self._largest <= 2**53:
            return pa.float64()
        if kinds <= {int, Decimal} and self._largest < 10**_DECIMAL_DIGITS:
            digits = max(self._whole_digits, len(str(self._largest))) + self._scale
            return pa.decimal128(_DECIMAL_DIGITS, self._scale) if digits <= _DECIMAL_DIGITS else None
        if kinds == {list} and self._items:
            return None if (item := self._items.exact_type()) is None else pa.list_(item)
        return _TYPES.get(kinds.pop()) if len(kinds) == 1 else None


class ParquetWriter(Writer):
    def __init__(self, target: IO[bytes], scratch: Path, rows: int) -> None:
        super().__init__(target, scratch, rows)
        self._detectors: defaultdict[str, _TypeDetector] = defaultdict(_TypeDetector)
        self._group: list[Any] = []

    def survey(self, cells: Iterable[dict[str, Any]]) -> None:
        for row in cells:
            for name, value in row.items():
                self._detectors[name].observe(value)

    def begin(self, names: list[str], headers: list[str]) -> None:
        self._types = [self._detectors[name].exact_type() for name in names]
        self._schema = pa.schema(
            zip(names, (pa.string() if kind is None else kind for kind in self._types), strict=True)
        )
        self._file = parquet.ParquetWriter(self._target, self._schema)

    def write(self, rows: list[Row]) -> None:
        columns = [
            [value if value is None else as_text(value) for value in column] if kind is None else column
            for column, kind in zip(zip(*rows, strict=True), self._types, strict=True)
        ]
        self._group.append(pa.record_batch(columns, schema=self._schema))
        if sum(batch.nbytes for batch in self._group) > _GROUP_BYTES:
            self._flush()

    def end(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        self._file.write_table(pa.Table.from_batches(self._group, self._schema))
        self._group = []
