"""`testing.run` on the Engine or Connection of a SQLAlchemy test."""

import pytest
import sqlalchemy
from sqlalchemy import text

from batchwright import Query, Refusal, RequestJob
from batchwright.testing import run

NAMES = text("SELECT name FROM item ORDER BY id")


class Exclaim(RequestJob):
    def start(self, ctx):
        return Query("SELECT id, name FROM item", key="id")

    def process(self, ctx, request):
        ctx.db.update("item", [request.input | {"name": request.input["name"] + "!"}], key="id")
        ctx.db.connection.execute(text("UPDATE item SET name = name || '?' WHERE id = :id"), request.input)
        assert request.input["id"] != 2


@pytest.fixture
def engine_for():
    engines = []

    def create(url, **options):
        engines.append(sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), **options))
        return engines[-1]

    yield create
    for engine in engines:
        engine.dispose()


@pytest.mark.parametrize("has_written", [False, True])
def test_a_job_works_in_the_tests_transaction_and_is_rolled_back_with_it(db, engine_for, has_written):
    db.with_items(3)
    with engine_for(db.url if db.is_postgres else f"sqlite:///{db.url}").connect() as connection:
        if has_written:
            connection.execute(text("INSERT INTO item (id, name) VALUES (4, 'new')"))
        assert run(Exclaim, db=connection, batch_size=2, threads=2).job.failed == 1
        assert connection.scalars(NAMES).all() == ["item!?", "item", "item!?", *["new!?"] * has_written]
        connection.rollback()
    assert db.names() == {"item": 3}


def test_a_job_works_on_an_engine_in_memory(engine_for):
    engine = engine_for("sqlite://")
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT)"))
        connection.execute(text("INSERT INTO item VALUES (1, 'a')"))
    assert run(Exclaim, db=engine).job.outcome == "Success"
    with engine.connect() as connection:
        assert connection.scalars(NAMES).all() == ["a!?"]
        with pytest.raises(Refusal, match="check_same_thread"):
            run(Exclaim, db=connection)
