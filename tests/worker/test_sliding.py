"""`concurrency` as a window that slides across chunks."""

import os
import signal
import threading
from collections import Counter
from contextlib import closing

import pytest

import batchwright
from batchwright import RequestJob, Retry
from batchwright.testing import run
from tests.support import sliding
from tests.support.gate import hold
from tests.support.org import Org
from tests.support.proxy import Proxy

ITEMS = range(1, 101)
OPTIONS = {"records": ITEMS, "concurrency": 4, "batch_size": 10}
WRITTEN = [(id, int(id % 25 != 0)) for id in ITEMS]


def written(db):
    return list(enumerate(db.column("SELECT done FROM item ORDER BY id"), 1))


@pytest.fixture
def service(process, db):
    return process(jobs=[sliding.__file__], db=db.with_items(100))


def test_a_slow_request_holds_up_no_other(service, db, gate):
    id, held = service.client.submit("OneIsSlow", {"port": gate.port}, **OPTIONS).id, gate.next()
    job = service.until(id, lambda view: view.pending == 1)
    assert (job.succeeded, job.failed, job.job_items_processed, job.total_job_items) == (95, 4, 9, 10)
    assert [request.number for request in service.client.requests(id, status="Running")] == [2]
    held.release()
    job = service.client.wait(id)
    assert (written(db), job.job_items_processed, job.number_of_errors, job.total_job_items) == (WRITTEN, 10, 4, 10)


def test_a_crash_repeats_no_write_of_any_chunk_in_the_window(service, db, gate):
    id, held = service.client.submit("OneIsSlow", {"port": gate.port}, **OPTIONS).id, gate.next()
    service.until(id, lambda view: view.succeeded > 30)
    os.kill(held.pid, signal.SIGKILL)
    gate.open()
    assert (service.client.wait(id).failed, written(db)) == (4, WRITTEN)


def test_a_request_that_kills_its_worker_fails_alone(service, db):
    job = service.run("OneIsSlow", **OPTIONS)
    failed = {request.number: request.error_type for request in service.client.requests(job.id, status="Failed")}
    assert failed == {2: "WorkerCrashed"} | dict.fromkeys([25, 50, 75, 100], "ValueError")
    assert written(db) == [(id, 0 if id == 2 else done) for id, done in WRITTEN]


def test_a_request_that_hangs_times_out_alone(process, sqlite, gate):
    service = process(jobs=[sliding.__file__], db=sqlite.with_items(100), attempt_timeout_s=2)
    job = service.run("OneIsSlow", {"port": gate.port}, **OPTIONS)
    assert (job.succeeded, service.client.request(job.id, 2).error_type) == (95, "Timeout")
    assert service.event_types(job.id).count("attempt.lost") == 1


def test_an_abort_lists_only_the_requests_that_had_begun(local, sqlite, web, gate):
    web.answer = lambda call: hold(gate.port) or (200, "")
    service = local(jobs=[sliding.__file__], db=sqlite.with_items(100), stop_grace_s=2)
    id = service.client.submit("Pay", {"url": web.url}, **OPTIONS).id
    gate.take(4)
    service.client.wait(service.client.abort(id).id)
    assert [request.number for request in service.client.requests(id, repeated=True)] == [1, 2, 3, 4]


def test_max_failures_stops_the_calls_at_once(local, web):
    web.answer = lambda call: (400, "")
    job = local(jobs=[sliding.__file__]).run("Pay", {"url": web.url}, records=ITEMS, concurrency=4, max_failures=5)
    assert (job.stop_reason, job.failed) == ("MaxFailures", len(web.calls))
    assert len(web.calls) <= 10


def test_on_error_and_later_chunks_do_not_wait_for_a_slow_request(tmp_path):
    is_last_done = threading.Event()

    class Reports(RequestJob):
        def process(self, ctx, request):
            assert request.number != 2
            assert request.number != 1 or is_last_done.wait(30)
            if request.number == 100:
                is_last_done.set()

        def on_error(self, ctx, error):
            ctx.count("errors")

    job = batchwright.run(Reports(), data_dir=tmp_path, **OPTIONS).job
    assert (job.succeeded, job.counters) == (99, {"errors": 1})


def test_a_window_gives_a_slot_to_another_job(process, sqlite, web):
    service = process(jobs=[sliding.__file__], db=sqlite.with_items(1), slots=2)
    first = service.client.submit("Pay", {"url": web.url}, records=[0] * 100_000, concurrency=2, threads=2).id
    service.until(first, lambda view: view.succeeded)
    assert service.run("OneIsSlow", records=[1]).outcome == "Success"
    assert service.client.abort(first).pending


