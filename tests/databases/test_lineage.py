"""A row that was read through a view, a UNION or a join is written back as safely as one from its table."""

from dataclasses import dataclass

import pytest

from batchwright import Batchable, Query, RequestJob
from batchwright.testing import run
from tests.databases.test_changes import after_edits
from tests.support.chunks import outcomes, run_over, within_a_chunk

EDITS = ["UPDATE person SET email = 'new@' WHERE id = 1", "UPDATE person SET name = 'edited' WHERE id = 2"]
MIXED = "SELECT * FROM person WHERE id < 3 UNION ALL SELECT * FROM staging WHERE id > 2"


@pytest.fixture
def people(db):
    db.execute(
        "CREATE TABLE person (id int PRIMARY KEY, name text, email text)",
        "INSERT INTO person VALUES (1, 'a', 'a@'), (2, 'b', 'b@'), (3, 'c', 'c@')",
        "CREATE TABLE staging (id int PRIMARY KEY, name text, email text)",
        "INSERT INTO staging VALUES (1, 'A', 'A@'), (2, 'B', 'B@'), (3, 'C', 'C@'), (4, 'D', 'D@')",
        "CREATE TABLE tag (id int, word text)",
        "INSERT INTO tag SELECT id, 'tag' FROM staging",
        "CREATE VIEW plain AS SELECT * FROM person",
        "CREATE VIEW renamed (a, b, c) AS SELECT p.id, name, email FROM plain p JOIN tag ON tag.id = p.id",
        "CREATE VIEW halves AS SELECT * FROM person WHERE id = 1 UNION SELECT a, b, c FROM renamed WHERE a > 1",
    )
    return db


def rows_of(db, table="person"):
    return db.execute(f"SELECT name, email FROM {table} ORDER BY id")


def exclaim(table="person", verb="update"):
    def act(ctx, records):
        for record in records:
            record["name"] += "!"
        getattr(ctx.db, verb)(table, records, key="id")

    return act


def snapshot(sql):
    return Query(f"{sql} ORDER BY 1", snapshot=True)


@pytest.mark.parametrize(
    ("source", "verb", "bases"),
    [
        (snapshot("SELECT * FROM plain"), "update", ()),
        (snapshot("SELECT a AS id, b AS name, c AS email FROM renamed"), "upsert", ()),
        (snapshot("SELECT * FROM halves"), "update", (RequestJob,)),
        (snapshot("SELECT * FROM person WHERE id = 1 UNION ALL SELECT * FROM person WHERE id > 1"), "update", ()),
        (snapshot("SELECT * FROM person EXCEPT SELECT * FROM staging"), "update", ()),
        (
            snapshot("WITH p (id, name, email) AS (SELECT * FROM renamed) SELECT id, name, (email) AS email FROM p"),
            "update",
            (),
        ),
        (
            snapshot(
                "WITH RECURSIVE chain AS (SELECT * FROM person WHERE id = 1 UNION ALL "
                "SELECT person.* FROM person JOIN chain ON person.id = chain.id + 1) SELECT * FROM chain"
            ),
            "update",
            (),
        ),
        (lambda ctx: ctx.db.query("SELECT * FROM halves ORDER BY id"), "update", ()),
        (lambda ctx: [{**row} for row in ctx.db.query("SELECT * FROM plain ORDER BY id")], "upsert", (RequestJob,)),
    ],
)
def test_a_later_edit_stays_or_fails_its_record_alone(people, source, verb, bases):
    ran = after_edits(people, EDITS, source, exclaim(verb=verb), *bases)
    assert outcomes(ran) == ["Succeeded", "Conflict", "Succeeded"]
    assert rows_of(people) == [("a!", "new@"), ("edited", "b@"), ("c!", "c@")]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize("source", ["person", "plain", "halves"])
def test_a_write_to_a_view_keeps_a_later_edit(people, source):
    ran = after_edits(people, EDITS, snapshot(f"SELECT * FROM {source}"), exclaim("plain"))
    assert outcomes(ran) == ["Succeeded", "Conflict", "Succeeded"]
    assert rows_of(people) == [("a!", "new@"), ("edited", "b@"), ("c!", "c@")]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM person WHERE id < 3 UNION ALL SELECT id, name, lower(email) FROM person WHERE id = 3",
        "SELECT id, name, email FROM tag JOIN person USING (id)",
        "SELECT id, name, email FROM (SELECT * FROM tag NATURAL JOIN person) AS joined",
        "SELECT tag.id, name, email FROM tag, person WHERE word = 'tag' AND person.id = tag.id",
    ],
)
def test_a_record_that_may_be_from_the_row_fails_if_the_row_differs(people, sql):
    assert outcomes(after_edits(people, EDITS, snapshot(sql), exclaim())) == ["Conflict", "Conflict", "Succeeded"]
    assert rows_of(people) == [("a", "new@"), ("edited", "b@"), ("c!", "c@")]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_query_that_cannot_be_parsed_overwrites_no_edit(people):
    sql = "SELECT * FROM plain WHERE CAST(id AS odd type name) > 0"
    ran = after_edits(people, EDITS, lambda ctx: ctx.db.query(sql), exclaim())
    assert (ran.job.succeeded, rows_of(people)) == (1, [("a", "new@"), ("edited", "b@"), ("c!", "c@")])


