"""`ctx.db.session`, `ctx.db.async_session`, and selects as sources."""

import os
from contextlib import suppress
from datetime import datetime
from itertools import count
from uuid import UUID

import pytest
import sqlmodel
from sqlalchemy import ForeignKey, column, create_engine, func, select, table, text, union
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import (
    Mapped,
    aliased,
    contains_eager,
    joinedload,
    mapped_column,
    relationship,
    selectinload,
    sessionmaker,
    with_loader_criteria,
)

from batchwright import AllowsCallouts, Batchable, RequestJob
from batchwright.testing import run
from tests.support import sqlalchemy_jobs
from tests.support.chunks import outcomes, run_over, within_a_chunk
from tests.support.sqlalchemy_jobs import Base, Item

KINDS = pytest.mark.parametrize("bases", [(), (RequestJob,)], ids=["Batchable", "RequestJob"])


class Basket(Base):
    __tablename__ = "basket"
    id: Mapped[UUID] = mapped_column(primary_key=True)
    made: Mapped[datetime]
    label: Mapped[str]
    lines: Mapped[list["Line"]] = relationship()


class Line(Base):
    __tablename__ = "line"
    basket_id: Mapped[UUID] = mapped_column(ForeignKey("basket.id"), primary_key=True)
    place: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int]


class Hero(sqlmodel.SQLModel, table=True):
    __tablename__ = "item"
    id: int = sqlmodel.Field(primary_key=True)
    name: str


@pytest.fixture
def shop(db):
    engine = create_engine(db.url.replace(":", "+psycopg:", 1) if db.is_postgres else f"sqlite:///{db.url}")
    Base.metadata.create_all(engine)
    with sessionmaker(engine).begin() as session:
        for n in range(1, 5):
            lines = [Line(place=place, cents=n) for place in (1, 2)]
            session.add(Basket(id=UUID(int=n), made=datetime(2020, 1, n, 1, 2, 3), label=f"5% :off's {n}", lines=lines))
    engine.dispose()
    return db


def exclaim(ctx, items):
    for item in items:
        item.name += "!"


@KINDS
def test_a_row_that_is_gone_or_no_longer_matches_is_skipped(db, bases):
    def act(ctx, items):
        exclaim(ctx, items)
        ctx.db.execute("DELETE FROM item WHERE id = 3")
        ctx.db.execute("UPDATE item SET done = 1 WHERE id = 4")

    ran = run_over(db.with_items(5), select(Item).where(Item.done == 0), act, *bases, batch_size=2)
    assert outcomes(ran) == ["Succeeded", "Succeeded", "Skipped", "Skipped", "Succeeded"]
    assert db.names() == {"item!": 3, "item": 1}


@pytest.mark.parametrize("how", ["pending", "flushed", "database", "query"])
def test_a_failed_request_leaves_nothing_and_later_ones_go_on(db, how):
    def act(ctx, items):
        [item], session = items, ctx.db.session
        item.name += "!"
        session.add(Item(id=item.id + 10, name="new"))
        if item.id in (1, 3):
            if how == "database":
                session.add(Item(id=99, name="x", done=text("NULL")))
                return
            if how != "pending":
                session.execute(select(Item) if how == "flushed" else text("SELECT missing"))
            raise ValueError

    ran = run_over(db.with_items(4), select(Item), act, RequestJob)
    assert [request.status for request in ran.requests] == ["Failed", "Succeeded"] * 2
    assert db.column("SELECT id FROM item WHERE name <> 'item' ORDER BY id") == [2, 4, 12, 14]
    assert db.names() == {"item": 2, "item!": 2, "new": 2}


def test_a_request_sees_what_an_earlier_one_wrote_with_sql(db):
    def act(ctx, items):
        ctx.db.execute("UPDATE item SET name = name || '?' WHERE id > :id", {"id": items[0].id})
        exclaim(ctx, items)

    run_over(db.with_items(3), select(Item), act, RequestJob)
    assert db.column("SELECT name FROM item ORDER BY id") == ["item!", "item?!", "item??!"]


