"""Nothing that one job does to its connection reaches another job, or the pooler's other clients."""

import os
import signal
from contextlib import closing

import pytest

from batchwright import Batchable, Query
from batchwright.testing import run
from tests.support.chunks import outcomes, run_over, within_a_chunk
from tests.support.databases import Database, PgBouncer
from tests.support.services import JOBS

TENANT = (
    "CREATE SCHEMA tenant",
    "CREATE TABLE tenant.item (LIKE item INCLUDING ALL)",
    "INSERT INTO tenant.item TABLE item",
)
LEFTOVERS = """
SELECT current_setting('search_path') AS path, current_user::text, current_setting('work_mem'),
    to_regclass('scratch')::text,
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) AS locks,
    (SELECT count(*) FROM pg_cursors WHERE name <> '') AS cursors,
    (SELECT count(*) FROM pg_listening_channels()) AS channels,
    (SELECT count(*) FROM pg_prepared_statements) AS prepared
"""


@pytest.mark.parametrize("then_fail", [False, True])
@pytest.mark.parametrize("is_pooled", [False, True])
def test_nothing_in_a_postgres_session_outlasts_its_transaction(postgres_server, postgres, is_pooled, then_fail):
    def act(ctx, records):
        seen.append(tuple(ctx.db.query(LEFTOVERS)[0].values()))
        ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", [{"id": 1}] * 10)
        ctx.db.execute("CREATE TEMP TABLE scratch (n int)")
        ctx.db.execute("DECLARE held CURSOR WITH HOLD FOR SELECT 1")
        ctx.db.execute("LISTEN news")
        ctx.db.query("SELECT pg_advisory_lock(7), meddle()")
        ctx.db.execute("SET search_path = tenant")
        ctx.db.execute("SET ROLE pg_monitor")
        assert not then_fail

    postgres.with_items(1).execute(
        *TENANT,
        "CREATE FUNCTION meddle() RETURNS text AS $$ SELECT set_config('work_mem', '77kB', false) $$ LANGUAGE sql",
    )
    with closing(PgBouncer(postgres_server, pool_size=1)) as pooler:
        db, seen = pooler.before(postgres) if is_pooled else postgres, []
        [before] = db.execute(LEFTOVERS)
        ran = run_over(db, range(3), act, batch_size=1)
        assert (ran.job.succeeded, db.value("SELECT done FROM item")) == ((0, 0) if then_fail else (3, 30))
        assert [*seen, *db.execute(LEFTOVERS)] == [before] * 4


def test_nothing_on_a_sqlite_connection_outlasts_its_transaction(sqlite, tmp_path):
    def act(ctx, records):
        assert ctx.db.query("PRAGMA recursive_triggers") == [{"recursive_triggers": 0}]
        ctx.db.execute("UPDATE item SET done = done + 1")
        ctx.db.execute("PRAGMA recursive_triggers = ON")
        ctx.db.execute("ATTACH :file AS other", {"file": str(tmp_path / "other.sqlite")})
        ctx.db.execute("CREATE TEMP TABLE item (done INTEGER)")

    assert run_over(sqlite.with_items(1), range(3), act, batch_size=1).job.succeeded == 3
    assert sqlite.value("SELECT done FROM item") == 3


def test_what_sqlite_would_ignore_or_commit_apart_is_refused(sqlite, tmp_path):
    def write_to_attached(ctx):
        ctx.db.execute("ATTACH :file AS other", {"file": other.url})
        ctx.db.execute("DELETE FROM other.item")

    other = Database(tmp_path / "other.sqlite").with_items(1)
    sqlite.execute("PRAGMA journal_mode = WAL")
    assert "still cascade" in within_a_chunk(sqlite, lambda ctx: ctx.db.execute("PRAGMA foreign_keys = OFF"))
    assert ("exactly-once" in within_a_chunk(sqlite, write_to_attached), other.names()) == (True, {"item": 1})


def test_the_helpers_follow_the_search_path_of_the_moment(postgres):
    def act(ctx, records):
        ctx.db.update("item", [{"id": 1, "done": 1}], key="id")
        ctx.db.query("SELECT set_config('search_path', 'tenant', true)")
        ctx.db.update("item", records, key="id")

    postgres.with_items(2).execute(*TENANT, "UPDATE item SET name = 'public'")
    assert run_over(postgres, Query("SELECT id, name FROM item", key="id"), act, batch_size=1).job.outcome == "Success"
    assert postgres.execute("SELECT DISTINCT name, done FROM tenant.item") == [("public", 0)]


def test_a_search_path_that_could_not_reach_the_chunks_is_refused(postgres):
    class InTenant(Batchable):
        def before_job(self, ctx):
            ctx.db.execute("SET search_path = tenant")

        def execute(self, ctx, records):
            ctx.db.execute("DELETE FROM item")

    job = run(InTenant, records=[1], db=postgres.with_items(1).url).job
    assert (job.status, "SET LOCAL" in job.extended_status, postgres.names()) == ("Failed", True, {"item": 1})


