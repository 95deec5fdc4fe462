from decimal import Decimal

import pytest

from batchwright import Batchable, Query, Refusal
from batchwright.testing import run


def job_over(query, act=lambda ctx, records: None):
    """Return a job class that runs `act` over the query, and the list that collects the records it is given."""
    seen = []

    class Over(Batchable):
        def start(self, ctx):
            return query

        def execute(self, ctx, records):
            seen.extend(map(dict, records))
            act(ctx, records)

    return Over, seen


def mark(ctx, records):
    ctx.db.update("item", [{"id": record["id"], "done": 1} for record in records], key="id")


def delete(ctx, records):
    ctx.db.delete("item", records, key="id")


def fail_five(ctx, records):
    for record in records:
        if record["id"] % 200 == 0:
            ctx.fail(record, "always")
    mark(ctx, records)


def mark_and_insert(ctx, records):
    mark(ctx, records)
    ctx.db.insert("item", [{"id": record["id"] + 1000} for record in records])


@pytest.mark.parametrize(("act", "left"), [(mark, 0), (delete, 0), (fail_five, 5), (mark_and_insert, 1000)])
def test_a_job_may_change_what_it_filters_on(db, act, left):
    job, seen = job_over(Query("SELECT id FROM item WHERE done = 0", key="id"), act)
    assert run(job, db=db.with_items(1000).url, batch_size=70).job.pending == 0
    assert [record["id"] for record in seen] == list(range(1, 1001))
    assert db.value("SELECT count(*) FROM item WHERE done = 0") == left


@pytest.mark.parametrize("order", ["", " ORDER BY name"])
@pytest.mark.parametrize(
    ("keys", "problem"), [("1, 2, 2, 2, NULL, NULL, 3", "code is NULL"), ("1, 2, 3, 2", "code is not unique: 2 ")]
)
def test_a_null_or_duplicate_key_fails_in_preparing(db, keys, problem, order):
    rows = ", ".join(f"({key}, 'a')" for key in keys.split(","))
    db.execute("CREATE TABLE t (code INTEGER, name TEXT)", f"INSERT INTO t VALUES {rows}")
    job, seen = job_over(Query(f"SELECT code, name FROM t{order}", key="code"))
    view = run(job, db=db.url).job
    assert [moment.status for moment in view.timeline][-2:] == ["Preparing", "Failed"]
    assert problem in view.extended_status
    assert seen == []


def test_rows_are_read_afresh_and_those_that_left_are_skipped(db):
    def change_later_rows(ctx, records):
        ctx.db.execute("UPDATE item SET done = 1 WHERE id = 2")
        ctx.db.execute("DELETE FROM item WHERE id = 3")
        ctx.db.execute("UPDATE item SET name = 'new' WHERE id = 4")

    job, seen = job_over(
        Query("SELECT id, name FROM item WHERE done = :done", key="id", params={"done": 0}), change_later_rows
    )
    ran = run(job, db=db.with_items(4).url, batch_size=1)
    assert seen == [{"id": 1, "name": "item"}, {"id": 4, "name": "new"}]
    assert [request.status for request in ran.requests] == ["Succeeded", "Skipped", "Skipped", "Succeeded"]
    assert "no longer matches" in ran.requests[1].message


def test_order_and_limit_choose_the_keys_once(db):
    job, seen = job_over(Query("SELECT id FROM item ORDER BY id DESC LIMIT 5 OFFSET 1;", key="id"), delete)
    run(job, db=db.with_items(10).url, batch_size=2)
    assert [record["id"] for record in seen] == [9, 8, 7, 6, 5]


def test_a_key_may_be_composite(db):
    db.execute(
        "CREATE TABLE t (a INTEGER, b TEXT, PRIMARY KEY (a, b))", "INSERT INTO t VALUES (1, 'x'), (1, 'y'), (2, 'x')"
    )
    job, seen = job_over(Query("SELECT A, B FROM t", key=["A", "B"]))
    ran = run(job, db=db.url, batch_size=2)
    assert seen == [{"A": 1, "B": "x"}, {"A": 1, "B": "y"}, {"A": 2, "B": "x"}]
    assert (ran.requests[1].key, ran.job.warnings) == ([1, "y"], [])


@pytest.mark.parametrize(
    ("kind", "literals"),
    [
        ("numeric", ["1.10000000000000000001", "1.10000000000000000002"]),
        ("real", ["0.1", "0.7"]),
        ("bigint", ["9007199254740993", "9007199254740992"]),
        ("uuid", ["gen_random_uuid()", "gen_random_uuid()"]),
        ("timestamptz", ["'2026-11-01 05:30:00.000001Z'", "'2026-11-01 06:30:00.000001Z'"]),
        ("bytea", [r"'\x00'", r"'\x0001'"]),
        ("char(5)", ["'a'", "'b'"]),
        ("numeric", ["'NaN'", "'Infinity'"]),
        ("date", ["'infinity'", "'2026-01-01'"]),
        ("interval", ["'1 mon'", "'1 day'"]),
        ("jsonb", ["'null'", "'[1.50]'"]),
        ("int[]", ["'{}'", "'[0:1]={1,2}'"]),
        ("int4range", ["'empty'", "'[1,2)'"]),
        ("inet", ["'10.0.0.1'", "'10.0.0.0/8'"]),
    ],
)
def test_keys_keep_their_type_and_precision(postgres, kind, literals):
    postgres.execute(f"CREATE TABLE t (k {kind} PRIMARY KEY)", f"INSERT INTO t VALUES ({'), ('.join(literals)})")
    job, _ = job_over(Query("SELECT k FROM t", key="k"), lambda ctx, records: ctx.db.delete("t", records, key="k"))
    assert run(job, db=postgres.url, batch_size=1).job.succeeded == 2
    assert postgres.value("SELECT count(*) FROM t") == 0


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT name AS id, count(*) AS n FROM item GROUP BY name",
        "SELECT id, row_number() OVER (ORDER BY id) AS n FROM item",
        "SELECT id FROM item WHERE id > (SELECT avg(id) FROM item)",
    ],
)
def test_a_query_that_would_drift_needs_a_snapshot(db, sql):
    db.with_items(3)
    assert "snapshot=True" in run(job_over(Query(sql, key="id"))[0], db=db.url).job.extended_status
    assert run(job_over(Query(sql, snapshot=True))[0], db=db.url).job.outcome == "Success"


