import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import requests

from batchwright import AllowsCallouts, Queueable, RequestJob
from batchwright.testing import run


def job_that(act):
    class Acts(RequestJob):
        def process(self, ctx, record):
            with suppress(Exception):
                act()

    return Acts


def assert_refused(act, **options):
    ran = run(job_that(act), records=[1, 2], dry_run=True, **options)
    assert ran.job.failed == 2
    assert all(word in str(ran.errors) for word in ("ctx.http", "allow_outside_effects", "test_outside_effects.py"))


def test_no_call_goes_out_even_on_an_open_connection_or_from_a_thread(web):
    with requests.Session() as session, ThreadPoolExecutor(1) as pool:
        session.get(web.url)
        assert_refused(lambda: session.post(web.url))
        assert_refused(lambda: pool.submit(lambda: requests.post(web.url)).result())
        pool.submit(session.get, web.url).result()
    assert [call.method for call in web.calls] == ["GET", "GET"]


def test_a_program_starts_only_if_that_is_allowed(tmp_path):
    def touch():
        subprocess.run(["touch", tmp_path / "made"], check=True)

    assert_refused(touch)
    assert not (tmp_path / "made").exists()
    assert run(job_that(touch), records=[1], dry_run=True, allow_outside_effects=True).job.outcome == "Success"
    assert (tmp_path / "made").exists()


def test_reads_through_ctx_still_work(web, db):
    class Reads(Queueable, AllowsCallouts):
        async def execute(self, ctx):
            ctx.http.get(web.url)
            await ctx.async_http.get(web.url)
            ctx.db.execute("UPDATE item SET done = 1")

    assert run(Reads, db=db.with_items(1).url, dry_run=True).job.outcome == "Success"
    assert len(web.calls) == 2


def test_a_connection_that_the_test_opened_cannot_write(db):
    url = db.with_items(1).url
    own = (
        psycopg.connect(url, autocommit=True)
        if db.is_postgres
        else sqlite3.connect(url, isolation_level=None, check_same_thread=False)
    )
    with closing(own):
        own.execute("UPDATE item SET name = name || 'x'")
        before = db.names()
        assert_refused(lambda: own.execute("UPDATE item SET name = name || 'x'"), db=url)
        assert db.names() == before
        own.execute("UPDATE item SET name = 'mine'")


def test_a_write_of_its_own_is_refused_in_a_dry_run_and_warned_of_in_a_real_one(db, tmp_path, process):
    url = str(db.with_items(1).url)
    own = url.replace("postgresql:", "postgresql+psycopg:") if db.is_postgres else f"sqlite:///{url}"
    (tmp_path / "own.py").write_text(f"""import os
from sqlalchemy import create_engine, text
from batchwright import Queueable
ENGINE = create_engine({own!r})
ENGINE.connect().close()
class Own(Queueable):
    def execute(self, ctx):
        with open({str(tmp_path / "pids")!r}, "a") as pids: print(os.getpid(), file=pids)
        with ENGINE.begin() as connection:
            connection.execute(text("UPDATE item SET name = 'own'"))
""")
    service = process(jobs=[tmp_path / "own.py"], db=db)
    assert "a connection of its own (own.py, line 10)" in str(service.run("Own").warnings)
    db.execute("UPDATE item SET name = 'kept'")
    assert "allow_outside_effects" in str(service.run("Own", dry_run=True))
    assert db.value("SELECT name FROM item") == "kept"
    assert service.run("Own").outcome == "Success"
    first, dry, last = (tmp_path / "pids").read_text().split()
    assert dry not in (first, last)


def test_a_write_that_waits_for_the_chunks_own_lock_is_named(postgres, tmp_path, process):
    (tmp_path / "waits.py").write_text(f"""import psycopg
from batchwright import Queueable
class Waits(Queueable):
    def execute(self, ctx):
        ctx.db.execute("UPDATE item SET done = 1")
        psycopg.connect({postgres.with_items(1).url!r}).execute("UPDATE item SET done = 2")
""")
    service = process(jobs=[tmp_path / "waits.py"], db=postgres, attempt_timeout_s=1)
    assert "(waits.py, line 6)" in str(service.run("Waits"))
