"""Results, as other programs read them back."""

import csv
import io
import json
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pytest

from batchwright import Batchable, RequestJob
from batchwright.refusal import Gone, Invalid, TooLarge
from batchwright.testing import run
from tests.support import enriching
from tests.support.services import command

AWKWARD = enriching.AWKWARD


@pytest.fixture
def service(local):
    return local(jobs=[enriching.__file__])


def read(client, job, format):
    """Return the header and then the rows, as a reader that is not ours sees them."""
    client.download_results(job.id, file := io.BytesIO(), format)
    file.seek(0)
    if format == "csv":
        return list(csv.reader(io.StringIO(file.read().decode("utf-8-sig"), newline="")))
    if format == "xlsx":
        sheet = openpyxl.load_workbook(file).active
        assert not any(cell.data_type == "f" for row in sheet.rows for cell in row)
        return [list(row) for row in sheet.values]
    rows = pl.read_parquet(file).to_dicts() if format == "parquet" else list(map(json.loads, file))
    return [list(rows[0]), *(list(row.values()) for row in rows)]


@pytest.mark.parametrize("format", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_sheet_comes_back_in_order_with_its_new_columns_and_errors(service, tmp_path, format):
    names = [f"{'bad' if number % 500 == 1 else 'n'}{number}" for number in range(1, 2501)]
    (tmp_path / "in.csv").write_text("Order ID,Name\n" + "".join(f"{n:05},{name}\n" for n, name in enumerate(names)))
    header, *rows = read(service.client, service.run("Measure", file=tmp_path / "in.csv", threads=3), format)
    assert header == ["Order ID", "Name", "length", "status", "error"]
    assert [[str(cell or "") for cell in row] for row in rows] == [
        [f"{number:05}", name, "", "Failed", "ValueError: no good"]
        if name.startswith("bad")
        else [f"{number:05}", name.upper(), str(len(name)), "Succeeded", ""]
        for number, name in enumerate(names)
    ]


def test_every_format_keeps_a_value_whole_and_text_as_text(service):
    job = service.run("Awkward", records=[{}])
    parquet, xlsx, text = (
        dict(zip(*read(service.client, job, kind), strict=True)) for kind in ("parquet", "xlsx", "csv")
    )
    assert parquet == AWKWARD | {"status": "Succeeded", "error": None}
    assert [xlsx[name] for name in AWKWARD][:6] == [
        "00123",
        "=1+1",
        "+353 1 555 0100",
        "<r>bold</r>",
        "12345678901234567",
        19.9,
    ]
    assert (text["formula"], text["price"], text["at"]) == ("'=1+1", "19.90", "2026-01-31T10:00:00Z")
    request = service.client.request(job.id, 1)
    assert (
        json.loads(xlsx["embedding"])
        == json.loads(text["embedding"])
        == request.result["embedding"]
        == AWKWARD["embedding"]
    )
    assert "[cut from" in request.message


def test_a_column_of_mixed_values_becomes_text_in_parquet(service):
    job = service.run("Echo", records=[{"give": 2**60}, {"give": 0.5}, {"give": "x"}])
    assert [row[1] for row in read(service.client, job, "parquet")] == ["result", str(2**60), "0.5", "x"]


def test_what_is_too_large_is_refused_by_name(service):
    job = service.run("Echo", records=[{"give": "x", "times": 40_000}, {"give": "x", "times": 5_000_000}])
    with pytest.raises(TooLarge, match="request 1 has more in the column 'result'"):
        read(service.client, job, "xlsx")
    _, long, huge = read(service.client, job, "jsonl")
    assert len(long[2]) == 40_000
    assert (huge[2:4], "limit for one request's result is 4 MB" in huge[4]) == ([None, "Failed"], True)


def test_an_inputs_own_status_stays_and_a_retry_shows_the_corrected_row(service):
    job = service.run("Measure", records=[{"Name": "ok", "status": "gold"}] * 150 + [{"Name": "bad", "status": "new"}])
    rows = service.client.results(job.id)
    assert pd.DataFrame(rows).shape == pl.DataFrame(rows).shape == (151, 5)
    service.client.correct(job.id, 151, {"Name": "mended", "status": "new"})
    service.client.wait(service.client.retry(job.id).id)
    assert service.client.results(job.id)[-1] == {
        "Name": "MENDED",
        "status": "new",
        "length": 6,
        "batchwright_status": "Succeeded",
        "batchwright_error": "",
    }


def test_an_export_has_each_row_once_through_a_crash(local, db, tmp_path):
    service = local(jobs=[enriching.__file__], db=db.with_items(600))
    job = service.run("Export", {"flag": str(tmp_path / "killed")}, batch_size=5)
    assert [tuple(row.values())[:3] for row in service.client.results(job.id)] == db.execute(
        "SELECT * FROM item ORDER BY id"
    )
    assert (db.value("SELECT max(done) FROM item"), "attempt.lost" in service.event_types(job.id)) == (1, True)


def test_results_are_refused_where_none_were_kept(service):
    with pytest.raises(Invalid, match="avoid_requests"):
        service.client.results(service.run("Echo", records=[{"give": 1}], avoid_requests=True).id)
    job = service.run("Echo", records=[{"give": 1}])
    service.client.prune(jobs=[job.id], only_payloads=True)
    with pytest.raises(Gone, match="erased"):
        service.client.results(job.id)
    assert service.client.request(job.id, 1).result is None


def test_a_result_goes_with_its_record_and_one_that_is_not_data_keeps_its_text():
    class Chunk(Batchable):
        def execute(self, ctx, records):
            for record in records:
                ctx.result(record, Decimal(record))
            ctx.fail(records[-1], "It is the last.")

    class Odd(RequestJob):
        def process(self, ctx, request):
            return range(3)

    assert [request.result for request in run(Chunk, records=[7, 7, 8]).requests] == ["7", "7", None]
    assert [(each.result, each.message) for each in run(Odd, records=[1]).requests] == [(None, "range(0, 3)")]


def test_run_checks_its_output_first_and_a_mended_file_can_be_read_again(tmp_path):
    (tmp_path / "in.csv").write_text("Name,Phone\nbad,+353 1 555 0100\n")
    start = "run", f"{enriching.__file__}:Measure", "--input"
    for wrong in ("in.csv", "missing/out.csv", "out.pdf"):
        assert command(*start, "in.csv", "--output", wrong, cwd=tmp_path).returncode == 2
    assert "JOB-000001" in command(*start, "in.csv", "--output", "out.csv", cwd=tmp_path).stdout
    (tmp_path / "mended.csv").write_bytes((tmp_path / "out.csv").read_bytes().replace(b"bad", b"good"))
    assert command(*start, "mended.csv", cwd=tmp_path).returncode == 0
    assert command("results", 2, "--output", "out.jsonl", cwd=tmp_path).returncode == 0
    assert json.loads((tmp_path / "out.jsonl").read_text())["Phone"] == "+353 1 555 0100"
    assert not list(tmp_path.glob(".*partial"))


def test_equal_records_keep_the_result_of_the_one_that_succeeded():
    class Twins(Batchable):
        def execute(self, ctx, records):
            ctx.result(records[0], "good")
            ctx.result(records[1], "bad")
            ctx.fail(records[1], "no")

    assert [(each.status, each.result) for each in run(Twins(), records=[7, 7]).requests] == [
        ("Succeeded", "good"),
        ("Failed", None),
    ]


def test_a_subclass_of_str_is_text_in_a_result():
    class Markup(str):
        __slots__ = ()

    class Scrape(RequestJob):
        def process(self, ctx, request):
            return {"title": Markup("hello"), "n": 1}

    assert run(Scrape(), records=[1]).requests[0].result == {"title": "hello", "n": 1}


def test_a_result_is_in_no_event_and_is_still_found_as_a_message(service):
    job = service.run("Echo", records=[{"give": "ab", "times": 3}])
    assert "ababab" not in repr(list(service.client.events()))
    assert [each.message for each in service.client.requests(job.id, search="ababab")] == ["ababab"]


def test_a_pandas_index_survives_parquet_and_periods_are_refused(service, tmp_path):
    pd.DataFrame({"v": ["a", "b"]}, index=pd.RangeIndex(101, 103, name="id")).to_parquet(
        path := tmp_path / "in.parquet"
    )
    job = service.run("Echo", file=path)
    assert [each.input for each in service.client.requests(job.id)] == [{"id": 101, "v": "a"}, {"id": 102, "v": "b"}]
    pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")}).to_parquet(path)
    with pytest.raises(Invalid, match="periods"):
        service.run("Echo", file=path)


def test_a_float_keeps_every_digit_in_a_workbook(service):
    numbers = [0.1 + 0.2, 1e-7 / 3, 2.0]
    job = service.run("Echo", records=[{"give": number} for number in numbers])
    assert [row[1] for row in read(service.client, job, "xlsx")[1:]] == numbers


def run_returning(local, folder, expression, records):
    """Run a job whose requests return the expression, for values that JSON could not carry to it."""
    (path := folder / "returns.py").write_text(
        "from batchwright import RequestJob\n"
        "class Returns(RequestJob):\n"
        "    def process(self, ctx, request):\n"
        f"        return {expression}\n"
    )
    service = local(jobs=[str(path)])
    return service, service.run("Returns", records=records)


def test_keys_that_have_the_same_text_get_a_column_each(local, tmp_path):
    service, job = run_returning(local, tmp_path, "[{2024: 1.5}, {2024: 2, '2024': 'b'}][request.input]", [0, 1])
    header, *rows = read(service.client, job, "parquet")
    assert (header[1:3], [row[1:3] for row in rows]) == (["2024", "2024 (int)"], [[None, 1.5], ["b", 2]])


def test_keys_within_a_cell_that_have_the_same_text_are_both_written(local, tmp_path):
    service, job = run_returning(local, tmp_path, "{'years': {2024: 'a', '2024': 'b'}}", [0])
    expected = {"2024 (int)": "a", "2024": "b"}
    assert read(service.client, job, "jsonl")[1][1] == expected
    for format in ("csv", "xlsx", "parquet"):
        assert json.loads(read(service.client, job, format)[1][1]) == expected


def test_a_request_s_own_date_comes_back_beside_its_input(service, tmp_path):
    (tmp_path / "in.csv").write_text("input,scheduled_at\nx,2020-01-31\ny,\n")
    table = read(service.client, service.run("Awkward", file=tmp_path / "in.csv"), "csv")
    assert [row[:2] for row in table] == [["input", "scheduled_at"], ["x", "2020-01-31T00:00:00Z"], ["y", ""]]
