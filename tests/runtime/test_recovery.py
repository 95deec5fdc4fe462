import os
import random
import signal
from contextlib import closing, suppress

import pytest

from batchwright.engine.commands.reports import RecordReport, StaleAttempt
from batchwright.protocol.report import Report
from tests.support.databases import Postgres
from tests.support.gate import hold
from tests.support.services import JOBS


@pytest.mark.slow
def test_twenty_kills_leave_the_word_on_every_name_once(process, db):
    service, chance = process(db=db.with_items(20_000)), random.Random(20)
    id = service.client.submit("Tally", batch_size=20).id
    for done in sorted(chance.sample(range(10_000), 20)):
        # Wait for progress and not for a time, so that the kills fall within the job on any machine.
        restarted_at = service.client.job(id).position
        service.until(id, lambda job, at=restarted_at, done=done: job.succeeded >= done and job.position > at + 2)
        for pid in service.workers() if chance.random() < 0.5 else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        service.crash_and_restart()
    job = service.client.wait(id)
    assert (job.outcome, job.succeeded, job.result) == ("Success", 20_000, 20_000)
    assert (db.names(), db.column("SELECT job FROM finished")) == ({"item!": 20_000}, [id])
    assert service.event_types(id).count("attempt.lost") >= 10


@pytest.mark.parametrize("point", ["start", "read 11", "written 11", "finish"])
@pytest.mark.parametrize("victim", ["service", "worker"])
def test_a_kill_at_any_point_settles_unaided(process, db, gate, point, victim):
    service = process(db=db.with_items(30))
    id = service.client.submit("Chain", {"gate": gate.port, "at": [point]}, batch_size=10).id
    held = gate.next()
    os.kill(held.pid if victim == "worker" else service.process.pid, signal.SIGKILL)
    held.wait_for_death()
    gate.open()
    if victim == "service":
        service.crash_and_restart()
    job = service.client.wait(id)
    children = [service.client.wait(child.id).outcome for child in service.client.jobs(parent=id)]
    assert (job.outcome, children, db.names()) == ("Success", ["Success"] * 2, {"item!?": 30})
    assert db.column("SELECT text FROM note") == [id]


def test_an_attempt_that_committed_and_never_reported_is_recorded_from_its_receipt(local, db):
    service = local(db=db.with_items(30))
    job = service.run("DieAfterCommit", {"chunk": 11}, batch_size=10)
    assert (job.outcome, job.job_items_processed, db.names()) == ("Success", 3, {"item!": 30})
    assert [(request.attempts, request.repeated) for request in service.client.requests(job.id)] == [(1, False)] * 30
    assert service.event_types(job.id).count("attempt.lost") == 1


def test_a_crash_between_commit_and_report_and_another_during_recovery(process, db, gate):
    service = process(db=db.with_items(30))
    id = service.client.submit("DieAfterCommit", {"chunk": 11, "gate": gate.port, "at": ["none"]}, batch_size=10).id
    assert gate.next().label == "committed"
    service.stop(signal.SIGKILL)
    with closing(db.connect()) as blocker:  # Recovery cannot settle the attempt while this lock is held.
        blocker.execute("BEGIN; LOCK TABLE batchwright_receipts" if db.is_postgres else "BEGIN IMMEDIATE")
        service.start()
        next(event for event in service.client.follow(job=id) if event.type == "attempt.lost")
        service.stop(signal.SIGKILL)
    service.start()
    assert (service.client.wait(id).outcome, db.names()) == ("Success", {"item!": 30})


@pytest.mark.parametrize(("verb", "status"), [("pause", "Paused"), ("abort", "Aborted")])
def test_a_stop_that_was_acknowledged_holds_through_a_crash(process, sqlite, gate, verb, status):
    service = process(db=sqlite.with_items(30))
    id = service.client.submit("Append", {"gate": gate.port, "at": ["written 11"]}, batch_size=10).id
    gate.next()
    other = service.client.submit("Wait", {"gate": gate.port}).id
    gate.next()
    getattr(service.client, verb)(id)
    service.crash_and_restart()
    gate.open()
    assert (service.until(id, status).succeeded, sqlite.names()) == (10, {"item!": 10, "item": 20})
    assert service.client.wait(other).outcome == "Success"


