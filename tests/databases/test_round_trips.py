"""Statements travel together to PostgreSQL. Only the number of trips may depend on that."""

from contextlib import closing

import pytest

from batchwright import Query, RequestJob, Skip
from tests.support.chunks import outcomes, run_over
from tests.support.proxy import Proxy

ITEMS = Query("SELECT id, done FROM item", key="id")


def bump(ctx, records):
    for record in records:
        record["done"] += 1
    ctx.db.update("item", records, key="id")


def bump_in_sql(ctx, records):
    ctx.db.execute("UPDATE item SET done = :done + 1 WHERE id = :id", records[0])


@pytest.mark.parametrize(("act", "bases", "batch_size"), [(bump, (), 2), (bump_in_sql, (RequestJob,), 50)])
def test_a_chunk_makes_two_trips_and_a_request_one(postgres, postgres_server, act, bases, batch_size):
    trips = []
    with closing(Proxy(postgres_server, swallows=trips.append)) as proxy:
        run_over(proxy.before(postgres.with_items(400)), ITEMS, act, *bases, batch_size=batch_size)
    assert postgres.column("SELECT DISTINCT done FROM item") == [1]
    assert 400 <= len(trips) < 550


def test_a_chunk_sees_what_the_one_before_it_wrote(any_postgres):
    def hand_on(ctx, records):
        ctx.db.execute("UPDATE item SET done = :done + 1 WHERE id = :id + 1", records[0])

    run_over(any_postgres.with_items(100), ITEMS, hand_on, batch_size=1)
    assert any_postgres.column("SELECT done FROM item ORDER BY id") == list(range(100))


def test_a_read_that_fails_takes_nothing_from_the_chunk_before_it(any_postgres):
    query = Query("SELECT id, done, 1 / (id - 80) AS ratio FROM item", key="id")

    def act(ctx, records):
        ctx.db.update("item", [{"id": each["id"], "done": each["done"] + 1} for each in records], key="id")

    ran = run_over(any_postgres.with_items(100), query, act, batch_size=1)
    assert outcomes(ran) == ["Succeeded"] * 79 + ["DivisionByZero"] + ["Succeeded"] * 20
    assert any_postgres.column("SELECT done FROM item ORDER BY id") == [1] * 79 + [0] + [1] * 20


def test_a_read_for_a_chunk_that_does_not_follow_holds_nothing(local, postgres, gate):
    service = local(at="2026-06-01T12:00Z", db=postgres.with_items(400))
    id = service.client.submit("Tally", {"gate": gate.port, "at": ["written 301"]}, batch_size=2).id
    gate.next()
    service.client.pause(id)
    gate.open()
    service.until(id, "Paused")
    postgres.execute("SET lock_timeout = '1500ms'; ALTER TABLE item ADD COLUMN extra int")
    assert service.client.wait(service.client.resume(id).id).result == 400
    assert postgres.names() == {"item!": 400}


def test_a_request_that_is_taken_back_leaves_its_neighbours_writes(any_postgres):
    def act(ctx, records):
        bump(ctx, records)
        if records[0]["id"] % 3 == 0:
            raise Skip("not this one")
        if records[0]["id"] % 3 == 1:
            ctx.db.execute("UPDATE item SET done = 1 / 0 WHERE id = :id", records[0])

    run_over(any_postgres.with_items(60), ITEMS, act, RequestJob, batch_size=4)
    assert any_postgres.column("SELECT done FROM item ORDER BY id") == [0, 1, 0] * 20


def test_a_statement_with_too_many_binds_fails_its_request_alone(postgres):
    def act(ctx, records):
        ids = range(70_000) if records[0]["id"] == 2 else [records[0]["id"]]
        ctx.db.execute("UPDATE item SET done = 1 WHERE id IN :ids", {"ids": list(ids)})

    assert run_over(postgres.with_items(3), ITEMS, act, RequestJob).job.failed == 1
    assert postgres.column("SELECT done FROM item ORDER BY id") == [1, 0, 1]
