"""Reading a job's changes: who may, in which forms, and for how long."""

import csv
import io
import json
from datetime import timedelta

import httpx2
import pytest

from batchwright.refusal import Gone
from tests.support.services import verified


def test_changes_are_exact_and_can_be_filtered_paged_and_downloaded(runner):
    db, client, long = runner.db.with_items(1_200), runner.client, "=" + "x" * 3_000
    job = runner.run("UPDATE item SET done = 1", f"UPDATE item SET name = '{long}' WHERE id = 7", batch_size=1)
    changes = list(client.changes(job.id))
    assert sorted(change.key["id"] for change in changes) == sorted([*range(1, 1_201), 7])
    assert [change.after for change in client.changes(job.id, table="ITEM", key="7")] == [{"done": 1}, {"name": long}]
    assert list(client.changes(job.id, table="other")) == []
    client.download_changes(job.id, lines := io.BytesIO(), "jsonl")
    assert [json.loads(line)["key"] for line in lines.getvalue().splitlines()] == [each.key for each in changes]
    client.download_changes(job.id, sheet := io.BytesIO(), key="7")
    assert list(csv.reader(io.StringIO(sheet.getvalue().decode("utf-8-sig"))))[1:] == [
        ["item", "updated", "7", "done", "0", "1"],
        ["item", "updated", "7", "name", "item", f"'{long}"],
    ]
    undo = runner.undo(job)
    assert [(each.job, each.created_by, each.fingerprint) for each in client.row_changes("item", 8)] == [
        (job.id, "admin", job.fingerprint),
        (undo.id, "admin", undo.fingerprint),
    ]
    assert db.names() == {"item": 1_200}


def test_every_job_counts_the_rows_that_it_wrote(runner):
    runner.db.with_items(3)
    job = runner.run(
        {"verb": "update", "table": "item", "rows": [{"id": 1, "done": 1}, {"id": 9, "done": 1}], "key": "id"},
        {"verb": "delete", "table": "item", "rows": [{"done": 0}, {"done": 5}], "key": "done"},
        "INSERT INTO item (id) VALUES (4), (5)",
        ["DELETE FROM item", "nonsense"],
        job="EachStep",
        undoable=False,
    )
    assert job.written == {"item": {"updated": 1, "missing": 2, "deleted": 2, "inserted": 2}}


def test_a_viewer_sees_no_value_by_any_route(runner_on, sqlite):
    runner = runner_on(sqlite.with_items(2))
    sqlite.execute("UPDATE item SET name = 'secret before'", "CREATE UNIQUE INDEX named ON item (name, id)")
    job = runner.run(job="Rename")
    sqlite.execute("UPDATE item SET name = 'secret now' WHERE id = 1")
    undos = runner.undo(job, dry_run=True), runner.undo(job)
    assert "secret now" in runner.client.errors(undos[1].id)[0].message
    headers = {"Authorization": f"Bearer {runner.client.create_token('v', 'viewer').token}"}
    forbidden = [f"jobs/{job.id}/changes", "rows/changes?table=item&key=1"]
    allowed = ["events?limit=1000", "jobs"]
    for undo in undos:
        forbidden += [f"jobs/{undo.id}/{each}" for each in ("changes", "requests", "requests/1", "requests/1/history")]
        allowed += [f"jobs/{undo.id}/{each}" for each in ("errors", "report", "history?chunks=true", "stream")]
    with httpx2.Client(base_url=f"{runner.service.url}/v1/", headers=headers) as http:
        assert {http.get(path).status_code for path in forbidden} == {403}
        answers = [http.get(path) for path in allowed]
    assert [(each.status_code, "secret" in each.text) for each in answers] == [(200, False)] * len(allowed)


def test_changes_are_erased_after_undo_days_and_the_setting_is_the_default(runner_on, sqlite):
    runner = runner_on(sqlite.with_items(2), at="2027-01-01T00:00Z", undoable=True, undo_days=2)
    service = runner.service
    sqlite.execute("UPDATE item SET name = 'secret'")
    job = service.run("Rename")
    undo = runner.undo(job)
    for days, is_kept in [(1, True), (2, False)]:
        service.set_clock(timedelta(days=days))
        service.restart()
        assert bool(list(runner.client.row_changes("item", 1))) == is_kept
    for each in (job, undo):
        with pytest.raises(Gone):
            list(runner.client.changes(each.id))
    assert [request.input for request in runner.client.requests(job.id)] == [{"id": 1}, {"id": 2}]
    assert not service.run("Rename", undoable=False).options.undoable
    service.stop()
    assert verified(service.folder).problems == []
    assert not any(b"secret" in file.read_bytes() for file in service.folder.glob("ledger.sqlite*"))
