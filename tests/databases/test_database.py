import threading
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest

from batchwright import AllowsCallouts, Batchable
from batchwright.testing import run
from tests.support.chunks import within_a_chunk
from tests.support.databases import Database


def test_postgres_takes_values_of_every_kind(postgres):
    postgres.execute(
        "CREATE TYPE mood AS ENUM ('ok', 'sad')",
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, d date, j jsonb, a int[], m mood, b bytea, s varchar(3))",
    )
    rows = [
        {
            "id": 1,
            "n": Decimal("1.10"),
            "d": date(2026, 1, 2),
            "j": {"a": [1]},
            "a": [1, 2],
            "m": "sad",
            "b": b"\0",
            "s": "a",
        },
        {"id": 2, "n": 2, "d": "2026-01-03", "j": None, "a": [], "m": None, "b": None, "s": 'q"\\'},
        {"id": 3, "n": 0.5, "d": None, "j": "[1]", "a": None, "m": "ok", "b": b"", "s": ""},
    ]

    def act(ctx):
        ctx.db.insert("t", [{"id": row["id"]} for row in rows])
        ctx.db.update("t", rows, key="id")

    assert within_a_chunk(postgres, act) is None
    assert postgres.execute("SELECT * FROM t ORDER BY id") == [
        tuple(rows[0].values()),
        (2, 2, date(2026, 1, 3), None, [], None, None, 'q"\\'),
        (3, Decimal("0.5"), None, [1], None, "ok", b"", ""),
    ]
    too_long = [{"id": id, "s": "abcd"} for id in (1, 2, 3)]
    assert "too long" in within_a_chunk(postgres, lambda ctx: ctx.db.update("t", too_long, key="id"))


def test_an_error_that_postgres_cannot_recover_from_is_not_hidden_by_catching_it(postgres):
    def act(ctx):
        ctx.db.execute("UPDATE item SET name = 'changed'")
        with suppress(Exception):
            ctx.db.insert("item", [{"id": 1}])

    assert "job code caught" in within_a_chunk(postgres.with_items(1), act)


def test_a_chunk_reads_many_databases_and_writes_to_one(sqlite, postgres):
    def copy(ctx):
        ctx.db.update("item", ctx.database("other").query("SELECT id, 'copied' AS name FROM item"), key="id")

    def both(ctx):
        ctx.db.execute("DELETE FROM item")
        ctx.database("other").execute("DELETE FROM item")

    settings = {"databases": {"other": postgres.with_items(2).url}}
    assert within_a_chunk(sqlite.with_items(2), copy, settings=settings) is None
    assert "only one commit" in within_a_chunk(sqlite, both, settings=settings)
    assert (sqlite.names(), postgres.names()) == ({"copied": 2}, {"item": 2})


def test_a_job_that_only_reads_needs_no_receipts(sqlite):
    within_a_chunk(sqlite.with_items(1), lambda ctx: ctx.db.query("SELECT * FROM item"))
    assert sqlite.column("SELECT name FROM sqlite_master") == ["item"]


def test_without_the_right_to_create_receipts_the_job_fails_with_the_ddl(postgres):
    role = f"role_of_{postgres.url.rpartition('/')[2]}"
    postgres.with_items(1).execute(
        f"CREATE ROLE {role} LOGIN", f"GRANT ALL ON item TO {role}", "REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    )

    class Wipe(Batchable):
        def execute(self, ctx, records):
            ctx.db.execute("DELETE FROM item")

    job = run(Wipe, records=[1], db=Database(postgres.url.replace("//postgres", f"//{role}")).url).job
    assert (job.status, job.pending) == ("Failed", 1)
    assert "CREATE TABLE IF NOT EXISTS batchwright_receipts" in job.extended_status
    assert postgres.names() == {"item": 1}


def test_endless_collisions_after_a_callout_fail_as_conflict(postgres, web):
    class Collide(Batchable, AllowsCallouts):
        def execute(self, ctx, records):
            ctx.http.post(web.url)
            ctx.db.query("SELECT * FROM item")
            postgres.execute("UPDATE item SET done = done + 1")
            ctx.db.execute("UPDATE item SET name = 'never'")

    assert run(Collide, records=[1], db=postgres.with_items(1).url).requests[0].error_type == "Conflict"


def test_two_threads_that_use_two_sqlite_files_crosswise_do_not_deadlock(sqlite, tmp_path):
    other, both_wrote = Database(tmp_path / "other.sqlite").with_items(1), threading.Barrier(2, timeout=30)

    class Cross(Batchable):
        def execute(self, ctx, records):
            own, foreign = ("default", "other") if ctx.thread == 1 else ("other", "default")
            ctx.database(own).execute("UPDATE item SET done = done + 1")
            both_wrote.wait()
            ctx.database(foreign).query("SELECT * FROM item")

    settings = {"databases": {"other": other.url}}
    job = run(Cross, records=range(4), batch_size=1, threads=2, db=sqlite.with_items(1).url, settings=settings).job
    assert (job.outcome, sqlite.value("SELECT done FROM item"), other.value("SELECT done FROM item")) == (
        "Success",
        2,
        2,
    )


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("int", ["1", "01"]),
        ("uuid", ["a" * 32, "A" * 32]),
        ("char(2)", ["a", "a "]),
        ("text COLLATE any_case", ["a", "A"]),
        ("real", [0.1, 0.100000001]),
    ],
)
def test_the_later_row_wins_also_where_only_postgres_takes_two_keys_for_one(postgres, kind, keys):
    postgres.execute(
        "CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
        f"CREATE TABLE t (id {kind} PRIMARY KEY, a text, b text)",
    )

    def act(ctx):
        ctx.db.upsert("t", [{"id": keys[0], "a": "old"}, {"id": keys[1], "a": "new"}], key="id")
        ctx.db.update("t", [{"id": keys[0], "b": "old"}, {"id": keys[1], "b": "new"}], key="id")

    assert within_a_chunk(postgres, act) is None
    assert postgres.execute("SELECT a, b FROM t") == [("new", "new")]


def test_text_is_not_cut_to_fit_a_domain_over_a_domain(postgres):
    postgres.execute("CREATE DOMAIN short AS varchar(3)", "CREATE DOMAIN code AS short", "CREATE TABLE t (id code)")
    rows = [{"id": "abcdef"}, {"id": "x"}]
    assert "too long" in within_a_chunk(postgres, lambda ctx: ctx.db.insert("t", rows))
    postgres.execute("INSERT INTO t VALUES ('abc')")
    assert within_a_chunk(postgres, lambda ctx: ctx.db.delete("t", rows, key="id")) is None
    assert postgres.column("SELECT id FROM t") == ["abc"]
