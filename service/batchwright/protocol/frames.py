"""The rows of pandas, Polars and Arrow tables as records. No such library is imported unless the user has done so."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from batchwright.refusal import Invalid
from batchwright_events import values

# Iterating over a frame of any of these libraries would give its columns, and not its rows.
_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "cudf", "dask", "duckdb", "ibis", "modin", "pyspark"}
_BATCH_ROWS = 1_000


def is_from_frame_library(given: object) -> bool:
    return not _LIBRARIES.isdisjoint(kind.__module__.partition(".")[0] for kind in type(given).__mro__)


def records_of_frame(given: Any) -> Iterable[Any] | None:
    """Return a table's rows as dicts, or a column's values. Return None for anything else."""
    import narwhals
    from narwhals import dependencies

    if arrow := dependencies.get_pyarrow():
        if isinstance(given, arrow.RecordBatchReader | arrow.RecordBatch):
            _check_names(given.schema.names)
            return rows_of_batches([given] if isinstance(given, arrow.RecordBatch) else given)
        if isinstance(given, arrow.Array):
            given = arrow.chunked_array([given])
        if isinstance(given, arrow.Table):
            _check_names(given.schema.names)
    if dependencies.is_pandas_dataframe(given):
        _check_names(given.columns)
        given = _with_whole_numbers(_with_named_index(given))
    elif dependencies.is_pandas_series(given):
        given = _with_whole_numbers(given.to_frame("values"))["values"]
    frame = narwhals.from_native(given, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise Invalid(
            f"This {type(given).__name__} is lazy, and has no rows yet. "
            "Give the table that it computes, as with .collect() in Polars."
        )
    if isinstance(frame, narwhals.DataFrame):
        return map(_plain, frame.iter_rows(named=True, buffer_size=_BATCH_ROWS))
    if isinstance(frame, narwhals.Series):
        batches = (frame[start : start + _BATCH_ROWS] for start in range(0, len(frame), _BATCH_ROWS))
        return (_plain(value) for batch in batches for value in batch.to_list())
    return None


def rows_of_batches(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield the rows of Arrow record batches."""
    for batch in batches:
        for start in range(0, len(batch), _BATCH_ROWS):
            yield from map(_plain, batch.slice(start, _BATCH_ROWS).to_pylist())


def _check_names(names: Iterable[Any]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Invalid(f"The table has more than one column named {repeated[0]!r}. Rename or drop one.")


def _with_named_index(frame: Any) -> Any:
    """Turn each named level of a pandas index into a column, unless the frame has that very column already."""
    if frame.columns.nlevels > 1:
        frame = frame.set_axis(["_".join(filter(None, map(str, levels))) for levels in frame.columns], axis=1)
    if frame.index.names == [None] and frame.index.dtype.kind not in "iu":  # Such an index holds data.
        frame = frame.rename_axis("index")
    names = [
        name
        for name in frame.index.names
        if name is not None and (name not in frame or list(frame[name]) != list(frame.index.get_level_values(name)))
    ]
    _check_names([*names, *frame.columns])
    return frame.reset_index(names) if names else frame


def _with_whole_numbers(frame: Any) -> Any:
    """Give back its integers to each column that pandas has turned into floats because it has gaps."""
    frame = frame.copy(deep=False)
    for name in frame.columns:
        if (column := frame[name]).dtype == "float64" and column.hasnans and column.abs().max() < 2**53:
            frame[name] = column.convert_dtypes()
    return frame


def _plain(value: Any) -> Any:
    """Return the value in Python's own types, with None for whatever marks a missing value."""
    if value is None or type(value) in (str, int):
        return value
    value = values.plain(value)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and value != value else value
