from datetime import timedelta

import pytest

from batchwright import Batchable, Refusal
from batchwright.runtime.rate_limits import RateLimiter
from batchwright.testing import run


def test_turns_are_evenly_spaced_and_none_is_given_far_ahead():
    permits = RateLimiter()
    answers = [permits.ask("api", 4, 1, now_s=100) for _ in range(6)]
    assert [(answer.granted, answer.wait_s) for answer in answers[:5]] == [(True, n / 4) for n in range(5)]
    assert (answers[5].granted, permits.ask("other", 4, 1, now_s=100).wait_s) == (False, 0)


def until_all_wait(service, ids):
    return [service.until(id, lambda job: job.waiting_for and job.waiting_for.until > service.clock.at) for id in ids]


def test_a_named_limit_holds_across_threads_and_jobs_and_can_be_changed(local):
    service = local(at="2026-06-01T12:00Z", rate_limits={"api": 0.01})
    client = service.client
    ids = [client.submit("Echo", records=["ok"] * 9, threads=3, rate_limit="api").id for _ in range(2)]
    jobs = until_all_wait(service, ids)
    assert (sum(job.succeeded for job in jobs), jobs[0].status, jobs[0].waiting_for.reason) == (
        1,
        "Scheduled",
        "rate_limit",
    )
    service.set_clock(timedelta(seconds=100))
    assert sum(job.succeeded for job in until_all_wait(service, ids)) == 2
    client.change(ids[0], rate_limit=None)
    client.change(ids[1], rate_limit=1_000)
    assert [client.wait(id).succeeded for id in ids] == [9, 9]
    with pytest.raises(Refusal, match="Did you mean 'api'"):
        client.submit("Wait", rate_limit="apis")


def test_a_paced_chunk_is_at_most_a_seconds_worth():
    sizes = []

    class Bulk(Batchable):
        def execute(self, ctx, records):
            sizes.append(len(records))

    job = run(Bulk, records=range(4), rate_limit=0.1).job
    assert (sizes, job.ended_at - job.started_at >= timedelta(seconds=30)) == ([1, 1, 1, 1], True)
