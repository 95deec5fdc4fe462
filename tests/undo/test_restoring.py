"""An undo leaves the database's own dump as it was, apart from later edits."""

import random

import pytest

from tests.support import column_types

FAMILY = (
    "CREATE TABLE child (id int PRIMARY KEY, item int NOT NULL REFERENCES item ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE toy (child int REFERENCES child ON DELETE CASCADE, n int, PRIMARY KEY (child, n))",
    "CREATE TABLE fan (id int PRIMARY KEY, item int REFERENCES item ON DELETE SET NULL ON UPDATE CASCADE)",
    "CREATE TABLE tag (item int REFERENCES item ON DELETE CASCADE ON UPDATE CASCADE, n int, PRIMARY KEY (item, n))",
    "INSERT INTO child SELECT id * 10, id FROM item",
    "INSERT INTO toy SELECT id, 1 FROM child",
    "INSERT INTO fan SELECT id, id FROM item",
    "INSERT INTO tag SELECT id, 1 FROM item",
)


def test_every_way_of_writing_is_taken_back(runner_on, any_db):
    runner = runner_on(any_db.with_items(9))
    any_db.execute(*FAMILY)
    job, undone = runner.round_trip(
        {"verb": "update", "table": "item", "rows": [{"id": 1, "name": "a"}, {"id": 77, "name": "b"}], "key": "id"},
        {"verb": "upsert", "table": "item", "rows": [{"id": 2, "name": None}, {"id": 20, "name": "new"}], "key": "id"},
        {"verb": "insert", "table": "child", "rows": [{"id": 1, "item": 20}]},
        {"verb": "delete", "table": "item", "rows": [{"id": 3}], "key": "id"},
        "UPDATE item AS i SET name = name || '<&>' WHERE i.id IN (1, 20) -- a comment",
        "UPDATE item SET id = 40 WHERE id = 4",
        "DELETE FROM item WHERE id = 5",
        "INSERT INTO item (id, name) VALUES (5, 'again')",
        "UPDATE tag SET item = 7, n = 2 WHERE item = 6",
        params={"first": "UPDATE item SET done = 1 WHERE id = 8", "last": "DELETE FROM item WHERE id = 8"},
        batch_size=2,
        undo={"batch_size": 3},
    )
    assert job.written["item"]["missing"] == 1
    assert (undone.undoes, runner.client.job(job.id).undone_by) == (job.id, undone.id)


def test_values_of_every_type_come_back_exactly(runner):
    db, chance = runner.db, random.Random(1)
    columns = list(column_types.postgres_columns() if db.is_postgres else column_types.sqlite_columns())
    if db.is_postgres:
        db.execute(*column_types.POSTGRES_SETUP)
    listed = ", ".join(f"c{n} {kind}" for n, (kind, _) in enumerate(columns))
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, {listed})")
    names = [f"c{n}" for n in range(len(columns))]

    def values():
        return [chance.choice(literals) for _, literals in columns]

    db.execute(*(f"INSERT INTO t (id, {', '.join(names)}) VALUES ({id}, {', '.join(values())})" for id in range(30)))
    updates = [
        f"UPDATE t SET {', '.join(f'{n} = {v}' for n, v in zip(names, values(), strict=True))} WHERE id = {id}"
        for id in range(15)
    ]
    job, _ = runner.round_trip(*updates, "DELETE FROM t WHERE id >= 10", batch_size=4)
    assert len(list(runner.client.changes(job.id))) >= 30


def test_what_sqlalchemy_writes_is_taken_back(runner):
    key = "serial" if runner.db.is_postgres else "INTEGER"
    runner.db.with_items(9).execute(f"CREATE TABLE note (id {key} PRIMARY KEY, item_id int REFERENCES item)")
    job, _ = runner.round_trip(job="ThroughSession")
    assert job.written == {"item": {"updated": 6, "deleted": 3}, "note": {"inserted": 12}}


