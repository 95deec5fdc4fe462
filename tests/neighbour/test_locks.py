"""Jobs beside other programs that lock and change the same rows."""

import time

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


def test_an_orms_statement_takes_its_lock_first_too(postgres, hammering):
    def act(ctx, records):
        time.sleep(0.1)
        ctx.db.connection.execute(sqlalchemy.text("UPDATE item SET done = done + :n WHERE id = :id"), {"n": 1, "id": 1})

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
