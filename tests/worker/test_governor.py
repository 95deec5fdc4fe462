from contextlib import suppress

import pytest

from batchwright import Batchable, RequestJob
from batchwright.testing import run

APEX = {"limits": "apex"}


class Chatty(RequestJob):
    def process(self, ctx, request):
        for _ in range(10):
            with suppress(Exception):
                ctx.db.query("SELECT 1")


def test_a_breach_fails_the_chunk_even_if_caught_and_names_the_size_that_fits(sqlite):
    ran = run(Chatty, records=range(200), db=sqlite.url, settings=APEX)
    assert (ran.job.failed, ran.errors[0].error_type) == (200, "LimitExceeded")
    assert "queries" in ran.errors[0].message
    assert "batch_size of 20 " in ran.errors[0].message
    job = run(Chatty, records=range(200), db=sqlite.url, settings=APEX, batch_size=20).job
    assert (job.outcome, job.usage.peak["queries"], job.usage.total["queries"]) == ("Success", 200, 2_000)


def test_by_default_usage_is_counted_and_not_limited(sqlite):
    job = run(Chatty, records=range(200), db=sqlite.url).job
    assert (job.outcome, job.usage.total["queries"]) == ("Success", 2_000)


@pytest.mark.parametrize(
    ("limit", "act"),
    [
        ("rows_read", lambda ctx: ctx.db.query("SELECT * FROM item")),
        ("rows_read", lambda ctx: list(ctx.db.stream("SELECT * FROM item"))),
        ("rows_written", lambda ctx: ctx.db.execute("UPDATE item SET name = 'x'")),
        ("writes", lambda ctx: [ctx.db.update("item", [{"id": 1, "name": "x"}], key="id") for _ in range(3)]),
        ("emails", lambda ctx: [ctx.email("a@example.com", "Hi", "") for _ in range(3)]),
        ("heap_mb", lambda ctx: bytearray(3 * 2**20)),
    ],
)
def test_any_single_figure_can_be_set(sqlite, limit, act):
    class Greedy(Batchable):
        def execute(self, ctx, records):
            assert ctx.limits[limit].limit == 2
            act(ctx)

    ran = run(Greedy, records=[1], db=sqlite.with_items(3).url, settings={"limits": {limit: 2}})
    assert f"`{limit}` is 2" in ran.requests[0].message
    assert (sqlite.names(), ran.emails) == ({"item": 3}, [])


def test_the_daily_limit_rolls_and_is_checked_for_the_whole_job(local):
    service = local(at="2026-06-01T12:00Z", limits={"daily_executions": 10})
    assert service.run("Typed", {"count": 4}, batch_size=1).outcome == "Success"
    job = service.run("Typed", {"count": 3}, batch_size=1)
    assert (job.status, job.stop_reason, job.job_items_processed) == ("Failed", "DailyLimit", 0)
    assert service.client.limits().daily_executions.used == 6
    service.set_clock("2026-06-02T12:01Z")
    assert service.client.wait(service.client.resume(job.id).id).succeeded == 3


def test_licenses_raise_the_daily_limit_of_apex(local):
    limits = local(limits={"profile": "apex"}, licenses=2_000).client.limits()
    assert (limits.daily_executions.limit, limits.per_attempt["queries"]) == (400_000, 200)
