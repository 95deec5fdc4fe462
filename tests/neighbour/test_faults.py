"""A record fails only for a fault of its own."""

from contextlib import closing

import pytest

from batchwright import RequestJob
from tests.support.chunks import outcomes, run_over
from tests.support.databases import Database
from tests.support.proxy import Proxy


def alter(db, setting):
    db.execute("SET default_transaction_read_only = off", f"ALTER DATABASE {db.url.rpartition('/')[2]} SET {setting}")


def test_a_job_waits_while_its_database_is_read_only(serve, postgres):
    alter(postgres.with_items(10), "default_transaction_read_only = on")
    service = serve(postgres)
    id = service.client.submit("BumpEach").id
    assert "read-only" in service.until(id, lambda job: job.waiting_for).waiting_for.detail
    alter(postgres, "default_transaction_read_only = off")
    assert (service.client.wait(id, 60).outcome, postgres.value("SELECT sum(done) FROM item")) == ("Success", 10)


def test_commits_that_are_never_answered_charge_no_record(serve, postgres, postgres_server):
    left = [1]
    proxy = Proxy(
        postgres_server, swallows=lambda data: b"INSERT INTO" in data and b"COMMIT" in data and left and left.pop()
    )
    with closing(proxy):
        view = serve(proxy.before(postgres.with_items(2)), attempt_timeout_s=2).run("Bump", batch_size=1)
    assert (view.outcome, left, postgres.column("SELECT done FROM item")) == ("Success", [], [1, 1])


def test_a_role_with_few_connections_is_slower_and_ends(serve, postgres):
    role = f"few_{postgres.value('SELECT current_database()')}"
    postgres.with_items(150).execute(
        f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 4",
        f"GRANT ALL ON item TO {role}",
        f"GRANT ALL ON SCHEMA public TO {role}",
    )
    service = serve(Database(postgres.url.replace("//postgres:", f"//{role}:")))
    view = service.run("BumpEach", {"record_s": 0.02}, threads=3, concurrency=8)
    assert (view.outcome, postgres.value("SELECT sum(done) FROM item")) == ("Success", 150)
    while postgres.value(f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{role}'"):
        postgres.execute("SELECT pg_sleep(0.1)")  # Nothing signals that the idle connections have been given back.


def test_chunks_that_idle_too_long_are_split_and_a_slow_record_names_the_setting(serve, postgres):
    alter(postgres.with_items(4), "idle_in_transaction_session_timeout = 400")
    service = serve(postgres)
    assert service.run("Bump", {"record_s": 0.12}).outcome == "Success"
    view = service.run("Bump", {"record_s": 0.45, "slow_from": 4})
    assert (view.failed, postgres.column("SELECT done FROM item ORDER BY id")) == (1, [2, 2, 2, 1])
    assert "idle_in_transaction_session_timeout" in view.extended_status


def test_a_statement_that_is_too_slow_fails_only_the_record_that_makes_it_so(postgres):
    alter(postgres, "statement_timeout = 200")
    ran = run_over(
        postgres, [0, 0, 5, 0], lambda ctx, records: ctx.db.query("SELECT pg_sleep(:s)", {"s": sum(records)})
    )
    assert outcomes(ran) == ["Succeeded", "Succeeded", "QueryCanceled", "Succeeded"]


@pytest.mark.parametrize(("bases", "options"), [((), {}), ((RequestJob,), {}), ((RequestJob,), {"rate_limit": 1e6})])
def test_a_column_that_is_dropped_under_a_job_stops_it_and_charges_no_record(db, bases, options):
    def act(ctx, records):
        column = "done" if records[0] <= 4 else "dropped"
        ctx.db.execute(f"UPDATE item SET {column} = 1 WHERE id IN :ids", {"ids": records})

    job = run_over(db.with_items(12), range(1, 13), act, *bases, batch_size=4, **options).job
    assert (job.status, job.succeeded, job.failed, "dropped" in job.extended_status) == ("Failed", 4, 0, True)


def test_sql_that_is_built_from_one_record_fails_that_record(db):
    def act(ctx, records):
        ctx.db.execute(f"UPDATE {records[0]} SET done = done + 1")

    ran = run_over(db.with_items(1), ["item", "gone", "item", "gone", "item", "gone"], act, RequestJob)
    assert (ran.job.status, ran.job.failed, db.value("SELECT done FROM item")) == ("Completed", 3, 3)


def test_a_statement_that_an_operator_cancels_is_run_again(serve, postgres, holding):
    service = serve(postgres.with_items(1))
    with holding(postgres, "SELECT FROM item FOR UPDATE"):
        id = service.client.submit("Bump", lock_timeout_s=30).id
        is_waiting = f"application_name ~ '{id}' AND wait_event_type = 'Lock'"
        sql = f"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE {is_waiting}"
        while not postgres.execute(sql):
            postgres.execute("SELECT pg_sleep(0.05)")
    assert (service.client.wait(id, 60).outcome, postgres.value("SELECT done FROM item")) == ("Success", 1)