def test_work_that_was_rolled_back_is_not_recorded(runner):
    runner.db.with_items(3).execute(*FAMILY)
    failing = ["DELETE FROM item WHERE id = 2", "INSERT INTO item (id) VALUES (9), (1)"]
    job = runner.run("UPDATE item SET done = 1 WHERE id = 1", failing, job="EachStep")
    assert [(each.key, each.before, each.after) for each in runner.client.changes(job.id)] == [
        ({"id": 1}, {"done": 0}, {"done": 1})
    ]
    assert (runner.undo(job).requests, runner.db.value("SELECT sum(done) FROM item")) == (1, 0)


def test_later_edits_stay_and_those_in_changed_columns_are_reported(runner):
    db = runner.db.with_items(4)
    job = runner.run(job="Rename")
    db.execute("UPDATE item SET done = 7 WHERE id = 1", "UPDATE item SET name = 'mine' WHERE id = 2")
    db.execute("DELETE FROM item WHERE id = 3")
    preview = runner.undo(job, dry_run=True)
    assert (preview.dry_run.rows, preview.failed) == ({"item": {"updated": 2}}, 2)
    undo = runner.undo(job)
    assert db.execute("SELECT * FROM item ORDER BY id") == [(1, "item", 7), (2, "mine", 0), (4, "item", 0)]
    [request] = runner.client.requests(undo.id, key="2")
    assert request.error_type == "EditedSince"
    assert 'item id=2: name was "item", the job wrote "new 2", and it is now "mine"' in request.message
    assert (request.input["before"], request.input["after"]) == ({"name": "item"}, {"name": "new 2"})
    assert runner.client.wait(runner.client.retry(undo.id, overwrite=True).id).failed == 1
    assert db.names() == {"item": 3}


def test_an_edit_between_two_of_the_jobs_changes_is_not_lost(runner):
    db, add = runner.db.with_items(1), "UPDATE item SET done = done + 1"
    job = runner.client.submit("Steps", records=[add, add], batch_size=1, pause_after=1, undoable=True)
    runner.service.until(job.id, "Paused")
    db.execute("UPDATE item SET done = done + 10")
    runner.client.wait(runner.client.resume(job.id).id)
    undo = runner.undo(job)
    assert ([kind for kind, _ in runner.problems(undo)], db.value("SELECT done FROM item")) == (["EditedSince"], 12)


def test_a_row_that_threads_changed_in_turn_goes_back_to_its_first_value(runner):
    runner.db.with_items(1)
    _, undone = runner.round_trip(*["UPDATE item SET done = done + 1"] * 12, batch_size=1, threads=3)
    assert undone.requests == 1


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_inserted_row_that_was_edited_or_gained_children_stays(runner, overwrite):
    db = runner.db.with_items(0)
    db.execute(*FAMILY)
    job = runner.run("INSERT INTO item (id) VALUES (1), (2), (3)")
    db.execute("UPDATE item SET name = 'mine' WHERE id = 1", "INSERT INTO child VALUES (5, 2)")
    undo = runner.undo(job, overwrite=overwrite)
    assert db.column("SELECT id FROM item ORDER BY id") == ([2] if overwrite else [1, 2])
    assert {kind for kind, _ in runner.problems(undo)} == {"EditedSince"}


