"""A dry run reports what the real run would do, whichever way the job writes."""

from contextlib import suppress

import pytest
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from batchwright import Batchable, RequestJob
from batchwright.testing import run


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


def dry_run(db, act):
    class Act(Batchable):
        def execute(self, ctx, records):
            act(ctx.db)

    before = db.execute("SELECT * FROM item ORDER BY id")
    ran = run(Act, records=[1], db=db.url, dry_run=True)
    assert db.execute("SELECT * FROM item ORDER BY id") == before
    return ran


def shown(ran):
    return [(change.action, change.key, change.before, change.after) for change in ran.changes]


def test_a_flush_is_counted_and_shown_row_by_row(db):
    def act(database):
        items = database.session.scalars(sqlalchemy.select(Item).order_by(Item.id)).all()
        for item in items[:100]:
            item.name = f"n{item.id}"
        database.session.delete(items[100])
        database.session.add(Item(id=500, name="new"))

    ran = dry_run(db.with_items(101), act)
    assert ran.job.dry_run.rows == {"item": {"updated": 100, "deleted": 1, "inserted": 1}}
    assert ("updated", {"id": 100}, {"name": "item"}, {"name": "n100"}) in shown(ran)
    assert ("deleted", {"id": 101}, {"id": 101, "name": "item", "done": 0}, None) in shown(ran)
    assert ("inserted", {"id": 500}, None, {"id": 500, "name": "new", "done": 0}) in shown(ran)


def test_a_statement_gives_job_code_its_usual_result(db):
    def act(database):
        sql = "UPDATE item AS i SET id = id + :step, name = :name WHERE i.id IN :ids RETURNING id + :one AS next"
        assert database.query(sql, {"step": 10, "name": "x", "ids": [2], "one": 1}) == [{"next": 13}]
        assert (
            database.execute("UPDATE item SET done = :done WHERE id = :id", [{"done": 0, "id": n} for n in (1, 3)]) == 2
        )
        mark = "%s" if db.is_postgres else "?"
        cursor = database.connection.connection.cursor()
        cursor.execute(f"UPDATE item SET name = {mark} WHERE id = {mark}", ("raw", 1))
        assert (cursor.rowcount, cursor.description) == (1, None)

    ran = dry_run(db.with_items(3), act)
    assert ran.job.dry_run.rows == {"item": {"updated": 2, "unchanged": 1}}
    assert shown(ran) == [
        ("updated", {"id": 2}, {"id": 2, "name": "item"}, {"id": 12, "name": "x"}),
        ("updated", {"id": 1}, {"name": "item"}, {"name": "raw"}),
    ]


def test_cascades_and_triggers_are_counted(db):
    db.with_items(3).execute("CREATE TABLE child (item INTEGER REFERENCES item (id) ON DELETE CASCADE)")
    db.execute("INSERT INTO child VALUES (1), (1), (2), (3)")
    db.execute("CREATE TABLE log (item INTEGER)")
    body = "BEGIN INSERT INTO log VALUES (OLD.id);"
    if db.is_postgres:
        db.execute(f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ {body} RETURN NULL; END $$")
    action = "EXECUTE FUNCTION note()" if db.is_postgres else f"{body} END"
    db.execute(f"CREATE TRIGGER note AFTER DELETE ON item FOR EACH ROW {action}")
    ran = dry_run(db, lambda database: database.delete("item", [{"id": 1}, {"id": 2}], key="id"))
    assert ran.job.dry_run.rows == {"item": {"deleted": 2}, "child": {"deleted": 3}, "log": {"inserted": 2}}


def test_what_a_savepoint_or_a_failed_request_undid_is_not_counted(db):
    class Undo(RequestJob):
        def process(self, ctx, request):
            connection = ctx.db.connection
            ctx.db.execute("UPDATE item SET done = 1 WHERE id = :id", {"id": request.input})
            with suppress(sqlalchemy.exc.IntegrityError), connection.begin_nested():
                ctx.db.execute("DELETE FROM item WHERE id > 1")
                connection.exec_driver_sql("INSERT INTO item (id) VALUES (1)")
            assert request.input != 2

    ran = run(Undo, records=[1, 2, 3], db=db.with_items(3).url, dry_run=True)
    assert (ran.job.dry_run.rows, ran.job.failed) == ({"item": {"updated": 2}}, 1)
    assert [change.key for change in ran.changes] == [{"id": 1}, {"id": 3}]


def test_the_schema_may_change_between_writes(db):
    def act(database):
        database.execute("UPDATE item SET done = 1")
        database.execute("ALTER TABLE item DROP COLUMN done")
        database.execute("CREATE TABLE copy (a INTEGER, b TEXT, c TEXT, d TEXT, e TEXT)")
        database.execute("INSERT INTO copy (a) SELECT id FROM item")
        database.execute("TRUNCATE item" if db.is_postgres else "DELETE FROM item")

    rows = dry_run(db.with_items(2), act).job.dry_run.rows
    assert rows == {"item": {"updated": 2, "deleted": 2}, "copy": {"inserted": 2}}


def test_a_function_that_writes_is_counted(postgres):
    postgres.with_items(4).execute("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'UPDATE item SET done = 1'")
    assert dry_run(postgres, lambda database: database.query("SELECT f()")).job.dry_run.rows == {"item": {"updated": 4}}


def test_a_block_that_psycopg_rolls_back_is_not_counted(postgres):
    def act(database):
        driver = database.connection.connection.driver_connection
        with driver.transaction():
            driver.execute("DELETE FROM item WHERE id = 1")
            with driver.transaction(force_rollback=True):
                driver.execute("DELETE FROM item")

    assert dry_run(postgres.with_items(4), act).job.dry_run.rows == {"item": {"deleted": 1}}


def test_partitions_are_reported_as_their_table(postgres):
    postgres.with_items(0).execute("CREATE TABLE part (n int, v int) PARTITION BY LIST (n)")
    for n in (1, 2):
        postgres.execute(f"CREATE TABLE part{n} PARTITION OF part FOR VALUES IN ({n})")
    postgres.execute("INSERT INTO part VALUES (1, 1), (2, 2)")
    ran = dry_run(postgres, lambda database: database.execute("UPDATE part SET v = v * 10"))
    assert ran.job.dry_run.rows == {"part": {"updated": 2}}
    assert [change.after for change in ran.changes] == [{"v": 10}, {"v": 20}]


@pytest.mark.parametrize(("parent", "failed"), [(1, 1), (2, 0)])
def test_a_deferred_key_fails_the_dry_run_only_if_the_job_breaks_it(db, parent, failed):
    db.with_items(2).execute("CREATE TABLE child (item INTEGER REFERENCES item (id) DEFERRABLE INITIALLY DEFERRED)")
    db.execute("INSERT INTO child VALUES (1)")
    if not db.is_postgres:
        db.execute("INSERT INTO child VALUES (99)")
    job = dry_run(db, lambda database: database.delete("item", [{"id": parent}], key="id")).job
    assert (job.failed, job.dry_run.rows) == (failed, {} if failed else {"item": {"deleted": 1}})
