import json

import pytest

from batchwright import AllowsCallouts, Batchable, Query, Queueable, Refusal, RequestJob
from batchwright.testing import run
from tests.support.services import JOBS, command


def contents(db):
    tables = "information_schema.tables WHERE table_schema = 'public'" if db.is_postgres else "sqlite_master"
    return db.value(f"SELECT count(*) FROM {tables}"), db.execute("SELECT * FROM item ORDER BY id")


class Later(Queueable):
    def execute(self, ctx):
        raise AssertionError


class Everything(Batchable):
    def start(self, ctx):
        return Query("SELECT id, name, done FROM item", key="id")

    def execute(self, ctx, records):
        assert ctx.dry_run
        ctx.fail(records[3], "no good")
        ctx.db.update("item", [records[0] | {"name": "new"}, records[1], {"id": 0, "name": "nobody"}], key="id")
        ctx.db.delete("item", records[2:4], key="id")
        ctx.db.upsert("item", [{"id": records[0]["id"] + 1000, "name": "added"}], key="id")
        ctx.db.execute("UPDATE Item SET done = 1 WHERE id = :id", records[4])
        ctx.email("a@example.com", "Hi", "")

    def finish(self, ctx):
        ctx.db.execute("CREATE TABLE report (line TEXT)")
        ctx.enqueue(Later())


def test_a_dry_run_keeps_nothing_and_reports_what_would_change(db):
    before = contents(db.with_items(100))
    ran = run(Everything, db=db.url, dry_run=True, sample=10, batch_size=5)
    assert (contents(db), ran.emails, ran.children) == (before, [], [])
    view = ran.job.dry_run
    assert view.rows == {"item": {"updated": 4, "unchanged": 2, "missing": 2, "deleted": 2, "inserted": 2}}
    assert (ran.job.requests, ran.job.failed, view.emails, view.jobs) == (
        10,
        2,
        2,
        1,
    )
    assert (view.estimate.requests, view.estimate.failed, view.estimate.rows["item"]["deleted"]) == (100, 20, 20)
    assert [(change.action, change.key, change.before, change.after) for change in ran.changes[:3]] == [
        ("updated", {"id": 1}, {"name": "item"}, {"name": "new"}),
        ("deleted", {"id": 3}, {"id": 3, "name": "item", "done": 0}, None),
        ("inserted", {"id": 1001}, None, {"id": 1001, "name": "added", "done": 0}),
    ]


def test_the_sample_is_the_first_thousand_and_a_failed_request_would_change_nothing(sqlite):
    class Insert(RequestJob):
        def process(self, ctx, request):
            ctx.db.insert("item", [{"id": request.number}])
            assert request.number % 2

    job = run(Insert, records=range(2_500), db=sqlite.with_items(0).url, dry_run=True).job
    assert (job.requests, job.dry_run.estimate.requests, job.dry_run.rows) == (
        1_000,
        2_500,
        {"item": {"inserted": 500}},
    )
    with pytest.raises(Refusal, match="pause_after"):
        run(Insert, records=[1], sample=5)


def test_a_dry_run_makes_only_calls_that_read(web):
    class Call(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            ctx.http.request(request.input, web.url)

    ran = run(Call, records=["GET", "POST", "DELETE"], dry_run=True)
    assert ([call.method for call in web.calls], ran.job.failed) == (["GET"], 2)


def test_pause_after_runs_just_that_many_for_real_across_threads(local, sqlite):
    service = local(db=sqlite.with_items(100))
    id = service.client.submit("Append", pause_after=25, threads=3, batch_size=10).id
    job = service.until(id, "Paused")
    assert (job.stop_reason, job.succeeded, sqlite.names()) == ("PauseAfter", 25, {"item!": 25, "item": 75})
    assert (service.client.wait(service.client.resume(id).id).outcome, sqlite.names()) == ("Success", {"item!": 100})


def test_a_dry_run_on_the_command_line_neither_continues_nor_approves_the_real_job(sqlite, tmp_path):
    args = ["run", f"{JOBS}:Append", "--db", sqlite.with_items(9).url]
    assert "waits for approval" in command(*args, "--pause-after", 2, cwd=tmp_path).stdout
    assert "Item id=1  name: 'item!' → 'item!!'" in command(*args, "--dry-run", cwd=tmp_path).stdout
    assert len(json.loads(command("changes", 2, "--json", cwd=tmp_path).stdout)) == 9 + 1
    assert (command(*args, cwd=tmp_path).returncode, sqlite.names()) == (2, {"item!": 2, "item": 7})


@pytest.mark.parametrize(
    "act",
    [
        lambda db: db.connection.connection.executescript("DELETE FROM item"),
        lambda db: db.query("PRAGMA user_version(7)"),
    ],
)
def test_no_way_round_the_rollback_on_sqlite(sqlite, act):
    class Sly(Batchable):
        def execute(self, ctx, records):
            act(ctx.db)

    run(Sly, records=[1], db=sqlite.with_items(1).url, dry_run=True)
    assert (sqlite.names(), sqlite.value("PRAGMA user_version")) == ({"item": 1}, 0)


@pytest.mark.parametrize(
    ("sql", "action"),
    [
        ("-- update the log\nDELETE FROM item", "deleted"),
        ("REPLACE INTO item (id) VALUES (9)", "inserted"),
    ],
)
def test_a_dry_run_names_the_table_of_a_statement(sqlite, sql, action):
    class Raw(Batchable):
        def execute(self, ctx, records):
            ctx.db.execute(sql)

    rows = run(Raw, records=[1], db=sqlite.with_items(1).url, dry_run=True).job.dry_run.rows
    assert rows == {"item": {action: 1}}