def test_contains_eager_is_for_a_batchable(shop):
    def act(ctx, baskets):
        for basket in baskets:
            for line in basket.lines:
                line.cents = 0

    source = select(Basket).join(Basket.lines).where(Line.place == 1).options(contains_eager(Basket.lines))
    assert "cannot use contains_eager" in run_over(shop, source, act, RequestJob).job.extended_status
    run_over(shop, source, act)
    assert shop.column("SELECT place FROM line WHERE cents = 0") == [1] * 4


def test_a_record_that_is_failed_is_not_written(db):
    def act(ctx, items):
        for item in items:
            item.name += "!"
            if item.id == 2:
                ctx.fail(item, "no")

    run_over(db.with_items(3), select(Item), act)
    assert db.column("SELECT name FROM item ORDER BY id") == ["item!", "item", "item!"]


def test_the_usual_ways_to_handle_a_session_lose_nothing(db):
    def act(ctx, items):
        with ctx.db.session as session, session.begin():
            exclaim(ctx, items)
        with suppress(IntegrityError), session.begin_nested():
            session.execute(text("INSERT INTO item (id) VALUES (1)"))
        session.close()
        exclaim(ctx, items)
        with sessionmaker(expire_on_commit=False)(bind=ctx.db.connection) as own, own.begin():
            own.add(Item(id=9, name="own"))

    run_over(db.with_items(2), select(Item), act)
    assert db.names() == {"item!!": 2, "own": 1}


def test_a_swallowed_error_of_a_flush_fails_the_chunk(db):
    def act(ctx):
        ctx.db.session.add(Item(id=1, name="again"))
        with suppress(IntegrityError):
            ctx.db.session.flush()

    assert "begin_nested" in within_a_chunk(db.with_items(1), act)


@pytest.mark.parametrize("load", [joinedload, selectinload])
def test_loader_options_order_limits_and_uuid_keys(shop, load):
    def act(ctx, baskets):
        for basket in baskets:
            place = next(places)
            for line in vars(basket)["lines"]:
                line.cents = place

    places = count(100)
    source = select(Basket).options(load(Basket.lines)).where(Basket.made > datetime(2020, 1, 1, 1, 2, 3))
    source = source.where(Basket.label.startswith("5% :off's")).order_by(Basket.made.desc()).limit(2).offset(1)
    assert outcomes(run_over(shop, source, act)) == ["Succeeded"] * 2
    assert shop.column("SELECT cents FROM line ORDER BY basket_id") == [1, 1, 101, 101, 100, 100, 4, 4]


def test_the_records_of_each_kind_of_select(shop):
    def records(source, show):
        seen = []
        ran = run_over(shop, source, lambda ctx, records: seen.extend(map(show, records)), batch_size=3)
        assert ran.job.outcome == "Success", (ran.job.extended_status, [each.message for each in ran.requests])
        return seen

    lines, other, total = Line.__table__, aliased(Line), func.sum(Line.cents).label("total")
    assert records(select(other).where(other.cents == 2), lambda line: line.place) == [1, 2]
    assert records(select(lines).where(lines.c.cents == 2), lambda row: (row.place, row["cents"])) == [(1, 2), (2, 2)]
    assert records(select(Line.cents).where(Line.place == 1).limit(2), dict) == [{"cents": 1}, {"cents": 2}]
    summed = select(Basket, total).join(Basket.lines).group_by(Basket.id).order_by(total.desc()).limit(2)
    assert records(summed, lambda row: (row.Basket.id.int, *row[1:])) == [(4, 8), (3, 6)]
    joined = select(Basket).join(Basket.lines).where(Line.cents > 2).distinct().order_by(Basket.made.desc())
    assert records(joined, lambda basket: basket.id.int) == [4, 3]
    limited = select(Line).options(with_loader_criteria(Line, Line.cents == 3))
    assert records(limited, lambda line: line.cents) == [3, 3]