def test_a_crash_under_another_search_path_doubles_nothing(local, any_postgres):
    any_postgres.with_items(4).execute(*TENANT)
    service = local(db=any_postgres)
    job = service.run("InTenant", {"chunk": 3}, batch_size=2)
    assert (job.outcome, "attempt.lost" in service.event_types(job.id)) == ("Success", True)
    assert any_postgres.column("SELECT DISTINCT name FROM tenant.item") == ["item!"]
    assert any_postgres.column("SELECT schemaname FROM pg_tables WHERE tablename = 'batchwright_receipts'") == [
        "public"
    ]


def test_a_receipt_is_found_in_whichever_schema_it_was_left(local, postgres, gate):
    service = local(db=postgres.with_items(2))
    id = service.client.submit("DieAfterCommit", {"gate": gate.port, "at": ["no point"]}).id
    held = gate.next()
    postgres.execute(
        "CREATE SCHEMA tenant",
        "ALTER TABLE batchwright_receipts SET SCHEMA tenant",
        "CREATE TABLE batchwright_receipts (LIKE tenant.batchwright_receipts INCLUDING ALL)",
    )
    os.kill(held.pid, signal.SIGKILL)
    gate.open()
    assert (service.client.wait(id).outcome, postgres.names()) == ("Success", {"item!": 2})


def test_two_jobs_behind_a_pooler_write_their_own_tables_through_a_kill(process, pooled):
    pooled.with_items(600).execute("CREATE TABLE twin (LIKE item INCLUDING ALL)", "INSERT INTO twin TABLE item")
    service = process(db=pooled, jobs=[JOBS])
    ids = [service.client.submit("OneByOne", {"table": table}, batch_size=10).id for table in ("item", "twin")]
    service.until(ids[1], lambda job: job.succeeded)
    service.crash_and_restart()
    assert [service.client.wait(id).outcome for id in ids] == ["Success"] * 2
    assert pooled.execute("SELECT name FROM item UNION SELECT name FROM twin ORDER BY 1") == [
        ("item in item",),
        ("item in twin",),
    ]


def test_a_ledger_in_the_same_database_is_out_of_reach(local, postgres):
    postgres.execute(
        "DO $$ BEGIN CREATE ROLE batchwright LOGIN SUPERUSER; EXCEPTION WHEN duplicate_object THEN END $$",
        "CREATE TABLE events AS SELECT 1 AS id",
    )
    db = Database(postgres.url.replace("//postgres", "//batchwright"))
    service = local(db=db, ledger=db.url)
    statements = [
        "DELETE FROM events",
        "DELETE FROM payloads",
        "TRUNCATE batchwright.events",
        "DROP TABLE IF EXISTS views",
    ]
    job = service.run("RunSql", records=statements)
    assert [request.error_type for request in service.client.requests(job.id)] == [
        None,
        "UndefinedTable",
        "RaiseException",
        None,
    ]
    assert postgres.value("SELECT count(*) FROM public.events") == 0


def test_a_write_by_a_function_is_undone_for_a_failed_record_and_else_kept(postgres):
    def act(ctx, records):
        for record in records:
            ctx.db.query("SELECT charge(:id)", {"id": record})
            if record == 2:
                ctx.fail(record, "declined")

    postgres.with_items(3).execute(
        "CREATE FUNCTION charge(int) RETURNS int "
        "AS 'UPDATE item SET done = done + 1 WHERE id = $1 RETURNING 1' LANGUAGE sql"
    )
    assert outcomes(run_over(postgres, [1, 2, 3], act)) == ["Succeeded", "RecordFailed", "Succeeded"]
    assert postgres.column("SELECT done FROM item ORDER BY id") == [1, 0, 1]


def test_values_are_exact_whatever_the_database_prefers_to_show(postgres_server):
    db = postgres_server.create_database(options="ENCODING 'LATIN1' TEMPLATE template0")
    name, row = db.url.rpartition("/")[2], "0.30000000000000004, '2026-02-01 10:00+05:30', '-1 mon +1 day', 'é'"
    settings = [
        "extra_float_digits = 0",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "timezone = 'Asia/Kolkata'",
    ]
    db.execute(
        'CREATE TABLE t (f float8, at timestamptz, i interval, "é" text)',
        f"INSERT INTO t VALUES ({row})",
        *(f"ALTER DATABASE {name} SET {setting}" for setting in settings),
    )
    assert within_a_chunk(db, lambda ctx: ctx.db.insert("t", ctx.db.query("SELECT * FROM t"))) is None
    assert db.execute("SELECT count(*) FROM t GROUP BY f, at, i::text, t") == [(2,)]


def test_slices_and_functions_of_any_type_take_binds(postgres):
    def act(ctx):
        sql = """
            SELECT v[1:hi] AS a, v[:lo:hi] AS b, v[:hi] AS c, v[:lo] AS d, ARRAY[:lo, :lo] AS e, /* /* :x */ :y */
                concat(:s, :none) AS f, jsonb_build_object('k', :s) AS g
            FROM (SELECT ARRAY[7, 8, 9] AS v, 2 AS hi) AS t
        """
        [row] = ctx.db.query(sql, {"lo": 2, "s": "x", "none": None})
        assert list(row.values()) == [[7, 8], [8], [7, 8], 8, [2, 2], "x", {"k": "x"}]

    assert within_a_chunk(postgres, act) is None
