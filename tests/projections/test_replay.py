import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import anyio
import msgspec
import pytest

from batchwright import Refusal
from batchwright_events.sqlite import open_writer
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.replay import rebuild
from batchwright_projections.views.jobs import job_view
from tests.support.services import command, verified


def record_live_views(service):
    """Return a dict that fills with the job's live view after each event, by position."""
    views, feeds = {}, service.service.feeds
    record_change = feeds.record_change

    def remember(event, job):
        views[event.position] = job_view(job)
        record_change(event, job)

    feeds.record_change = remember
    return views


@pytest.mark.parametrize("seed", range(4))
def test_the_view_as_of_each_position_is_the_one_that_was_live(local, gate, seed):
    service, rng = local(stop_grace_s=0), random.Random(seed)
    client, live = service.client, record_live_views(service)
    records = [rng.choice(["ok", "skip", "fail once"]) for _ in range(12)] + ["fail once"]
    id = client.submit(
        "Echo", {"gate": gate.port}, records=records, batch_size=rng.randint(1, 4), threads=rng.randint(1, 2)
    ).id
    for _ in range(rng.randint(0, 4)):
        gate.next().release()
    gate.next()
    client.pause(id)
    service.stop()  # With no grace period, the running attempts are lost.
    gate.open()
    service.start()
    service.until(id, "Paused")
    later = record_live_views(service)
    client.wait(client.resume(id).id)
    assert client.wait(client.retry(id).id).outcome == "Success"
    for position, view in (live | later).items():
        assert client.job(id, as_of=position) == view


def test_threads_requests_errors_and_statistics_as_they_were(local):
    service = local(at="2026-06-01T14:00Z")
    client = service.client
    id = service.run("Echo", records=["ok", "fail"], threads=2).id
    then = [client.job(id), list(client.threads(id)), list(client.requests(id)), client.errors(id), client.stats()]
    service.set_clock(timedelta(minutes=10))
    client.correct(id, 2, "mended")
    client.wait(client.retry(id).id)
    for as_of in (then[0].position, "2026-06-01T14:00", "2026-06-01 16:00:00+02:00"):
        past = {"as_of": as_of}
        views = client.job(id, **past), list(client.threads(id, **past)), list(client.requests(id, **past))
        assert [*views, client.errors(id, **past), client.stats(**past)] == then
    assert (client.request(id, 2, as_of=then[0].position).input, client.request(id, 2).input) == ("fail", "mended")
    assert "ValueError" in service.http.get(f"/v1/jobs/{id}/requests?format=csv&as_of=2026-06-01T16:05:00+02:00").text
    for as_of, cause in [(1, "did not exist yet"), (10_000, "ends at position"), ("noon", "a position, or a time")]:
        with pytest.raises(Refusal, match=cause):
            client.job(id, as_of=as_of)


def test_a_wrong_counter_is_named_by_verify_and_mended_by_rebuild(local, tmp_path):
    service = local(flex_queue=1_000)
    for id in [service.client.submit("Echo", records=["ok"]).id for _ in range(150)]:
        service.client.wait(id)
    service.stop()
    with closing(sqlite3.connect(service.folder / "ledger.sqlite")) as ledger, ledger:
        where = "WHERE name = 'jobs' AND scope = 'JOB-000077'"
        job = JOBS.decode(ledger.execute(f"SELECT data FROM views {where}").fetchone()[0])
        job.counts.succeeded = 2
        ledger.execute(f"UPDATE views SET data = ? {where}", [msgspec.msgpack.encode(job)])
    found = command("verify", cwd=tmp_path)
    assert (found.returncode, found.stdout) == (
        1,
        "FAILED  JOB-000077, jobs: counts.succeeded is stored as 2, and the log gives 1.\n",
    )
    assert command("rebuild", cwd=tmp_path).returncode == 0
    assert verified(service.folder).jobs == 150


def test_a_rebuild_that_was_interrupted_is_done_again_at_the_next_start(service, client):
    job = service.run("Typed", {"count": 3})
    service.stop()

    async def interrupted():
        async with open_writer(service.folder / "ledger.sqlite") as store:
            store.commit = lambda commit: 1 / 0
            await rebuild(store)

    with pytest.raises(ZeroDivisionError):
        anyio.run(interrupted)
    assert "rebuild" in verified(service.folder).problems[0]
    service.start()
    assert client.job(job.id) == job


def test_views_of_another_shape_are_rebuilt_at_the_start(service, client):
    job = service.run("Wait")
    service.stop()
    with closing(sqlite3.connect(service.folder / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE views SET data = x'c0'")
    service.start()
    assert client.job(job.id) == job


def test_the_report_tells_of_runs_people_code_and_recoveries(local, sqlite, gate, tmp_path):
    service = local(db=sqlite.with_items(4))
    client = service.client
    id = client.submit("Append", {"gate": gate.port, "at": ["written 3"]}, batch_size=2).id
    gate.next()
    client.wait(client.abort(id).id)
    gate.open()
    client.wait(client.resume(id).id)
    report = client.report(id)
    assert [(run.outcome, run.fingerprints) for run in report.runs] == [
        (outcome, [report.job.fingerprint]) for outcome in ("Incomplete", "Success")
    ]
    assert [(line.actor, line.text.split()[0]) for line in report.actions] == [
        ("admin", "submitted"),
        ("admin", "asked"),
        ("admin", "set"),
    ]
    assert ([each.loss for each in report.recoveries], report.repeated_requests) == (["stopped"], [(3, 4)])
    service.stop()
    assert "may have been repeated: 2\n  3–4" in command("report", 1, cwd=tmp_path).stdout