def test_the_window_is_as_wide_as_concurrency_whatever_the_batch_size():
    together, running, most = threading.Barrier(6, timeout=30), set(), Counter()

    class Meets(RequestJob):
        def process(self, ctx, request):
            running.add(request.number)
            together.wait()
            most[len(running)] += 1
            running.remove(request.number)

    assert run(Meets(), records=range(24), concurrency=6, batch_size=2).job.outcome == "Success"
    assert max(most) == 6


def test_pause_after_is_exact_and_a_postponed_request_returns_to_the_window(local, sqlite, web):
    web.answer = lambda call: (503 if call.body == b"3" and calls()[3] == 1 else 200, "")

    def calls():
        return Counter(int(call.body) for call in web.calls)

    service = local(jobs=[sliding.__file__], db=sqlite.with_items(100))
    id = service.client.submit("Pay", {"url": web.url}, pause_after=33, **OPTIONS).id
    assert service.until(id, "Paused").succeeded == 33
    assert service.client.wait(service.client.resume(id).id).outcome == "Success"
    assert (calls(), sqlite.value("SELECT sum(done) FROM item")) == (Counter([*ITEMS, 3]), 100)


def test_a_postponed_request_does_not_wait_for_a_slow_one(tmp_path):
    has_run_again, tries = threading.Event(), Counter()

    class Waits(RequestJob):
        def process(self, ctx, request):
            tries[request.number] += 1
            if request.number == 1:
                assert has_run_again.wait(30)
            elif tries[2] == 1:
                raise Retry(after=0.1)
            else:
                has_run_again.set()

    assert batchwright.run(Waits(), records=[1, 2], concurrency=2, data_dir=tmp_path).job.outcome == "Success"


def test_a_late_first_call_to_the_org_runs_no_earlier_chunk_again(local, sqlite, gate):
    with closing(Org(0)) as org:
        service = local(jobs=[sliding.__file__], db=sqlite.with_items(100), salesforce=org.settings)
        id = service.client.submit("CallsOrgLate", {"port": gate.port}, **OPTIONS).id
        service.until(id, lambda view: view.pending == 1)
        gate.open()
        assert (service.client.wait(id).outcome, org.column("LastName", "Contact")) == ("Success", ["last"])
    assert sqlite.column("SELECT DISTINCT done FROM item") == [1]


def test_a_missing_table_in_retry_on_postpones_only_the_requests_that_meet_it(local, sqlite):
    service = local(jobs=[sliding.__file__], db=sqlite.with_items(1))
    id = service.client.submit("WaitsForTable", **OPTIONS).id
    service.until(id, lambda view: view.waiting_for)
    sqlite.execute("CREATE TABLE later AS SELECT 1 AS id, 0 AS done")
    assert service.client.wait(id).outcome == "Success"
    assert sqlite.column("SELECT done FROM item UNION ALL SELECT done FROM later") == [29, 71]


def test_a_commit_in_doubt_is_settled_though_the_throttle_hook_fails_too(local, postgres, postgres_server):
    is_committing, is_cut = threading.Event(), threading.Event()

    def cut_both(data):
        if b"INSERT INTO" in data and b"COMMIT" in data and not is_cut.is_set():
            is_committing.set()
            is_cut.wait(30)
            raise ConnectionError
        if b"busy?" in data and is_committing.is_set() and not is_cut.is_set():
            is_cut.set()
            raise ConnectionError

    with closing(Proxy(postgres_server, swallows=cut_both)) as proxy:
        service = local(jobs=[sliding.__file__], db=proxy.before(postgres.with_items(1)))
        job = service.run("AsksBeforeChunks", records=[1], concurrency=2)
    assert (service.event_types(job.id).count("attempt.lost"), written(postgres)) == (1, [(1, 1)])


def test_a_last_record_that_always_gets_503_shows_the_way_to_end_the_job(local, sqlite, web):
    web.answer = lambda call: (503, "")
    service = local(jobs=[sliding.__file__], db=sqlite.with_items(1))
    id = service.client.submit("Pay", {"url": web.url}, records=[1]).id
    assert "max_try_later" in service.until(id, lambda view: view.waiting_for).waiting_for.detail
    service.client.change(id, max_try_later=1)
    assert service.client.wait(id).failed == 1