def test_a_cut_off_that_moves_does_not_change_what_matches(db):
    limits = iter([2])
    run_over(db.with_items(3), lambda ctx: select(Item).where(Item.id <= next(limits, 0)), exclaim)
    assert db.names() == {"item!": 2, "item": 1}


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (union(select(Item.id), select(Item.done)), "UNION"),
        (text("SELECT id FROM item"), "TextClause"),
        (select(Item.name).group_by(Item.name), "GROUP BY"),
        (select(Item.name).distinct(), "DISTINCT"),
        (select(func.max(Item.id)), "max()"),
        (select(Item.id, func.row_number().over()), "window function"),
        (select(table("item", column("id"))), "primary key"),
    ],
)
def test_what_has_no_key_is_refused(sqlite, source, named):
    assert named in run_over(sqlite.with_items(2), source, exclaim).job.extended_status


@KINDS
def test_a_callout_may_follow_reads_and_keeps_an_edit_made_meanwhile(db, web, bases):
    def answer(call):
        if len(web.calls) == 1:
            db.execute("UPDATE item SET name = 'edited' WHERE id = 1")
        return 200, "!"

    def act(ctx, items):
        assert ctx.db.session.scalar(select(func.count(Item.id))) == 2
        for item in items:
            item.name += ctx.http.get(web.url).text

    web.answer = answer
    run_over(db.with_items(2), select(Item), act, *bases, AllowsCallouts)
    assert db.names() == {"edited!": 1, "item!": 1}


def test_sqlmodel(db):
    class Rename(Batchable):
        def start(self, ctx):
            return sqlmodel.select(Hero).where(Hero.id == 1)

        async def execute(self, ctx, heroes):
            exclaim(ctx, heroes)
            exclaim(ctx, ctx.db.session.exec(sqlmodel.select(Hero)))
            async with ctx.db.async_session as session:
                exclaim(ctx, await session.exec(sqlmodel.select(Hero)))

    run(Rename, db=db.with_items(2).url)
    assert db.names() == {"item!!!": 1, "item!!": 1}


def test_a_dry_run_changes_nothing(db):
    assert outcomes(run_over(db.with_items(2), select(Item), exclaim, dry_run=True)) == ["Succeeded"] * 2
    assert db.names() == {"item": 2}


@pytest.mark.slow
def test_kills_leave_every_row_changed_once_by_each_job(process, any_db):
    db = any_db
    rows, kills = int(os.environ.get("KILL_ROWS", 2_000)), int(os.environ.get("KILLS", 1))
    service = process(jobs=[sqlalchemy_jobs.__file__], db=db.with_items(rows))
    for name in ("Exclaim", "ExclaimAsync"):
        id = service.client.submit(name, batch_size=50).id
        for kill in range(kills):
            at, done = service.client.job(id).position, rows * kill // (kills + 2)
            service.until(id, lambda job, at=at, done=done: job.succeeded > done and job.position > at + 2)
            service.crash_and_restart()
        assert service.client.wait(id).succeeded == rows
        assert "attempt.lost" in service.event_types(id)
    assert db.names() == {"item!!": rows}


def test_a_selected_value_that_start_no_longer_gives_fails_the_job(sqlite):
    totals = count(6)
    job = run_over(sqlite.with_items(2), lambda ctx: select(Item.id, Item.id + next(totals)), print).job
    assert (job.status, job.succeeded, "now hold other values" in job.extended_status) == ("Failed", 0, True)


@KINDS
def test_commit_expires_instances_so_that_they_do_not_overwrite_a_statements_write(db, bases):
    def act(ctx, items):
        for item in items:
            ctx.db.session.execute(text("UPDATE item SET done = done + 100 WHERE id = :id"), {"id": item.id})
            ctx.db.session.commit()
            item.done += 1

    assert run_over(db.with_items(2), select(Item), act, *bases).job.outcome == "Success"
    assert db.column("SELECT done FROM item") == [101, 101]


@pytest.mark.parametrize("is_correlated", [False, True])
def test_a_subquery_over_the_whole_table_is_refused_since_it_would_drift(sqlite, is_correlated):
    class AboveAverage(Batchable):
        def start(self, ctx):
            other = Item.__table__.alias()
            average = select(func.avg(other.c.id)).where(other.c.name == (Item.name if is_correlated else "item"))
            return select(Item).where(Item.id > average.scalar_subquery())

        def execute(self, ctx, items):
            pass

    job = run(AboveAverage, db=sqlite.with_items(3).url).job
    assert (job.succeeded, "would drift" in (job.extended_status or "")) == (int(is_correlated), not is_correlated)
