from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from batchwright import AllowsCallouts, Batchable, RequestJob, Retry
from batchwright.testing import run
from tests.support.programs import free_port
from tests.support.web import Web


class Call(RequestJob, AllowsCallouts):
    url: str

    def process(self, ctx, request):
        with suppress(Exception):  # Swallowing the exception must not hide a "try later".
            return ctx.http.get(self.url, params={"n": request.number}).text


def took(job):
    return (job.ended_at - job.started_at).total_seconds()


def test_retry_undoes_the_request_and_spends_no_attempt(db):
    tries = Counter()

    class Later(RequestJob):
        def process(self, ctx, request):
            ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": request.number})
            tries[request.number] += 1
            if request.number == 2 and tries[2] < 4:
                raise Retry(after=60)
            return request.attempts

    ran = run(Later, records=range(3), db=db.with_items(3).url)
    assert [(request.message, request.attempts) for request in ran.requests] == [("1", 1)] * 3
    assert (db.column("SELECT done FROM item"), took(ran.job) >= 180, ran.job.job_items_processed) == (
        [1, 1, 1],
        True,
        2,
    )


def test_retry_works_in_a_chunk_and_in_a_step():
    try_laters_left = Counter(start=2, execute=2, finish=2)

    def maybe_later(phase):
        try_laters_left[phase] -= 1
        if try_laters_left[phase] >= 0:
            raise Retry(after=timedelta(seconds=10))

    class Later(Batchable):
        def start(self, ctx):
            return maybe_later("start") or range(4)

        def execute(self, ctx, records):
            maybe_later("execute")

        def finish(self, ctx):
            return maybe_later("finish") or "done"

    job = run(Later).job
    assert (job.outcome, job.succeeded, job.result, took(job) >= 60) == ("Success", 4, "done", True)


@pytest.mark.parametrize("options", [{}, {"concurrency": 30, "threads": 2}])
def test_an_api_that_throttles_fails_no_record(web, options):
    def twenty_and_then_a_wait(call):
        return (429, "", {"Retry-After": "7"}) if len(web.calls) % 25 > 19 else (200, "ok")

    web.answer = twenty_and_then_a_wait
    ran = run(Call(url=web.url), records=range(200), **options)
    assert (ran.job.outcome, took(ran.job) >= 7) == ("Success", True)
    assert {(request.attempts, request.repeated) for request in ran.requests} == {(1, False)}


def test_in_an_outage_only_probes_go_out_and_the_job_goes_on_by_itself(local):
    service, port = local(at="2026-06-01T12:00Z"), free_port()
    id = service.client.submit(
        "Call", {"url": f"http://127.0.0.1:{port}"}, records=range(100), concurrency=5, threads=2
    ).id
    job = service.until(id, lambda job: job.waiting_for and not job.running)
    assert (job.waiting_for.reason, f"127.0.0.1:{port}" in job.waiting_for.detail) == ("dependency", True)
    with closing(Web(lambda call: (503, ""), port)) as web:
        waits = []
        for probes in range(1, 9):
            service.set_clock(job.waiting_for.until.isoformat())
            job = service.until(
                id, lambda job: job.waiting_for and job.waiting_for.until > service.clock.at and not job.running
            )
            waits.append((job.waiting_for.until - service.clock.at).total_seconds())
            assert len(web.calls) == probes
        assert (waits == sorted(waits), waits[-1], job.status, job.failed) == (True, 30, "Scheduled", 0)
        web.answer = lambda call: (200, "ok")
        service.set_clock(timedelta(seconds=30))
        assert service.client.wait(id).succeeded == 100


def test_after_a_stated_time_an_outage_pauses_the_job(web):
    web.answer = lambda call: (503, "")
    job = run(Call(url=web.url), records=range(50), settings={"outage_pause_s": 900}).job
    assert (job.status, job.stop_reason, job.failed, job.pending) == ("Paused", "Outage", 0, 50)
    assert 30 <= len(web.calls) < 45


@pytest.mark.parametrize("poisoned", [{1}, {40}, {1, 2, 3, 4, 17}])
@pytest.mark.parametrize("options", [{}, {"concurrency": 8}])
def test_a_record_that_is_always_told_to_try_later_fails_alone(web, poisoned, options):
    web.answer = lambda call: (503, "") if int(call.query["n"]) in poisoned else (200, "ok")
    ran = run(Call(url=web.url), records=range(40), **options)
    assert {request.number for request in ran.requests if request.status != "Succeeded"} == poisoned
    assert (ran.job.status, [error.error_type for error in ran.errors]) == ("Completed", ["Rebuffed"])


def test_a_record_that_is_always_told_to_try_later_is_found_within_a_chunk():
    class Bulk(Batchable):
        def execute(self, ctx, records):
            if 77 in records:
                raise Retry

    ran = run(Bulk, records=range(400))
    assert [request.input for request in ran.requests if request.status != "Succeeded"] == [77]


def test_a_tight_quota_fails_no_record(web):
    web.answer = lambda call: (200, "ok") if len(web.calls) % 15 == 1 else (429, "", {"Retry-After": "1"})
    assert run(Call(url=web.url), records=range(20)).job.outcome == "Success"


def test_an_outage_with_a_short_break_in_it_fails_no_record(web):
    web.answer = lambda call: (200, "ok") if len(web.calls) in (1, 2, 3, 4, 5, 40, 41) else (503, "")
    job = run(Call(url=web.url), records=range(25)).job
    assert (job.stop_reason, job.succeeded, job.failed) == ("Outage", 7, 0)


@pytest.mark.parametrize(("healthy", "status", "failed"), [(20, "Completed", 2), (0, "Paused", 0)])
def test_records_that_call_different_dead_hosts_do_not_go_on_for_ever(web, healthy, status, failed):
    class Notify(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            ctx.http.get(request.input)

    dead = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    job = run(Notify, records=[web.url] * healthy + dead, settings={"outage_pause_s": 120}).job
    assert (job.status, job.failed) == (status, failed)


def test_a_try_later_from_after_chunk_is_waited_out(web):
    waits = [0]

    class Hooked(Call):
        def after_chunk(self, ctx):
            if waits:
                raise Retry(after=waits.pop())

    assert run(Hooked(url=web.url), records=range(3)).job.outcome == "Success"