@pytest.mark.parametrize("deferred", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_rows_that_depend_on_each_other_come_back_across_chunks_and_threads(runner, deferred):
    db = runner.db
    db.execute(
        f"CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node {deferred}, code int UNIQUE NOT NULL)"
    )
    db.execute(
        "INSERT INTO node VALUES (1, NULL, 1)", *(f"INSERT INTO node VALUES ({n}, {n // 2}, {n})" for n in range(2, 32))
    )
    db.execute("INSERT INTO node VALUES (40, NULL, 40), (41, 40, 41), (50, NULL, 50), (51, NULL, 51)")
    db.execute("UPDATE node SET parent = 41 WHERE id = 40")
    swap = [f"UPDATE node SET code = {code} WHERE id = {id}" for id, code in [(50, 0), (51, 50), (50, 51)]]
    runner.round_trip("DELETE FROM node WHERE id < 50", swap, undo={"batch_size": 8, "threads": 1})
    db.execute("DELETE FROM node")
    tree = [f"INSERT INTO node VALUES ({n}, {n // 2 or 'NULL'}, {n})" for n in range(1, 32)]
    runner.round_trip(*tree, undo={"batch_size": 3, "threads": 3})


def test_a_column_that_the_database_keeps_never_blocks(runner):
    db = runner.db.with_items(2)
    db.execute("ALTER TABLE item ADD version int NOT NULL DEFAULT 0")
    if db.is_postgres:
        runner.trigger("stamp", "BEFORE UPDATE", "item", "NEW.version := OLD.version + 1")
    else:
        runner.trigger("stamp", "AFTER UPDATE", "item", "UPDATE item SET version = version + 1 WHERE id = NEW.id")
    job = runner.run("UPDATE item SET name = 'x', version = version", "INSERT INTO item (id) VALUES (3)")
    db.execute("UPDATE item SET done = 1 WHERE id = 1", "UPDATE item SET done = 0 WHERE id = 3")
    assert runner.undo(job).outcome == "Success"
    assert db.execute("SELECT id, name, done FROM item ORDER BY id") == [(1, "item", 1), (2, "item", 0)]


def test_an_audit_log_stays_and_both_summaries_name_it(runner):
    db = runner.db.with_items(2)
    db.execute("CREATE TABLE audit (what text)")
    runner.trigger("audited", "AFTER UPDATE", "item", "INSERT INTO audit VALUES (NEW.name)")
    job = runner.run(job="Rename")
    undo = runner.undo(job)
    assert job.written_by_triggers == undo.written_by_triggers == {"audit": 2}
    assert "audit" in undo.warnings[0]
    assert (db.names(), db.value("SELECT count(*) FROM audit")) == ({"item": 2}, 4)


@pytest.mark.parametrize("batch_size", [1, 200])
def test_a_total_that_triggers_keep_is_not_counted_twice(runner, batch_size):
    db = runner.db.with_items(3)
    db.execute("CREATE TABLE line (id int PRIMARY KEY, item int REFERENCES item ON DELETE CASCADE)")
    runner.trigger("up", "AFTER INSERT", "line", "UPDATE item SET done = done + 1 WHERE id = NEW.item")
    runner.trigger("down", "AFTER DELETE", "line", "UPDATE item SET done = done - 1 WHERE id = OLD.item")
    db.execute("INSERT INTO line VALUES (1, 1), (2, 1), (3, 2)")
    steps = "DELETE FROM item WHERE id = 1", "INSERT INTO line VALUES (4, 2)", "UPDATE item SET name = 'x'"
    runner.round_trip(*steps, undo={"batch_size": batch_size})


def test_rows_that_a_trigger_made_for_a_new_row_go_with_it(runner):
    runner.db.with_items(0).execute("CREATE TABLE profile (item int PRIMARY KEY REFERENCES item)")
    runner.trigger("made", "AFTER INSERT", "item", "INSERT INTO profile VALUES (NEW.id)")
    assert runner.undo(runner.run("INSERT INTO item (id) VALUES (1)")).outcome == "Success"
    assert runner.db.execute("SELECT id FROM item UNION SELECT item FROM profile") == []


def test_rows_that_replace_removed_come_back(runner_on, sqlite):
    sqlite.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, code TEXT UNIQUE COLLATE NOCASE, n)")
    sqlite.execute("INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3), (4, 'd', 4)")
    runner_on(sqlite).round_trip(
        "REPLACE INTO t VALUES (1, 'B', 1.0)", "UPDATE OR REPLACE t SET code = 'c' WHERE id = 4"
    )


