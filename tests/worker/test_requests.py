import threading
from datetime import UTC, datetime, timedelta

import pytest

from batchwright import AllowsCallouts, Query, Refusal, RequestJob, Skip, Stateful
from batchwright.testing import run


class Mixed(RequestJob):
    def start(self, ctx):
        return Query("SELECT id FROM item", key="id")

    def process(self, ctx, request):
        ctx.db.execute("UPDATE item SET name = name || '!' WHERE id = :id", request.input)
        ctx.count("seen")
        if request.number % 5 == 0:
            raise ValueError(f"no {request.number}")
        if request.number == 3:
            raise Skip("three")
        if request.number == 4:
            ctx.db.execute("INSERT INTO item (id) VALUES (1)")
        return {"n": request.number}


@pytest.mark.parametrize("options", [{}, {"concurrency": 4}, {"threads": 3, "batch_size": 2}])
def test_a_request_that_raises_undoes_only_its_own_work(db, options):
    ran = run(Mixed, db=db.with_items(10).url, **options)
    assert "".join(request.status[:2] for request in ran.requests) == "SuSuSkFaFaSuSuSuSuFa"
    messages = [ran.requests[index].message for index in (0, 2, 4, 9)]
    assert messages == ['{"n":1}', "three", "no 5", "no 10"]
    assert db.column("SELECT id FROM item WHERE name = 'item!' ORDER BY id") == [1, 2, 6, 7, 8, 9]
    assert ran.job.counters == {"seen": 6}
    assert [error.count for error in ran.errors] == [2, 1]
    assert all(request.started_at <= request.ended_at for request in ran.requests)


def test_a_failed_request_leaves_the_state_as_it_was():
    class Collect(RequestJob, Stateful):
        seen: list[int] = []

        def process(self, ctx, request):
            self.seen.append(request.input)
            assert request.input % 2

        def finish(self, ctx):
            return self.seen

    assert run(Collect, records=range(7), batch_size=3).result == [1, 3, 5]
    with pytest.raises(Refusal, match="ctx.count"):
        run(Collect, records=[1], threads=2)


@pytest.mark.parametrize("isolate", [True, False])
def test_a_constraint_checked_at_commit_fails_its_request_alone(db, isolate):
    db.with_items(3).execute("CREATE TABLE part (item INTEGER REFERENCES item DEFERRABLE INITIALLY DEFERRED)")

    class Insert(RequestJob):
        def process(self, ctx, request):
            ctx.db.insert("part", [{"item": request.input}])

    ran = run(Insert, records=[1, 2, 99, 3], db=db.url, isolate=isolate)
    assert [request.status for request in ran.requests] == ["Succeeded", "Succeeded", "Failed", "Succeeded"]
    assert db.column("SELECT item FROM part ORDER BY 1") == [1, 2, 3]


def test_concurrency_runs_that_many_requests_at_once():
    together = threading.Barrier(10, timeout=30)

    class Meet(RequestJob):
        def process(self, ctx, request):
            together.wait()

    assert run(Meet, records=range(30), concurrency=10).job.succeeded == 30


def test_max_attempts_retries_with_back_off_under_one_key():
    keys = []

    class Flaky(RequestJob):
        def process(self, ctx, request):
            keys.append((request.number, request.idempotency_key))
            if request.attempts < request.input:
                raise TimeoutError

    ran = run(Flaky, records=[1, 3, 9], max_attempts=4)
    assert [(each.status, each.attempts) for each in ran.requests] == [
        ("Succeeded", 1),
        ("Succeeded", 3),
        ("Failed", 4),
    ]
    assert ran.job.ended_at - ran.job.started_at >= timedelta(seconds=1 + 2 + 4)
    assert len(set(keys)) == len({key for _, key in keys}) == 3


class Fails(RequestJob):
    def process(self, ctx, request):
        assert request.input


