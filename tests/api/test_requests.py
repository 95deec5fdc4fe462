import csv
import io
import json
from collections import Counter
from datetime import UTC, datetime

import pytest

from batchwright import Refusal
from batchwright.engine.commands.submissions import Stage
from batchwright.sources.pages import pages_of


def upload(service, id, content, media_type):
    return service.http.post(f"/v1/jobs/{id}/requests", content=content, headers={"Content-Type": media_type})


def test_a_new_job_is_filled_whole_files_at_a_time_and_then_started(service, client):
    id = client.submit("Echo", start=False).id
    assert upload(service, id, "do\na\nb\n", "text/csv; charset=utf-8").json()["requests"] == 2
    assert upload(service, id, '{"do": "x"}\n' * 30_000 + "{oops\n", "application/x-ndjson").status_code == 400
    assert upload(service, id, "do\nx\n", "application/x-www-form-urlencoded").status_code == 415
    assert client.add_requests(id, ["c"]).requests == 3
    client.wait(client.start(id).id)
    assert [request.message for request in client.requests(id)] == ["a", "b", "c"]
    assert upload(service, id, "do\nx\n", "text/csv").status_code == 409


def test_nothing_of_an_upload_that_was_cut_short_shows_or_runs(service, client):
    id, later = client.submit("Echo", start=False, batch_size=950).id, datetime(2099, 1, 1, tzinfo=UTC)
    left = [*pages_of(["left"] * 900), *pages_of(["left"] * 900, due=dict.fromkeys(range(900), later))]
    service.portal.call(service.service.execute, Stage(id, left), "test")
    client.add_requests(id, ["kept"] * 1_500)
    client.wait(client.start(id).id)
    seen = Counter((request.input, request.message, request.scheduled_at) for request in client.requests(id))
    assert seen == {("kept", "kept", None): 1_500}


def test_the_job_uses_the_file_as_it_was_submitted(service, client, tmp_path):
    (file := tmp_path / "in.csv").write_text('do,n\n"one\ntwo",1\nthree,2')
    id = client.submit("Echo", file=file, start=False, idempotency_key="k").id
    assert client.submit("Echo", file=file, start=False, idempotency_key="k").requests == 2
    file.write_text("do\nother\n")
    service.restart()
    client.wait(client.start(id).id)
    assert [request.message for request in client.requests(id)] == ["one\ntwo", "three"]


def test_a_file_that_cannot_be_read_creates_no_job(client, tmp_path):
    (file := tmp_path / "in.json").write_text("[1, 2")
    with pytest.raises(Refusal, match="not valid JSON"):
        client.submit("Echo", file=file)
    assert list(client.jobs()) == []


def test_requests_are_found_by_status_and_key_across_blocks(local, sqlite):
    service = local(db=sqlite.with_items(2_500))
    sql = "SELECT id, CASE WHEN id % 900 = 0 THEN 'fail' ELSE 'ok' END AS [do] FROM item"
    id = service.run("Echo", query={"sql": sql, "key": "id"}, threads=2).id
    assert [request.number for request in service.client.requests(id, status="Failed", limit=1)] == [900, 1_800]
    [request] = service.client.requests(id, key="1800")
    assert (request.key, request.thread, request.error_type, request.input) == (1_800, 2, "ValueError", {"id": 1_800})
    assert len(list(service.client.requests(id))) == 2_500
    with pytest.raises(Refusal, match="Correct the row there"):
        service.client.correct(id, 900, {})


def test_downloads_hold_every_request_and_no_formula(service, client):
    words = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "\t=1", "-12.5", "plain, with ü"]
    id = service.run("Echo", records=[{"do": word} for word in words] + [{"do": "fail", "more": 1}] * 1_500).id
    client.download(id, file := io.BytesIO())
    rows = list(csv.DictReader(io.StringIO(file.getvalue().decode("utf-8-sig"), newline="")))
    safe = [f"'{word}" for word in words[:5]] + words[5:]
    assert [row["message"] for row in rows[:7]] == [row["input.do"] for row in rows[:7]] == safe
    assert (len(rows), rows[-1]["input"]) == (1_507, '{"more":1}')
    client.download(id, file := io.BytesIO(), "jsonl", status="Succeeded")
    assert [json.loads(line)["message"] for line in file.getvalue().splitlines()] == words


def test_a_search_finds_text_in_inputs_and_messages_a_stretch_at_a_time(service, client, monkeypatch):
    monkeypatch.setattr("batchwright_projections.views.reader._BLOCKS_SEARCHED_AT_ONCE", 1)
    records = [{"do": "ok", "n": number} for number in range(2_500)] + [{"do": "fail", "n": 'Zürich "West"'}]
    id = service.run("Echo", records=records).id
    assert service.http.get(f"/v1/jobs/{id}/requests?search=told").json() == {"items": [], "next": "1000"}
    for text, numbers in [("TOLD to", [2_501]), ('ZÜRICH "', [2_501]), ("1234", [1_235]), ("do", [])]:
        assert [request.number for request in client.requests(id, search=text)] == numbers


def test_a_listed_failure_is_the_same_as_when_it_is_asked_for_alone(service, client):
    def check():
        listed = list(client.requests(id, status="Failed"))
        assert listed == [client.request(id, request.number) for request in listed]
        return [(request.number, request.attempts) for request in listed]

    id = service.run("Echo", records=["fail" if number % 700 == 0 else "ok" for number in range(1, 3_001)]).id
    assert check() == [(700, 1), (1_400, 1), (2_100, 1), (2_800, 1)]
    client.correct(id, 700, "fail")
    client.wait(client.retry(id, requests=[1_400]).id)
    assert check() == [(700, 1), (1_400, 2), (2_100, 1), (2_800, 1)]
