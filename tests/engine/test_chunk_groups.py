"""Quick chunks share one attempt, as a chunk group. Nothing that a job or its user sees may depend on that."""

import os
import signal
from collections import Counter

import pytest

from batchwright import Batchable, RequestJob, Skip, Stateful
from batchwright.testing import run

FROZEN = "2026-06-01T12:00Z"  # With a clock that stands still, every chunk counts as quick.


def chunk_groups(service, id):
    return [event.data for event in service.client.events(job=id) if event.data.get("chunk_size")]


@pytest.mark.parametrize(("isolate", "failed"), [(False, 15), (True, 3)])
def test_chunks_commit_fail_and_are_counted_one_by_one(sqlite, isolate, failed):
    sizes = set()

    class Sum(Batchable, Stateful):
        total: int = 0

        def execute(self, ctx, records):
            sizes.add(len(records))
            self.total += sum(records)
            ctx.db.query("SELECT 1")
            assert not {1_003, 1_507, 1_999} & set(records)

        def finish(self, ctx):
            return self.total

    ran = run(Sum, records=range(1, 2_001), batch_size=5, isolate=isolate, db=sqlite.url)
    job = ran.job
    assert (job.failed, job.job_items_processed, job.total_job_items, job.number_of_errors) == (failed, 400, 400, 3)
    assert ran.result == sum(request.number for request in ran.requests if request.status == "Succeeded")
    assert (max(sizes), job.usage.peak["queries"], {request.attempts for request in ran.requests}) == (5, 1, {1})


def test_each_request_has_its_own_message_and_a_plain_history(local):
    service = local(at=FROZEN)
    records = [
        "fail" if number % 331 == 0 else "skip" if number % 97 == 0 else str(number) for number in range(1, 1_501)
    ]
    job = service.run("Echo", records=records, batch_size=3)
    assert (job.succeeded, job.failed, job.skipped, job.job_items_processed) == (1_481, 4, 15, 500)
    assert chunk_groups(service, job.id)
    for request in service.client.requests(job.id, status="Succeeded"):
        assert request.message == str(request.number)
    assert [line.type for line in service.client.request_history(job.id, 1_000)] == ["started", "ended"]


def test_a_kill_in_the_middle_keeps_the_chunks_that_committed(local, db, gate):
    service = local(at=FROZEN, db=db.with_items(400))
    id = service.client.submit("Tally", {"gate": gate.port, "at": ["written 301"]}, batch_size=2).id
    os.kill(gate.next().pid, signal.SIGKILL)
    gate.open()
    job = service.client.wait(id)
    assert (job.result, job.job_items_processed, db.names()) == (400, 200, {"item!": 400})
    assert chunk_groups(service, id)


def test_the_job_that_a_chunk_sees_is_up_to_date():
    class Look(Batchable):
        def execute(self, ctx, records):
            assert ctx.job.succeeded == records[0]

    assert run(Look, records=range(200), batch_size=1).job.outcome == "Success"


def test_a_failure_does_not_end_its_group_and_each_cause_keeps_a_traceback(local):
    service = local(at=FROZEN)
    job = service.run("Echo", records=["fail" if n % 10 == 0 else "ok" for n in range(1, 1_001)], batch_size=2)
    assert (job.failed, job.number_of_errors, job.job_items_processed) == (100, 100, 500)
    assert len(list(service.client.attempts(job.id))) < 50
    [error] = service.client.errors(job.id)
    assert (error.count, "Traceback" in error.traceback) == (100, True)


def test_a_threshold_still_stops_the_job_at_the_chunk_that_passes_it(local):
    records = ["fail" if number > 900 else "ok" for number in range(1, 1_001)]
    job = local(at=FROZEN).run("Echo", records=records, batch_size=2, max_failures=3)
    assert (job.failed, job.pending) == (4, 96)


@pytest.mark.parametrize("fault", [ValueError, Skip, "unsaveable"])
def test_a_large_state_loses_only_what_failed_requests_added(sqlite, fault):
    calls = Counter()

    class Collect(RequestJob, Stateful):
        seen: list = []

        def process(self, ctx, request):
            is_bad = request.input % 450 == 0
            calls[request.input] += 1
            self.seen.append(object() if is_bad and fault == "unsaveable" else request.input)
            ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": request.input})
            if is_bad and fault != "unsaveable":
                raise fault("no")

        def finish(self, ctx):
            return self.seen

    ran = run(Collect, records=range(1, 1_401), db=sqlite.with_items(1_400).url, batch_size=100)
    assert ran.result == [number for number in range(1, 1_401) if number % 450]
    assert sqlite.column("SELECT done FROM item ORDER BY id") == [int(n % 450 > 0) for n in range(1, 1_401)]
    assert calls[900] == (2 if fault == "unsaveable" else 1)