def test_each_request_waits_for_its_own_date():
    later = datetime.now(UTC) + timedelta(days=2)
    ran = run(Fails, requests=[{"input": 1, "scheduled_at": later}, {"input": 1}])
    assert ran.requests[1].ended_at < later == ran.requests[0].scheduled_at
    assert "Scheduled" in [moment.status for moment in ran.job.timeline]
    assert ran.job.ended_at >= later


@pytest.mark.parametrize(
    ("options", "reason", "done"),
    [({"max_failures": 12}, "MaxFailures", 30), ({"max_failure_ratio": 0.4}, "MaxFailureRatio", 100)],
)
def test_a_failure_threshold_stops_the_job(options, reason, done):
    job = run(Fails, records=[0, 1] * 200, batch_size=10, **options).job
    assert (job.status, job.stop_reason, job.succeeded + job.failed, job.pending) == (
        "Failed",
        reason,
        done,
        400 - done,
    )


def test_avoid_requests_keeps_failures_and_drops_the_detail_of_successes():
    class Talk(RequestJob):
        def process(self, ctx, request):
            return 1 / request.input

    good, bad = run(Talk, records=[1, 0], avoid_requests=True).requests
    assert (good.status, good.message, bad.status, bad.message) == ("Succeeded", None, "Failed", "division by zero")


def test_threads_split_the_job_into_ranges():
    ran = run(Fails, records=range(100), threads=2, thread_size_threshold=30, batch_size=20)
    assert [(each.first, each.last, each.failed) for each in ran.threads] == [
        (1, 30, 1),
        (31, 60, 0),
        (61, 90, 0),
        (91, 100, 0),
    ]
    assert ran.job.total_job_items == ran.job.job_items_processed == 7
    assert [thread.requests for thread in run(Fails, records=range(10), threads=4).threads] == [3, 3, 2, 2]


def test_callouts_are_counted_and_cannot_follow_a_write(db, web):
    class Call(RequestJob, AllowsCallouts):
        async def process(self, ctx, request):
            reply = await ctx.async_http.get(web.url)
            ctx.db.update("item", [{"id": request.number, "name": reply.text}], key="id")
            if request.input == "late":
                ctx.http.get(web.url)

    ran = run(Call, records=["early", "late"], db=db.with_items(2).url)
    assert "Call first" in ran.requests[1].message
    assert db.column("SELECT name FROM item ORDER BY id") == ["ok", "item"]
    assert ran.job.usage.total["callouts"] == len(web.calls) == 2


def test_an_edit_made_during_a_callout_is_not_overwritten(db, web):
    def edit_once(call):
        if len(web.calls) == 1:
            db.execute("UPDATE item SET name = 'edited'")  # This would block if the job held a lock.
        return 200, "!"

    class Call(RequestJob, AllowsCallouts):
        def start(self, ctx):
            return Query("SELECT id, name FROM item", key="id")

        def process(self, ctx, request):
            request.input["name"] += ctx.http.get(web.url).text
            ctx.db.update("item", [request.input], key="id")

    web.answer = edit_once
    [request] = run(Call, db=db.with_items(1).url).requests
    assert db.names() == {"edited!": 1}
    assert (request.status, request.attempts, request.repeated, len(web.calls)) == ("Succeeded", 1, False, 1)


def test_http_failures_are_grouped_by_status_and_not_by_url(web):
    class Call(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            ctx.http.get(f"{web.url}/{request.number}", params={"status": request.input}).raise_for_status()

    web.answer = lambda call: (int(call.query["status"]), "")
    assert [error.count for error in run(Call, records=[404, 404, 400, 404]).errors] == [3, 1]


def test_a_request_whose_error_ends_the_whole_sqlite_transaction_fails_alone(sqlite):
    class Insert(RequestJob):
        def process(self, ctx, request):
            ctx.db.execute("INSERT OR ROLLBACK INTO item (id) VALUES (:id)", {"id": request.input})

    ran = run(Insert, records=[2, 3, 1, 4], db=sqlite.with_items(1).url)
    assert [request.error_type for request in ran.requests] == [None, None, "IntegrityError", None]
    assert sqlite.column("SELECT id FROM item") == [1, 2, 3, 4]