def test_a_held_chunk_among_four_threads_is_redone_once(process, postgres, gate):
    service = process(db=postgres.with_items(80))
    id = service.client.submit("Append", {"gate": gate.port, "at": ["written 11"]}, batch_size=10, threads=4).id
    gate.next()
    service.until(id, lambda job: job.succeeded == 70)
    service.stop(signal.SIGKILL)
    gate.open()
    service.start()
    assert (service.client.wait(id).outcome, postgres.names()) == ("Success", {"item!": 80})


def test_sigterm_as_the_last_chunk_returns(process, sqlite, gate):
    service = process(db=sqlite.with_items(20))
    id = service.client.submit("Tally", {"gate": gate.port, "at": ["written 11"]}, batch_size=10).id
    held = gate.next()
    service.process.terminate()
    service.wait_for_log("stopping")
    held.release()
    assert service.process.wait(30) == 0
    service.start()
    assert (service.client.wait(id).result, sqlite.column("SELECT job FROM finished")) == (20, [id])
    assert "attempt.lost" not in service.event_types(id)


def test_a_report_that_is_delivered_twice_counts_once(service, client):
    job = service.run("Echo", records=["ok"])
    attempt = next(event.data["attempt"] for event in client.events() if event.type == "attempt.requests_ended")
    with pytest.raises(StaleAttempt):
        service.portal.call(service.service.execute, RecordReport(job.id, attempt, Report()), "system")
    assert client.job(job.id) == job


def test_requests_whose_callouts_may_have_been_repeated_are_listed(process, sqlite, web, gate):
    web.answer = lambda call: hold(gate.port) or (200, "ok") if call.query["n"] == "2" else (200, "ok")
    service = process(db=sqlite.with_items(3))
    id = service.client.submit("Call", {"url": web.url, "write": True}, records=[1, 2, 3]).id
    gate.next()
    service.stop(signal.SIGKILL)
    gate.open()
    service.start()
    assert (service.client.wait(id).succeeded, sqlite.names()) == (3, {"item!": 3})
    assert [call.query["n"] for call in web.calls] == ["1", "2", "2", "3"]
    assert web.calls[1].headers["Idempotency-Key"] == web.calls[2].headers["Idempotency-Key"]
    assert [request.number for request in service.client.requests(id, repeated=True)] == [2, 3]


def test_a_job_waits_for_its_database_and_frees_its_place(local, gate):
    with closing(Postgres()) as server:
        db = server.create_database().with_items(30)
        service = local(db=db, slots=1)
        id = service.client.submit("Append", {"gate": gate.port, "at": ["written 11"]}, batch_size=10).id
        gate.next()
        server.stop()
        gate.open()
        assert "cannot be reached" in service.until(id, "Scheduled").waiting_for.detail
        assert service.run("Wait").outcome == "Success"
        server.start()
        assert (service.client.wait(id).outcome, db.names()) == ("Success", {"item!": 30})


def test_a_job_waits_if_the_service_comes_back_with_another_database(local, sqlite, postgres):
    service = local(db=sqlite.with_items(3))
    id = service.client.submit("Append", start=False).id
    service.restart(db=postgres.with_items(3))
    service.client.start(id)
    assert sqlite.url in service.until(id, "Scheduled").waiting_for.detail
    service.restart(db=sqlite)
    assert (service.client.wait(id).outcome, sqlite.names(), postgres.names()) == ("Success", {"item!": 3}, {"item": 3})


def test_a_job_whose_class_is_gone_waits_and_others_run(local, tmp_path):
    (file := tmp_path / "extra.py").write_text("from tests.support.jobs import Wait\nclass Extra(Wait): pass\n")
    service = local(jobs=[str(file)])
    id = service.client.submit("Extra", start=False).id
    service.restart(jobs=[JOBS])
    service.client.start(id)
    assert "no job class 'Extra'" in service.until(id, "Scheduled").waiting_for.detail
    assert service.run("Wait").outcome == "Success"
    service.restart(jobs=[str(file)])
    assert service.client.wait(id).outcome == "Success"
