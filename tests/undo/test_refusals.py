"""An undoable job never makes a change that it cannot take back, and `undo` says why it refuses a job."""

import pytest

from batchwright import bounds
from batchwright.refusal import Invalid, WrongStatus


def check_refused(runner, step, named):
    before = runner.db.dump()
    for dry_run in (False, True):
        job = runner.run("UPDATE item SET done = 1", step, dry_run=dry_run)
        [(kind, message)] = set(runner.problems(job))
        assert (kind, named in message) == ("NotUndoable", True), message
    assert runner.db.dump() == before


def test_what_cannot_be_taken_back_fails_before_its_commit(runner):
    runner.db.with_items(2).execute(
        "CREATE TABLE loose (item int REFERENCES item ON DELETE CASCADE)",
        "CREATE TABLE coded (code text UNIQUE)",
        "INSERT INTO loose VALUES (1)",
    )
    check_refused(runner, "INSERT INTO loose VALUES (2)", "loose")
    check_refused(runner, "DELETE FROM item WHERE id = 1", "loose")
    check_refused(runner, "INSERT INTO coded VALUES (NULL)", "coded")
    check_refused(runner, "ALTER TABLE item ADD more int", "ALTER TABLE item")
    check_refused(runner, "DROP TABLE loose", "DROP TABLE loose")


def test_writes_that_postgres_does_not_let_us_follow_are_refused(runner_on, postgres):
    postgres.with_items(2).execute(
        "CREATE VIEW some_items AS SELECT * FROM item",
        "CREATE TABLE other (id int PRIMARY KEY)",
        "INSERT INTO other VALUES (1)",
        "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM other; SELECT 1'",
    )
    runner = runner_on(postgres)
    check_refused(runner, "TRUNCATE other", "TRUNCATE other")
    check_refused(runner, "SELECT wipe()", "wipe()")
    check_refused(runner, "UPDATE item SET done = wipe()", "other")
    check_refused(runner, "DO $$ BEGIN TRUNCATE other; END $$", "other")
    check_refused(runner, "DELETE FROM some_items", "it is a view")
    check_refused(runner, "WITH gone AS (DELETE FROM other RETURNING id) SELECT * FROM gone", "WITH")
    check_refused(runner, "MERGE INTO item USING other ON item.id = other.id WHEN MATCHED THEN DELETE", "MERGE")
    check_refused(runner, "SELECT * INTO copied FROM item", "INTO copied")


def test_a_temporary_table_is_the_jobs_own_affair(runner):
    runner.db.with_items(2)
    runner.round_trip(
        "CREATE TEMP TABLE chosen (id int)",
        "INSERT INTO chosen VALUES (1)",
        "DELETE FROM item WHERE id IN (SELECT id FROM chosen)",
        "DROP TABLE chosen",
    )


def test_a_connection_of_the_jobs_own_may_not_write(runner_on, sqlite):
    runner = runner_on(sqlite.with_items(2))
    job = runner.run(1, job="OwnConnection", params={"path": sqlite.url})
    assert (runner.problems(job)[0][0], sqlite.names()) == ("NotUndoable", {"item": 2})


def test_a_chunk_that_changes_too_much_is_split_and_one_record_that_does_is_refused(runner):
    rows = bounds.CHANGED_ROWS + 1
    runner.db.with_items(rows)
    job = runner.run("UPDATE item SET done = 1", "UPDATE item SET name = 'x' WHERE id = 1")
    assert [kind for kind, _ in runner.problems(job)] == ["TooManyChanges"]
    assert (job.written, runner.db.value("SELECT sum(done) FROM item")) == ({"item": {"updated": 1}}, 0)


def test_undo_says_why_it_refuses(runner_on, sqlite):
    runner = runner_on(sqlite.with_items(3))
    client = runner.client

    def refusal(job):
        with pytest.raises(WrongStatus) as refused:
            client.undo(job.id)
        return refused.value.detail

    assert "not undoable" in refusal(runner.run("UPDATE item SET done = 1", undoable=False))
    assert "dry run" in refusal(runner.run(job="Rename", dry_run=True))
    job = runner.service.until(client.submit("Rename", undoable=True, pause_after=2).id, "Paused")
    assert "still active" in refusal(job)
    client.wait(client.abort(job.id).id)
    assert (runner.undo(job).succeeded, sqlite.names()) == (2, {"item": 3})
    assert "already undone" in refusal(job)
    with pytest.raises(WrongStatus, match="is undone by"):
        client.resume(job.id)
    client.prune(jobs=[(job := runner.run(job="Rename")).id], only_payloads=True)
    assert "erased" in refusal(job)
    with pytest.raises(Invalid, match="overwrite is for an undo"):
        client.retry(runner.run("nonsense").id, overwrite=True)


def test_an_undo_says_what_it_does_not_take_back(runner_on, sqlite):
    runner = runner_on(sqlite.with_items(1))
    warnings = " ".join(runner.undo(runner.run("DELETE FROM item", job="Reaches")).warnings)
    assert ("callouts" in warnings, "JOB-000002" in warnings) == (True, True)
