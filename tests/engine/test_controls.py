import itertools
from contextlib import closing

import pytest

from batchwright import Refusal
from batchwright.engine.lifecycle import TRANSITIONS, change_status
from batchwright_events.event import LedgerError
from batchwright_events.statuses import Status


@pytest.mark.parametrize(("verb", "status", "run"), [("pause", "Paused", 1), ("abort", "Aborted", 2)])
def test_work_in_flight_is_recorded_before_a_stop_and_resume_goes_on(local, db, gate, verb, status, run):
    service = local(db=db.with_items(30), stop_grace_s=60)
    client = service.client
    id = client.submit("Tally", {"gate": gate.port, "at": ["written 11"]}, batch_size=10).id
    held = gate.next()
    stopping = getattr(client, verb)(id)
    assert (stopping.status, stopping.stopping) == ("Processing", True)
    held.release()
    stopped = service.until(id, status)
    assert (stopped.succeeded, stopped.pending, stopped.stopping, stopped.result) == (20, 10, False, None)
    job = client.wait(client.resume(id).id)
    assert (job.outcome, job.run, job.result, db.names()) == ("Success", run, 30, {"item!": 30})


def test_a_chunk_that_hangs_is_killed_after_the_grace_and_is_pending_again(local, db, gate):
    client = local(db=db.with_items(5), stop_grace_s=0.1).client
    id = client.submit("Append", {"gate": gate.port, "at": ["written 1"]}).id
    held = gate.next()
    client.abort(id)
    held.wait_for_death()
    job = client.wait(id)
    assert (job.status, job.pending, job.failed, db.names()) == ("Aborted", 5, 0, {"item": 5})


def test_a_job_can_be_stopped_while_it_prepares_or_holds(local, sqlite, gate):
    service = local(db=sqlite.with_items(3), slots=1)
    client = service.client
    preparing, holding = (client.submit("Append", {"gate": gate.port, "at": ["start"]}).id for _ in range(2))
    gate.next()
    assert client.abort(holding).status == "Aborted"
    client.pause(preparing)
    service.until(preparing, "Paused")
    gate.open()
    assert client.wait(client.resume(preparing).id).succeeded == 3


@pytest.mark.parametrize("verb", ["abort", "pause", "resume", "retry", "start"])
def test_a_job_that_succeeded_takes_no_command(service, client, verb):
    job = service.run("Wait")
    with pytest.raises(Refusal) as refused:
        getattr(client, verb)(job.id)
    assert (refused.value.status, client.job(job.id)) == (409, job)


def test_every_change_outside_the_table_raises(service):
    job = service.portal.call(service.service.reader().job, service.run("Wait").id)
    for job.status, status in set(itertools.product(Status, Status)) - set(TRANSITIONS):
        with pytest.raises(LedgerError):
            change_status(job, status)


def test_retry_takes_the_chosen_failures(service, client):
    job = service.run("Echo", records=["fail once", "ok", "fail once", "missing", "fail once"])
    assert [(error.error_type, error.count) for error in client.errors(job.id)] == [("ValueError", 3), ("KeyError", 1)]
    assert client.wait(client.retry(job.id, requests=[3]).id).failed == 3
    assert client.wait(client.retry(job.id, error_type="ValueError").id).failed == 1
    assert [request.attempts for request in client.requests(job.id)] == [2, 1, 2, 1, 2]
    for selection, status in [({"requests": [2]}, 409), ({"requests": [6]}, 422), ({"error_type": "ValueError"}, 422)]:
        with pytest.raises(Refusal) as refused:
            client.retry(job.id, **selection)
        assert refused.value.status == status


def test_a_corrected_input_runs_under_a_new_key(service, client):
    id = service.run("Echo", records=["key", "fail"]).id
    assert client.correct(id, 2, "key").input == "key"
    assert client.wait(client.retry(id).id).outcome == "Success"
    first, second = (request.message for request in client.requests(id))
    assert second.startswith(first[:-1] + "2-")
    types = [line.type for line in client.request_history(id, 2)]
    assert types == ["started", "ended", "corrected", "reopened", "started", "ended"]


@pytest.mark.parametrize(("retry_failed", "failed"), [(False, 1), (True, 0)])
def test_resume_takes_the_failed_requests_if_asked(service, client, retry_failed, failed):
    job = service.run("Echo", records=["fail once", "ok"], batch_size=1, max_failures=0)
    assert (job.status, job.pending) == ("Failed", 1)
    job = client.wait(client.resume(job.id, retry_failed=retry_failed).id)
    assert (job.status, job.pending, job.failed) == ("Completed", 0, failed)


SUMS = """
from batchwright import Batchable, Query, Stateful

class Sum(Batchable, Stateful):
    total: int = 0

    def start(self, ctx):
        return Query("SELECT id FROM item", key="id")

    def execute(self, ctx, records):
        for record in records:
            if record["id"] % 3 == 0:
                ctx.skip(record, "a third")
                continue
            self.total += record["id"]
            ctx.db.insert("part", [{"item": 99 if record["id"] == 7 else record["id"]}])

    def finish(self, ctx):
        ctx.count("finished")
        return self.total
"""


@pytest.mark.parametrize("checked", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_retry_picks_up_fixed_code_and_does_not_repeat_finish(local, db, tmp_path, checked):
    db.with_items(30).execute(f"CREATE TABLE part (item INTEGER REFERENCES item {checked})")
    (file := tmp_path / "sums.py").write_text(SUMS)
    service = local(db=db, jobs=[str(file)])
    client, total = service.client, sum(id for id in range(31) if id % 3)
    before = service.run("Sum", isolate=True)
    assert (before.succeeded, before.skipped, before.failed, before.result) == (19, 10, 1, total - 7)

    file.write_text(SUMS.replace("99", " 7"))
    job = client.wait(client.retry(before.id).id)
    assert (job.succeeded, job.skipped, job.failed, job.outcome) == (20, 10, 0, "Success")
    assert (job.counters, job.result, job.result_run, job.run) == ({"finished": 1}, total - 7, 1, 2)
    assert job.fingerprint != before.fingerprint
    assert [line.status for line in client.request_history(job.id, 7) if line.type == "ended"] == [
        "Failed",
        "Succeeded",
    ]
    assert db.value("SELECT sum(item) FROM part") == total

    job = client.wait(client.retry(job.id, finish=True).id)
    assert (job.counters, job.result, job.result_run) == ({"finished": 2}, total, 3)


def test_an_on_end_that_cannot_get_its_lock_is_given_up_after_the_grace(local, sqlite):
    service = local(db=sqlite.with_items(1))
    id = service.client.submit("Farewell", start=False).id
    with closing(sqlite.connect()) as other:
        other.execute("BEGIN IMMEDIATE")
        service.client.abort(id)
        next(event for event in service.client.follow(job=id) if event.type == "attempt.lost")
    job = service.client.wait(id)
    assert (job.status, len(job.warnings), service.event_types(id).count("attempt.started")) == ("Aborted", 1, 1)


def test_correcting_one_cell_leaves_the_types_of_the_others(service, client):
    id = service.run("Kinds").id
    client.correct(id, 1, client.request(id, 1).input | {"ok": True})
    client.wait(client.retry(id).id)
    assert client.request(id, 1).message == "Decimal('1.50')"
