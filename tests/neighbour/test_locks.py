"""Jobs beside other programs that lock and change the same rows."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest
import sqlalchemy

from batchwright import Query
from tests.support.chunks import run_over, within_a_chunk


def waits_for_locks(job):
    return job.waiting_for is not None and job.waiting_for.reason == "locked"


def counts(db):
    return dict(db.execute("SELECT done, count(*) FROM item GROUP BY done"))


@pytest.mark.parametrize(("job", "options"), [("Bump", {}), ("BumpEach", {}), ("BumpEach", {"concurrency": 4})])
def test_a_locked_row_holds_up_only_itself(serve, postgres, holding, job, options):
    service = serve(postgres.with_items(400))
    with holding(postgres, "UPDATE item SET name = 'theirs' WHERE id IN (150, 151, 390)"):
        id = service.client.submit(job, lock_timeout_s=0.1, **options).id
        view = service.until(id, lambda job: job.succeeded == 397 and waits_for_locks(job))
        assert (view.failed, counts(postgres)) == (0, {0: 3, 1: 397})
        assert "locked" in service.client.request(id, 150).message
    assert (service.client.wait(id, 60).outcome, counts(postgres)) == ("Success", {1: 400})
    assert service.client.request(id, 150).attempts == 1


def test_free_rows_behind_a_long_stretch_of_locked_ones_are_done(serve, postgres, holding):
    service = serve(postgres.with_items(300))
    with holding(postgres, "SELECT FROM item WHERE id <= 100 FOR UPDATE"):
        id = service.client.submit("Bump", lock_timeout_s=0.01, batch_size=20).id
        service.until(id, lambda job: job.succeeded == 200)
    assert (service.client.wait(id, 60).outcome, counts(postgres)) == ("Success", {1: 300})


def test_a_job_waits_for_a_locked_table_without_a_slot(serve, db, holding):
    service = serve(db.with_items(400), slots=1)
    with holding(db, "LOCK item IN SHARE MODE" if db.is_postgres else "SELECT 1"):
        id = service.client.submit("Bump", lock_timeout_s=0.05).id
        view = service.until(id, lambda job: waits_for_locks(job) and not job.running)
        assert "table" in view.waiting_for.detail
    view = service.client.wait(id, 60)
    assert (view.outcome, view.total_job_items, counts(db)) == ("Success", 2, {1: 400})
    assert any("has locked" in line.text for line in service.client.history(id))


@pytest.mark.parametrize(
    ("setting", "option", "expected"),
    [("lock_timeout = 0", None, "1s"), ("lock_timeout = 300", 5, "300ms"), ("statement_timeout = 800", 5, "400ms")],
)
def test_the_shorter_time_out_wins_and_the_connection_names_its_job(postgres, setting, option, expected):
    postgres.execute(f"ALTER DATABASE {postgres.value('SELECT current_database()')} SET {setting}")
    seen = []
    sql = "SELECT current_setting('lock_timeout') AS wait, current_setting('application_name') AS name"
    assert within_a_chunk(postgres, lambda ctx: seen.extend(ctx.db.query(sql)), lock_timeout_s=option) is None
    assert seen == [{"wait": expected, "name": "batchwright JOB-000001 Act"}]


@pytest.mark.parametrize("options", [{}, {"undoable": True}])
def test_a_row_that_changes_all_the_time_fails_nothing_and_loses_no_edit(serve, postgres, hammering, options):
    service = serve(postgres.with_items(400))
    with hammering(postgres, "UPDATE item SET done = done + 1 WHERE id = 7") as edits:
        view = service.run("Bump", {"chunk_s": 0.1}, **options)
    assert (view.outcome, postgres.value("SELECT sum(done) FROM item")) == ("Success", 400 + len(edits))


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE item SET done = done + :n WHERE id = :id",
        "INSERT INTO item (id, done) VALUES (:id, :n) ON CONFLICT (id) DO UPDATE SET done = item.done + :n",
    ],
)
def test_an_orms_statement_takes_its_lock_first_too(postgres, hammering, sql):
    def act(ctx, records):
        time.sleep(0.1)
        ctx.db.connection.execute(sqlalchemy.text(sql), {"n": 1, "id": 1})

    postgres.with_items(2)
    with hammering(postgres, "UPDATE item SET done = done + 1 WHERE id = 1") as edits:
        ran = run_over(postgres, Query("SELECT id FROM item", key="id"), act)
    assert (ran.job.outcome, postgres.value("SELECT sum(done) FROM item")) == ("Success", 1 + len(edits))


def test_threads_that_add_to_one_total_fail_nothing(serve, postgres):
    postgres.with_items(400).execute(
        "CREATE TABLE total (id int PRIMARY KEY, n int)", "INSERT INTO total VALUES (1, 0)"
    )
    view = serve(postgres).run("Bump", {"chunk_s": 0.01, "adds_to_total": True}, threads=4, batch_size=10)
    assert (view.outcome, postgres.value("SELECT n FROM total"), counts(postgres)) == ("Success", 400, {1: 400})


def test_taking_a_lock_first_does_not_run_a_function_that_writes(postgres):
    postgres.with_items(1).execute(
        "CREATE TABLE noted (id int)",
        "CREATE FUNCTION note(id int) RETURNS int LANGUAGE plpgsql AS "
        "$$ BEGIN INSERT INTO noted VALUES (id); RETURN 1; EXCEPTION WHEN OTHERS THEN RETURN 0; END $$",
    )
    edits = ["UPDATE item SET name = 'theirs'"]

    def act(ctx, records):
        if edits:
            with ThreadPoolExecutor(1) as other_program:
                other_program.submit(Context().run, postgres.execute, edits.pop()).result()
        ctx.db.query("SELECT note(id) FROM item FOR UPDATE")

    ran = run_over(postgres, Query("SELECT id FROM item", key="id"), act)
    assert (ran.job.outcome, postgres.column("SELECT id FROM noted")) == ("Success", [1])


def test_a_stateful_job_keeps_its_order_past_a_locked_row(serve, postgres, holding):
    service = serve(postgres.with_items(40))
    with holding(postgres, "SELECT FROM item WHERE id = 15 FOR UPDATE"):
        id = service.client.submit("Number", lock_timeout_s=0.05).id
        service.until(id, lambda job: job.succeeded >= 14 and waits_for_locks(job) and not job.running)
    assert (service.client.wait(id, 60).outcome, postgres.value("SELECT bool_and(id = done) FROM item")) == (
        "Success",
        True,
    )


def test_a_busy_total_that_a_trigger_keeps_does_not_starve_the_job(serve, postgres, hammering):
    postgres.with_items(400).execute(
        "CREATE TABLE total AS SELECT 0 AS n",
        "CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN UPDATE total SET n = n + 1; RETURN NEW; END $$",
        "CREATE TRIGGER add AFTER UPDATE ON item FOR EACH ROW EXECUTE FUNCTION add()",
    )
    service = serve(postgres)
    with hammering(postgres, "UPDATE total SET n = n + 1") as edits:
        view = service.run("Bump", {"chunk_s": 0.1})
    assert (view.outcome, postgres.value("SELECT n FROM total")) == ("Success", 400 + len(edits))
