from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from batchwright import Refusal, RequestJob
from batchwright.testing import run
from batchwright_events import values

NOON = datetime(2027, 1, 31, 12, tzinfo=UTC)
ROWS = [
    {"id": 1, "count": 7, "price": 1.5, "name": "Oslo", "at": NOON},
    {"id": 2, "count": None, "price": None, "name": None, "at": None},
]
FRAMES = {
    "pandas": lambda: pd.DataFrame(ROWS),
    "named index": lambda: pd.DataFrame(ROWS).set_index("id"),
    "index and column": lambda: pd.DataFrame(ROWS).set_index("id", drop=False),
    "polars": lambda: pl.DataFrame(ROWS).with_columns(pl.col("price").fill_null(float("nan"))),
    "arrow": lambda: pa.Table.from_pylist(ROWS),
    "reader": lambda: pa.Table.from_pylist(ROWS).to_reader(1),
}


@pytest.fixture
def taken():
    """Run a job whose `start` returns what is given, or else with the arguments, and return what `process` got."""

    def take(given=None, **arguments):
        seen = []

        class TakeRows(RequestJob):
            def start(self, ctx):
                return given

            def process(self, ctx, request):
                seen.append(request.input)

        job = run(TakeRows, **arguments).job
        return seen if job.outcome == "Success" else str(job)

    return take


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_its_rows_as_plain_values(taken, kind):
    for rows in (taken(FRAMES[kind]()), taken(records=FRAMES[kind]())):
        assert rows == ROWS
        assert [type(value) for value in rows[0].values()] == [int, int, float, str, datetime]


def test_a_column_gives_its_values(taken):
    for column in (pd.Series([1.5, None], index=[7, 3]), pl.Series([1.5, None]), pa.array([1.5, None])):
        assert taken(records=column) == [1.5, None]


def test_parquet_keeps_its_types(taken, tmp_path):
    pd.DataFrame(ROWS, index=[7, 3]).to_parquet(path := tmp_path / "rows.parquet")
    assert taken(file=path) == ROWS
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(Refusal, match="cannot be read as Parquet"):
        taken(file=path)


def test_a_client_sends_a_frame_and_numpy_values(client):
    id = client.submit("Echo", records=FRAMES["pandas"](), start=False).id
    client.add_requests(id, FRAMES["polars"]())
    client.add_requests(id, [[np.int64(1), np.float64(0.5), pd.NaT, pd.NA, pd.Timestamp(NOON)]])
    sent = [ROWS[0] | {"at": "2027-01-31T12:00:00Z"}, ROWS[1]]
    assert [request.input for request in client.requests(id)] == [*sent, *sent, [1, 0.5, None, None, sent[0]["at"]]]


def test_what_is_not_records_is_refused_with_the_remedy(taken, client):
    for given, remedy in [
        ("rows.csv", "file"),
        (b"ab", "in a list"),
        ({"id": 1}, ".values"),
        (pl.LazyFrame(ROWS), ".collect"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Rename"),
    ]:
        assert remedy in taken(given)
        with pytest.raises(Refusal, match=remedy):
            taken(records=given)
        with pytest.raises(Refusal, match=remedy):
            client.submit("Echo", records=given)


def test_values_of_numpy_and_pandas_are_stored_and_shown_as_plain_ones():
    given = [np.float32(0.5), np.bool_(True), np.eye(1), pd.NA, pd.NaT, pd.Timestamp(NOON), pd.Timedelta(days=1)]
    plain = [0.5, True, [[1.0]], None, None, NOON, timedelta(days=1)]
    given.append(np.array(["2027-01-31T12:00", "NaT"], "datetime64[ns]"))
    plain.append([NOON.replace(tzinfo=None), None])
    assert values.encode(given) == values.encode(plain)
    assert values.to_json(given) == values.to_json(plain)