def test_an_aggregate_that_the_parser_does_not_know_is_refused_too(db):
    db.with_items(3)
    postgres = ["jsonb_agg(id)", "pg_catalog.sum(id)", "own_sum(id) FILTER (WHERE id > 1)", "own_sum(DISTINCT id)"]
    for call in postgres if str(db.url).startswith("postgres") else ["total(id)"]:
        query = Query(f"SELECT id, (SELECT {call} FROM item) AS whole FROM item", key="id")
        assert "has an aggregate" in run(job_over(query)[0], db=db.url).job.extended_status


def test_a_query_that_cannot_be_parsed_is_judged_by_its_words(sqlite):
    sqlite.with_items(3)
    sql = "SELECT id FROM item WHERE CAST(id AS UNSIGNED BIG ODD INT) > "
    assert (
        "snapshot=True"
        in run(job_over(Query(f"{sql}(SELECT avg(id) FROM item)", key="id"))[0], db=sqlite.url).job.extended_status
    )
    job = run(job_over(Query(f"{sql}0", key="id"))[0], db=sqlite.url).job
    assert (job.succeeded, job.warnings) == (3, [])


def test_a_snapshot_keeps_rows_as_they_were_with_their_types(postgres):
    job, seen = job_over(
        Query("SELECT name, 1.50 AS price FROM item", snapshot=True), lambda ctx, _: ctx.db.execute("DELETE FROM item")
    )
    run(job, db=postgres.with_items(2).url, batch_size=1)
    assert seen == [{"name": "item", "price": Decimal("1.50")}] * 2


def test_a_key_without_an_index_is_reported(db):
    db.execute("CREATE TABLE t (code INTEGER)", "INSERT INTO t VALUES (1), (2)")
    [warning] = run(job_over(Query("SELECT code FROM t", key="code"))[0], db=db.url).job.warnings
    assert "no index" in warning


def test_start_cannot_write(db):
    class Writes(Batchable):
        def start(self, ctx):
            ctx.db.execute("DELETE FROM item")

        def execute(self, ctx, records):
            pass

    assert "can only read" in run(Writes, db=db.with_items(2).url).job.extended_status
    assert db.names() == {"item": 2}


def test_a_submitted_query_takes_the_place_of_start(db):
    job, seen = job_over(None)
    run(
        job,
        db=db.with_items(5).url,
        query={"sql": "SELECT id FROM item WHERE id > :n", "key": "id", "params": {"n": 3}},
    )
    assert seen == [{"id": 4}, {"id": 5}]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM item RETURNING id",
        "SELECT id FROM item; DELETE FROM item",
        "WITH gone AS (DELETE FROM item RETURNING id) SELECT id FROM gone",
        "SELECT id INTO copy FROM item",
        "ATTACH 'other.sqlite' AS other",
        "PRAGMA writable_schema = ON",
        "VACUUM INTO 'copy.sqlite'",
    ],
)
def test_a_submitted_query_can_only_read(db, sql):
    with pytest.raises(Refusal, match="only read|one statement"):
        run(job_over(None)[0], db=db.with_items(2).url, query={"sql": sql, "snapshot": True})
    assert db.names() == {"item": 2}


def test_a_submitted_query_cannot_write_through_a_function(postgres):
    postgres.with_items(2).execute("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM item RETURNING 1' LANGUAGE sql")
    ran = run(job_over(None)[0], db=postgres.url, query={"sql": "SELECT id, wipe() FROM item", "key": "id"})
    assert ran.job.outcome != "Success"
    assert postgres.names() == {"item": 2}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM item WHERE random() < 0.5",
        "SELECT id FROM (SELECT id, random() AS r FROM item) AS drawn WHERE r < 0.5",
        "SELECT id FROM item TABLESAMPLE BERNOULLI (50)",
        "SELECT id FROM half",
        "SELECT random() AS id FROM item",
    ],
)
def test_a_sample_that_would_be_drawn_for_each_chunk_is_refused(db, sql):
    db.with_items(300).execute("CREATE VIEW half AS SELECT id FROM item WHERE random() < 0.5")
    job, seen = job_over(Query(sql, key="id"))
    assert ("snapshot=True" in run(job, db=db.url).job.extended_status, seen) == (True, [])


def test_a_sample_can_be_drawn_once_by_its_order(db):
    job, seen = job_over(Query("SELECT id, random() AS r FROM item ORDER BY random() LIMIT 50", key="id"))
    assert (run(job, db=db.with_items(300).url, batch_size=10).job.succeeded, len(seen)) == (50, 50)
