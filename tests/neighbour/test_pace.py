"""Jobs that wait for replicas or for their hook, rest, and size their own chunks."""

from contextlib import closing

import pytest

from batchwright import Batchable, Options
from batchwright.refusal import Invalid
from batchwright.testing import run
from tests.support.databases import Database, Postgres


def waits(reason):
    return lambda job: job.status == "Scheduled" and job.waiting_for.reason == reason


def sizes(service, id):
    return [event.data["size"] for event in service.client.events(job=id) if event.type == "job.resized"]


def test_a_job_waits_for_a_replica_and_goes_on_by_itself(serve):
    with closing(Postgres()) as primary, closing(Postgres(replica_of=primary)) as replica:
        service = serve(db := primary.create_database().with_items(100))
        assert service.run("Bump", max_lag_s=0.5).warnings == []
        replica.execute("SELECT pg_wal_replay_pause()")
        id = service.client.submit("Bump", {"chunk_s": 0.1}, batch_size=2, max_lag_s=0.5).id
        view = service.until(id, waits("replica_lag"))
        assert (view.running, "behind" in view.waiting_for.detail) == (0, True)
        assert db.value("SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'") == 0
        service.client.change(id, batch_size=200)
        service.until(id, waits("replica_lag"))
        replica.execute("SELECT pg_wal_replay_resume()")
        assert (service.client.wait(id, 60).outcome, db.value("SELECT sum(done) FROM item")) == ("Success", 200)

        db.execute("CREATE ROLE blind LOGIN", "GRANT ALL ON item TO blind")
        service.restart(db=Database(db.url.replace("//postgres:", "//blind:")))
        view = service.until(service.client.submit("Bump", max_lag_s=5).id, waits("replica_lag"))
        assert (view.succeeded, 'GRANT pg_monitor TO "blind"' in view.waiting_for.detail) == (0, True)
        service.stop()


def test_max_lag_s_is_never_taken_for_met_on_sqlite(serve, sqlite):
    service = serve(sqlite.with_items(3), max_lag_s=5)
    with pytest.raises(Invalid, match="max_lag_s needs a PostgreSQL"):
        service.client.submit("Bump")
    id = service.client.submit("Bump", max_lag_s=None, start=False).id
    service.client.change(id, max_lag_s=1)
    service.client.start(id)
    assert "cannot be read" in service.until(id, waits("replica_lag")).waiting_for.detail
    service.client.change(id, max_lag_s=None)
    assert service.client.wait(id, 60).outcome == "Success"


def test_a_throttled_job_waits_with_no_events_also_through_a_restart(serve, sqlite, tmp_path, gate):
    (flag := tmp_path / "busy").touch()
    service = serve(sqlite.with_items(3))
    id = service.client.submit("Polite", {"flag": str(flag), "gate": gate.port}).id
    gate.next().release()
    view = service.until(id, waits("throttle"))
    gate.next().release()
    gate.next()
    assert (service.client.job(id).position, view.waiting_for.detail[:13]) == (view.position, "The queue has")
    gate.open()
    service.restart()
    service.until(id, lambda job: job.position > view.position and waits("throttle")(job))
    assert sqlite.value("SELECT sum(done) FROM item") == 0
    flag.unlink()
    assert (service.client.wait(id, 60).outcome, sqlite.value("SELECT sum(done) FROM item")) == ("Success", 3)


def test_a_throttle_hook_may_only_read_and_a_field_of_that_name_is_no_hook(sqlite):
    class Writes(Batchable):
        def throttle(self, ctx):
            ctx.db.execute("DELETE FROM item")

        def execute(self, ctx, records):
            pass

    class Slow(Batchable):
        throttle: float = 0.5

        def execute(self, ctx, records):
            pass

    job = run(Writes, records=[1], db=sqlite.with_items(1).url).job
    assert (job.status, job.pending, "can only read" in job.extended_status) == ("Failed", 1, True)
    assert (run(Slow, records=[1]).job.outcome, sqlite.names()) == ("Success", {"item": 1})


def test_a_job_rests_after_each_chunk_until_the_ratio_is_changed(serve, sqlite):
    service = serve(sqlite.with_items(4), rest_ratio=1000)
    id = service.client.submit("Bump", {"chunk_s": 0.05}, batch_size=1).id
    view = service.until(id, waits("rest"))
    assert (view.succeeded, (view.waiting_for.until - view.started_at).total_seconds() > 50) == (1, True)
    service.client.change(id, rest_ratio=0)
    assert service.client.wait(id, 30).outcome == "Success"
    assert any("rested for" in line.text for line in service.client.history(id))


def test_chunks_grow_step_by_step_and_shrink_at_once(serve, sqlite):
    service = serve(sqlite.with_items(8200))
    view = service.run("Bump", {"record_s": 0.001, "slow_from": 6159}, batch_size="auto", chunk_time_s=0.5)
    found = sizes(service, view.id)
    assert (view.outcome, found[:6], sqlite.value("SELECT sum(done) FROM item")) == (
        "Success",
        [300, 450, 675, 1013, 1520, 2000],
        8200,
    )
    assert found[6] <= 500
    assert any(line.text == "chunks now take 300 requests" for line in service.client.history(view.id))


def test_chunks_that_take_as_long_at_any_size_do_not_stay_small(serve, sqlite):
    view = serve(sqlite.with_items(600)).run("Bump", {"chunk_s": 0.15}, batch_size="auto", chunk_time_s=0.05)
    assert (view.outcome, view.job_items_processed < 100) == ("Success", True)


def test_self_sizing_chunks_keep_within_the_governors_limits(sqlite):
    class Count(Batchable):
        def execute(self, ctx, records):
            for _ in records:
                ctx.db.query("SELECT 1")

    job = run(Count, records=range(1000), db=sqlite.url, settings={"limits": {"queries": 50}, "batch_size": "auto"}).job
    assert (job.outcome, job.chunk_size <= 50) == ("Success", True)


def test_a_size_that_the_class_fixes_is_kept_under_a_setting_of_auto():
    class Fixed(Batchable):
        options = Options(batch_size=200)

        def execute(self, ctx, records):
            pass

    assert run(Fixed, records=range(2000), settings={"batch_size": "auto"}).job.job_items_processed == 10


def test_last_success_is_the_latest_real_job_with_the_same_parameters_and_database(serve, sqlite, tmp_path):
    service = serve(sqlite)
    first = service.run("Since")
    others = [service.run("Since", dry_run=True), service.run("Since", {"region": "south"})]
    assert [job.result for job in (first, *others, service.run("Since"))] == [None, first.id, None, first.id]
    (tmp_path / "other.sqlite").touch()
    service.restart(db=Database(tmp_path / "other.sqlite"))
    assert service.run("Since").result is None