def test_partitions_and_other_schemas_are_followed(runner_on, postgres):
    postgres.execute(
        "CREATE SCHEMA tenant",
        "CREATE TABLE tenant.pay (at timestamptz, id int, n int, PRIMARY KEY (at, id)) PARTITION BY RANGE (at)",
        "CREATE TABLE tenant.old PARTITION OF tenant.pay FOR VALUES FROM (MINVALUE) TO ('2026-01-01')",
        "CREATE TABLE tenant.new PARTITION OF tenant.pay FOR VALUES FROM ('2026-01-01') TO (MAXVALUE)",
        "INSERT INTO tenant.pay SELECT '2025-06-01', n, n FROM generate_series(1, 3) AS n",
    )
    job, _ = runner_on(postgres).round_trip(
        "SET LOCAL search_path = tenant",
        "SET LOCAL timezone = 'Asia/Tokyo'",
        "UPDATE pay SET at = '2026-06-01' WHERE id = 1",
        "DELETE FROM old WHERE id = 2",
    )
    assert job.written == {"tenant.pay": {"updated": 1, "deleted": 1}}


def test_a_job_that_wrote_to_a_table_that_has_since_changed_fails_those_rows_by_name(runner):
    runner.db.with_items(1)
    job = runner.run(job="Rename")
    runner.db.execute("ALTER TABLE item RENAME COLUMN name TO title")
    assert runner.problems(runner.undo(job)) == [("SchemaChanged", "The table item has no column name any more.")]


def test_overwrite_for_one_cause_leaves_the_edits_of_another(runner_on, sqlite):
    sqlite.with_items(1).execute(
        "CREATE TABLE parent (id integer PRIMARY KEY, note text)",
        "CREATE TABLE child (id integer PRIMARY KEY, parent integer REFERENCES parent ON DELETE CASCADE)",
    )
    runner = runner_on(sqlite)
    job = runner.run(["UPDATE item SET done = 1", "INSERT INTO parent VALUES (1, NULL)"])
    sqlite.execute("INSERT INTO child VALUES (1, 1)", "UPDATE item SET done = 7")
    undo = runner.undo(job)
    sqlite.execute("DELETE FROM child", "UPDATE parent SET note = 'edited'")
    errors = runner.client.errors(undo.id)
    [cause] = [each.id for each in errors if runner.client.request(undo.id, each.example).input["table"] == "item"]
    runner.client.wait(runner.client.retry(undo.id, cause=cause, overwrite=True).id)
    assert (sqlite.column("SELECT done FROM item"), sqlite.column("SELECT note FROM parent")) == ([0], ["edited"])


@pytest.mark.parametrize("batch_size", [1, 200])
@pytest.mark.parametrize("step", ["DELETE FROM item WHERE id > 1", "UPDATE item SET id = id + 10 WHERE id > 1"])
def test_children_do_not_come_back_under_a_row_that_took_their_parents_key(runner, step, batch_size):
    db = runner.db.with_items(3)
    db.execute(*FAMILY)
    first, job = db.dump(), runner.run(step)
    db.execute("INSERT INTO item (id, name) VALUES (2, 'stranger')")
    undo = runner.undo(job, batch_size=batch_size)
    referring = db.column("SELECT item FROM child UNION ALL SELECT item FROM fan UNION ALL SELECT item FROM tag")
    assert (undo.outcome, referring.count(2), referring.count(3)) == ("Errors", 0, 3)
    assert any("is not its parent" in message for _, message in runner.problems(undo))
    db.execute("DELETE FROM item WHERE id = 2")
    assert (runner.client.wait(runner.client.retry(undo.id).id).outcome, db.dump()) == ("Success", first)


def test_a_parent_is_known_by_its_key_where_children_refer_to_another_column(runner):
    db = runner.db
    db.execute(
        "CREATE TABLE shop (id int PRIMARY KEY, code text UNIQUE)",
        "CREATE TABLE sale (id int PRIMARY KEY, code text REFERENCES shop (code) ON DELETE CASCADE)",
        "INSERT INTO shop VALUES (1, 'a')",
        "INSERT INTO sale VALUES (1, 'a')",
    )
    job = runner.run("DELETE FROM shop")
    db.execute("INSERT INTO shop VALUES (2, 'a')")
    assert (runner.undo(job, overwrite=True).failed, db.execute("SELECT * FROM sale")) == (2, [])