def test_a_union_with_another_table_is_merged_by_key_and_not_from_a_snapshot(people):
    ran = after_edits(people, EDITS[:1], snapshot(MIXED), exclaim(verb="upsert"))
    assert outcomes(ran) == ["Conflict", "Succeeded", "Conflict", "Conflict"]
    assert "Use a Query with a key" in ran.requests[3].message
    assert rows_of(people) == [("a", "new@"), ("b!", "b@"), ("c", "c@")]
    assert run_over(people, Query(MIXED, key="id"), exclaim(verb="upsert"), RequestJob).job.outcome == "Success"
    assert rows_of(people) == [("a!", "new@"), ("b!!", "b@"), ("C!", "C@"), ("D!", "D@")]


def test_an_outer_join_still_inserts_the_rows_that_it_did_not_find(people):
    sql = "SELECT s.id, s.name, p.email FROM staging s LEFT JOIN person p ON p.id = s.id"
    ran = after_edits(people, EDITS[:1], snapshot(sql), exclaim(verb="upsert"))
    assert outcomes(ran) == ["Conflict", "Succeeded", "Succeeded", "Succeeded"]
    assert rows_of(people) == [("a", "new@"), ("B!", "b@"), ("C!", "c@"), ("D!", None)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM halves",
        "SELECT id, min(name) AS name, max(email) AS email FROM plain GROUP BY id",
        "SELECT p.* FROM plain p JOIN staging USING (id)",
    ],
)
def test_a_copy_into_another_table_is_written_in_full(people, sql):
    assert after_edits(people, EDITS, snapshot(sql), exclaim("staging", "upsert")).job.outcome == "Success"
    assert rows_of(people, "staging") == [("a!", "a@"), ("b!", "b@"), ("c!", "c@"), ("D", "D@")]


def test_a_view_that_is_replaced_during_the_job_is_read_again(people):
    class Copy(Batchable):
        def execute(self, ctx, ids):
            ctx.db.update("person", ctx.db.query("SELECT * FROM own WHERE id IN :ids", {"ids": ids}), key="id")

        def before_chunk(self, ctx):
            people.execute("DROP VIEW IF EXISTS own", f"CREATE VIEW own AS SELECT * FROM {tables.pop()}")

    tables = ["staging", "person"]
    assert run(Copy, records=[1, 2], db=people.url, batch_size=1).job.outcome == "Success"
    assert rows_of(people) == [("a", "a@"), ("B", "B@"), ("c", "c@")]


def test_a_union_is_copied_between_schemas_that_have_the_same_table(postgres):
    def act(ctx):
        rows = ctx.db.query("SELECT * FROM item WHERE id = 1 UNION SELECT * FROM item WHERE id = 2")
        ctx.db.execute("SET LOCAL search_path = tenant")
        ctx.db.update("item", rows, key="id")

    postgres.with_items(2).execute(
        "CREATE SCHEMA tenant", "CREATE TABLE tenant.item AS SELECT id, 'old' AS name, done FROM item"
    )
    assert (within_a_chunk(postgres, act), postgres.column("SELECT name FROM tenant.item")) == (None, ["item"] * 2)


def test_a_value_from_elsewhere_is_written_though_it_equals_the_inputs_default(people):
    class Typed(Batchable):
        @dataclass
        class Input:
            id: int
            name: str
            email: str | None = None

        def start(self, ctx):
            return Query("SELECT id, name, nullif(email, email) AS email FROM plain", key="id")

        def execute(self, ctx, records):
            ctx.db.update("person", records, key="id")

    assert run(Typed, db=people.url).job.outcome == "Success"
    assert people.column("SELECT email FROM person") == [None] * 3


@pytest.mark.parametrize(
    ("read", "written", "outcome"), [("low", "part", "Succeeded"), ("part", "low", "Conflict")], ids=["up", "down"]
)
def test_a_partition_and_its_table_have_the_same_rows(postgres, read, written, outcome):
    postgres.execute(
        "CREATE TABLE part (id int PRIMARY KEY, name text, email text) PARTITION BY RANGE (id)",
        "CREATE TABLE low (email text, name text, id int NOT NULL)",
        "ALTER TABLE part ATTACH PARTITION low FOR VALUES FROM (1) TO (10)",
        "INSERT INTO part VALUES (1, 'a', 'a@'), (2, 'b', 'b@')",
    )
    edits = ["UPDATE part SET email = 'new@' WHERE id = 1"]

    def act(ctx, records):
        while edits:
            postgres.execute(edits.pop())
        exclaim(written)(ctx, records)

    ran = run_over(postgres, snapshot(f"SELECT id, name, email FROM {read}"), act)
    assert outcomes(ran) == [outcome, "Succeeded"]
    assert rows_of(postgres, "part") == [("a!" if outcome == "Succeeded" else "a", "new@"), ("b!", "b@")]
