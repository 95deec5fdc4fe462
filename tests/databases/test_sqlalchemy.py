"""`ctx.db.connection` works in the ways that SQLAlchemy's documentation describes."""

import sqlite3
from contextlib import suppress

import psycopg
import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from batchwright import RequestJob
from batchwright.testing import run
from tests.support.chunks import outcomes, run_over, within_a_chunk

KINDS = pytest.mark.parametrize("bases", [(), (RequestJob,)], ids=["Batchable", "RequestJob"])


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


@pytest.mark.parametrize("then_fail", [False, True])
def test_the_orm_shares_the_transaction(db, then_fail):
    def act(ctx):
        with Session(ctx.db.connection) as session:
            for item in session.scalars(select(Item)):
                item.name = "orm"
            session.commit()
        assert not then_fail

    within_a_chunk(db.with_items(2), act)
    assert db.names() == {"item" if then_fail else "orm": 2}


def closed(ctx, ids):
    with Session(ctx.db.connection) as session:
        for id in ids:
            session.get(Item, id).name += "!"


def forgotten(ctx, ids):
    session = Session(ctx.db.connection)
    for id in ids:
        session.get(Item, id).name += "!"


def only_added(ctx, ids):
    ctx.db.delete("item", [{"id": id} for id in ids], key="id")
    with Session(ctx.db.connection, autoflush=False) as session:
        session.add_all(Item(id=id, name="item!") for id in ids)


def changed_after_a_commit(ctx, ids):
    with Session(ctx.db.connection) as session:
        items = [session.get(Item, id) for id in ids]
        session.commit()
        for item in items:
            item.name = "item!"


def while_handling_an_error(ctx, ids):
    try:
        raise KeyError
    except KeyError:
        closed(ctx, ids)


def within_a_savepoint(ctx, ids):
    with ctx.db.connection.begin_nested():
        closed(ctx, ids)


@KINDS
@pytest.mark.parametrize(
    "act", [closed, within_a_savepoint, forgotten, only_added, changed_after_a_commit, while_handling_an_error]
)
def test_a_session_that_is_never_flushed_loses_nothing(db, act, bases):
    ran = run_over(db.with_items(10), range(1, 11), act, *bases, batch_size=4)
    assert (ran.job.outcome, db.names()) == ("Success", {"item!": 10})


def test_what_a_failed_request_left_in_a_shared_session_is_not_written_with_the_next(db):
    class Shared(RequestJob):
        def before_chunk(self, ctx):
            self.session = Session(ctx.db.connection)

        def process(self, ctx, request):
            self.session.get(Item, request.input).name += "!"
            assert request.input != 2

    assert run(Shared, records=[1, 2, 3], db=db.with_items(3).url).job.succeeded == 2
    assert db.column("SELECT name FROM item ORDER BY id") == ["item!", "item", "item!"]


def test_a_record_that_is_failed_leaves_no_unflushed_change(db):
    def act(ctx, ids):
        session = Session(ctx.db.connection, autoflush=False)
        for id in ids:
            session.get(Item, id).name += "!"
            if id == 2:
                ctx.fail(id, "no good")

    run_over(db.with_items(3), [1, 2, 3], act)
    assert db.column("SELECT name FROM item ORDER BY id") == ["item!", "item", "item!"]


@pytest.mark.parametrize("flushes", [True, False])
def test_a_flush_that_breaks_a_constraint_fails_its_request_with_the_real_error(db, flushes):
    def act(ctx, ids):
        with Session(ctx.db.connection) as session:
            session.add(Item(id=ids[0], name="new"))
            if flushes:
                session.flush()

    assert outcomes(run_over(db.with_items(1), [2, 1, 3], act, RequestJob)) == [
        "Succeeded",
        "IntegrityError",
        "Succeeded",
    ]
    assert db.names() == {"item": 1, "new": 2}
    assert outcomes(run_over(db, [1], act)) == ["IntegrityError"]


def test_a_savepoint_lets_job_code_go_on_after_an_error(db):
    def act(ctx, ids):
        session = Session(ctx.db.connection)
        for id in ids:
            with suppress(IntegrityError), session.begin_nested():
                session.add(Item(id=id, name="new"))

    assert run_over(db.with_items(1), [2, 1, 3], act).job.outcome == "Success"
    assert db.names() == {"item": 1, "new": 2}


def test_what_a_session_flushed_before_an_error_that_is_caught_is_not_committed(db):
    def act(ctx):
        with suppress(ValueError), Session(ctx.db.connection) as session:
            session.get(Item, 1).name = "abandoned"
            session.flush()
            raise ValueError

    assert ("cannot roll back" in within_a_chunk(db.with_items(1), act), db.names()) == (True, {"item": 1})


def test_values_that_are_read_through_sqlalchemy_are_written_back_exactly(postgres):
    def act(ctx):
        ctx.db.insert("t", ctx.db.connection.execute(text("SELECT * FROM t")).mappings())

    postgres.execute("CREATE TABLE t AS SELECT '[1.50]'::jsonb AS doc, interval '1 mon' AS period")
    assert within_a_chunk(postgres, act) is None
    assert postgres.execute("SELECT doc::text, period::text FROM t") == [("[1.50]", "1 mon")] * 2


def driver_of(connection):
    return connection.connection.driver_connection


def begin_on_the_engine(connection):
    with connection.engine.begin() as other:
        other.execute(text("UPDATE item SET name = 'other'"))


def roll_back_and_go_on(connection):
    connection.rollback()


def leave_the_driver(connection):
    with driver_of(connection):
        pass


def commit_past_the_guards(connection):
    driver = driver_of(connection)
    (sqlite3.Cursor if isinstance(driver, sqlite3.Connection) else psycopg.ClientCursor)(driver).execute("COMMIT")


@KINDS
@pytest.mark.parametrize(
    ("act", "advice"),
    [
        (begin_on_the_engine, "Use ctx.db.connection itself"),
        (lambda connection: connection.connection.cursor().execute("COMMIT"), "cannot run COMMIT"),
        (lambda connection: driver_of(connection).execute("SELECT 1; COMMIT"), "one statement at a time"),
        (lambda connection: connection.exec_driver_sql("END"), "cannot run END"),
        (roll_back_and_go_on, "cannot roll back"),
        (leave_the_driver, "cannot commit"),
        (commit_past_the_guards, None),
    ],
)
def test_job_code_cannot_end_the_transaction(db, act, advice, bases):
    def write_then_act(ctx, ids):
        ctx.db.execute("UPDATE item SET name = 'changed'")
        act(ctx.db.connection)

    [request] = run_over(db.with_items(1), [1], write_then_act, *bases).requests
    assert (request.status, db.names()) == ("Failed", {"item": 1})
    assert (advice or "") in request.message


def test_a_write_on_a_raw_cursor_is_undone_with_its_request(db):
    def act(ctx, ids):
        cursors.append(cursors[0] if cursors else ctx.db.connection.connection.cursor())
        cursors[0].execute(f"UPDATE item SET name = 'changed' WHERE id = {ids[0]}")
        assert ids != [2]

    cursors = []
    run_over(db.with_items(3), [1, 2, 3], act, RequestJob)
    assert db.column("SELECT name FROM item ORDER BY id") == ["changed", "item", "changed"]
    with pytest.raises(Exception, match="has ended"):
        cursors[0].execute("DELETE FROM item")
