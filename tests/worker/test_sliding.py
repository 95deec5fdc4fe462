"""`concurrency` as a window that slides across chunks."""

import os
import signal
import threading
from collections import Counter

import pytest

from batchwright import RequestJob
from batchwright.testing import run
from tests.support import sliding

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
