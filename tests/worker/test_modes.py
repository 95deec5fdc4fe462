"""A job that works goes on working with a rate limit, with concurrency, and with callouts."""

import threading

import pytest

from batchwright import AllowsCallouts, Batchable, Query, RequestJob, Stateful
from batchwright.testing import run
from tests.support.chunks import outcomes, run_over

MODES = {
    "paced": ((), {"rate_limit": 10_000}),
    "side by side": ((), {"concurrency": 3}),
    "callouts": ((AllowsCallouts,), {}),
}
SQLITE = [
    "SELECT strftime('%f', 'now'), random(), hex(randomblob(4)), CURRENT_TIMESTAMP",
    "SELECT *, random() AS r FROM item WHERE id = :id",
]
POSTGRES = [
    "SELECT now(), clock_timestamp(), current_timestamp(3), localtime, pg_catalog.random(), gen_random_uuid()",
    "SELECT nextval('numbers') + :id",
    "SELECT * FROM aged WHERE id = :id",
    "SELECT token()",
]


@pytest.mark.parametrize("mode", MODES)
def test_a_job_may_select_the_time_random_values_and_sequences(db, web, mode):
    def act(ctx, records):
        [record] = records
        for sql in POSTGRES if db.is_postgres else SQLITE:
            assert len(ctx.db.query(sql, record)) == 1
        if bases:
            ctx.http.get(web.url)
        ctx.db.update("item", [{"id": record["id"], "name": record["name"] + "!"}], key="id")

    db.with_items(6)
    if db.is_postgres:
        db.execute(
            "CREATE SEQUENCE numbers",
            "CREATE VIEW aged AS SELECT id, now() AS at FROM item",
            "CREATE FUNCTION token() RETURNS text AS 'SELECT md5(random()::text)' LANGUAGE sql",
        )
    bases, options = MODES[mode]
    ran = run_over(db, Query("SELECT id, name, random() AS r FROM item", key="id"), act, RequestJob, *bases, **options)
    assert (outcomes(ran), db.names(), len(web.calls)) == (["Succeeded"] * 6, {"item!": 6}, 6 * len(bases))


def test_an_edit_during_a_callout_is_seen_though_the_query_selects_the_time(db, web):
    def act(ctx, records):
        [row] = ctx.db.query("SELECT done + 1 + 0 * length(CAST(CURRENT_TIMESTAMP AS text)) AS done FROM item")
        ctx.http.get(web.url)
        ctx.db.execute("UPDATE item SET done = :done", row)

    web.answer = lambda call: (len(web.calls) == 1 and db.execute("UPDATE item SET done = 10")) or (200, "ok")
    run_over(db.with_items(1), [1], act, AllowsCallouts)
    assert db.value("SELECT done FROM item") == 11


@pytest.mark.parametrize("mode", MODES)
def test_a_function_that_writes_does_so_once(postgres, mode):
    postgres.with_items(3).execute(
        "CREATE FUNCTION charge(int) RETURNS int "
        "AS 'BEGIN UPDATE item SET done = done + 1 WHERE id = $1; RETURN 1; "
        "EXCEPTION WHEN OTHERS THEN RETURN 0; END' LANGUAGE plpgsql"
    )
    bases, options = MODES[mode]
    ran = run_over(
        postgres,
        [1, 2, 3],
        lambda ctx, ids: ctx.db.query("SELECT charge(:id)", {"id": ids[0]}),
        RequestJob,
        *bases,
        **options,
    )
    assert (ran.job.outcome, postgres.column("SELECT done FROM item")) == ("Success", [1, 1, 1])


def test_requests_that_use_two_databases_crosswise_do_not_wait_for_each_others_connections(
    postgres_server, postgres, monkeypatch
):
    def act(ctx, ids):
        own, foreign = ("default", "other") if ids[0] == 1 else ("other", "default")
        ctx.database(own).execute("UPDATE item SET done = done + 1")
        if waits := first_time.pop(ids[0], None):
            waits.wait()
        ctx.database(foreign).query("SELECT * FROM item")

    monkeypatch.setattr("batchwright.databases.pool.MAX_CONNECTIONS", 1)
    other, first_time = postgres_server.create_database().with_items(1), dict.fromkeys((1, 2), threading.Barrier(2))
    ran = run_over(
        postgres.with_items(1), [1, 2], act, RequestJob, concurrency=2, settings={"databases": {"other": other.url}}
    )
    assert (ran.job.outcome, [db.value("SELECT done FROM item") for db in (postgres, other)]) == ("Success", [1, 1])


@pytest.mark.parametrize("options", [{}, {"rate_limit": 10_000}, {"concurrency": 2}])
def test_requests_see_what_before_chunk_has_set(options):
    class Prepared(RequestJob):
        word: str = "unset"

        def before_chunk(self, ctx):
            self.word, self.extra = "set", "!"

        def process(self, ctx, request):
            return self.word + self.extra

    assert [request.message for request in run(Prepared, records=[1, 2], **options).requests] == ["set!"] * 2


def test_what_requests_collect_for_after_chunk_is_refused_where_it_would_be_lost():
    class Collect(RequestJob):
        rows: list[int] = []

        def process(self, ctx, request):
            self.rows.append(request.input)

        def after_chunk(self, ctx):
            ctx.count("written", len(self.rows))

    assert run(Collect, records=[1, 2]).job.counters == {"written": 2}
    assert "each request commits alone" in run(Collect, records=[1, 2], rate_limit=10_000).job.extended_status


def test_a_counter_without_its_annotation_is_refused():
    class Count(Batchable, Stateful):
        STEP = 1
        counter = 0

        def execute(self, ctx, records):
            self.counter += self.STEP

    job = run(Count, records=[1]).job
    assert (job.outcome, "`counter: int = ...`" in job.extended_status) == ("Errors", True)


@pytest.mark.parametrize("step", ["start", "before_job", "before_thread"])
@pytest.mark.parametrize("name", ["field", "constant", "undeclared"])
def test_what_a_step_sets_for_the_chunks_needs_stateful(step, name):
    class Base(Batchable):
        field: int = 0
        constant = 0

        def start(self, ctx):
            return [1]

        def execute(self, ctx, records):
            pass

    job = run(type("Sets", (Base,), {step: lambda self, ctx: setattr(self, name, 7) or [1]})).job
    assert (job.status, job.succeeded) == ("Failed", 0)
    assert f"{step} sets self.{name}" in job.extended_status
    assert "Stateful" in job.extended_status
