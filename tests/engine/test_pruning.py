import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from hashlib import sha256

import pytest

from batchwright import Refusal
from tests.support.databases import Database
from tests.support.services import command, verified

SECRET = "personal-data-4711"


def stored_bytes(service):
    if service.ledger:
        tables = (
            f"SELECT data FROM batchwright.{table} WHERE data IS NOT NULL" for table in ("events", "payloads", "views")
        )
        return b"".join(Database(service.ledger).column(" UNION ALL ".join(tables)))
    return b"".join(path.read_bytes() for path in service.folder.glob("ledger.sqlite*"))


def test_a_pruned_job_is_gone_from_the_disk_and_the_rest_verifies(local, tmp_path):
    service = local(at="2026-06-01T12:00Z")
    client = service.client
    client.create_schedule("yearly", "0 0 1 1 *", {"job": "Wait"})
    old = service.run("Echo", records=[SECRET, "fail"], idempotency_key="k").id
    service.set_clock(timedelta(days=10))
    kept = service.run("Echo", records=["ok"])
    stats = client.stats()
    assert SECRET.encode() in stored_bytes(service)

    pruned = client.prune(older_than_days=5)
    assert (pruned.jobs, list(client.jobs()), client.stats()) == (1, [kept], stats)
    assert SECRET.encode() not in stored_bytes(service)
    assert verified(service.folder, service.ledger).first_position == pruned.cut + 1
    assert client.job(kept.id, as_of=kept.position) == kept
    for path in (f"/v1/jobs/{old}", "/v1/events?after=2", "/v1/events/stream?after=2", "/v1/stats?as_of=3"):
        assert service.http.get(path).json()["code"] == "pruned"
    assert next(client.follow()).position == pruned.cut + 1

    service.stop()
    where = {"cwd": tmp_path, "env": {"BATCHWRIGHT_LEDGER": service.ledger or ""}}
    (tmp_path / "export.jsonl").write_text(command("export", **where).stdout)
    assert command("verify", "--file", "export.jsonl", cwd=tmp_path).returncode == 0
    assert command("rebuild", **where).returncode == 0
    service.start()
    assert (client.stats(), len(client.schedules()), client.submit("Wait", idempotency_key="k").id) == (
        stats,
        1,
        "JOB-000003",
    )


def test_erasing_payloads_keeps_the_outcomes(service, client):
    id = service.run("Echo", records=[{"do": "fail", "name": SECRET}]).id
    assert client.prune(jobs=[id], only_payloads=True).jobs == 1
    [request] = client.requests(id)
    assert (request.status, request.input, SECRET.encode() in stored_bytes(service)) == ("Failed", None, False)
    with pytest.raises(Refusal, match="cannot run again"):
        client.retry(id)


def test_what_is_still_needed_stays(service, client):
    predecessor = service.run("Echo", records=["fail"]).id
    follower, done = client.submit("Wait", after=predecessor).id, service.run("Wait").id
    for id, why in [(predecessor, "waiting for it"), (follower, "is Scheduled")]:
        with pytest.raises(Refusal, match=why):
            client.prune(jobs=[done, id])
    assert client.prune(older_than_days=0).jobs == 1
    assert [event.data for event in client.events() if event.job == done][:1] == [None]


@pytest.mark.sqlite_ledger
def test_an_event_that_was_erased_with_no_pruning_is_found(service):
    service.run("Wait")
    service.stop()
    copy = shutil.copytree(service.folder, service.folder.with_name("copy"))
    with closing(sqlite3.connect(copy / "ledger.sqlite")) as ledger, ledger:
        ledger.create_function("sha256", 1, lambda data: sha256(data).digest())
        ledger.execute("UPDATE events SET data_hash = sha256(data), data = NULL WHERE job IS NOT NULL")
    assert "position 2 is gone" in verified(copy).problems[0]


@pytest.mark.sqlite_ledger
@pytest.mark.slow
def test_retention_levels_storage_off_while_another_job_runs(local, gate):
    service, pages = local(at="2026-06-01T12:00Z", retention_days=1, stop_grace_s=0), []
    for _ in range(6):
        for last in [service.client.submit("Typed", {"count": 3_000}).id for _ in range(20)]:
            service.client.wait(last)
        running = service.client.submit("Wait", {"gate": gate.port}).id
        gate.next()
        service.set_clock(timedelta(days=2))
        service.restart()
        next(event for event in service.client.follow() if event.type == "ledger.pruned" and last in event.data["jobs"])
        gate.next().release()
        assert service.client.wait(running).outcome == "Success"
        with closing(sqlite3.connect(service.folder / "ledger.sqlite")) as ledger:
            pages.append(ledger.execute("PRAGMA page_count").fetchone()[0])
    assert pages[-1] < 1.3 * pages[1]
