"""`batchwright.run` follows the rules of the command, in the caller's own process."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import pytest

import batchwright
from batchwright import Queueable, RequestJob
from batchwright.refusal import Invalid, WrongStatus


class Mark(RequestJob):
    suffix: str = "!"

    def process(self, ctx, request):
        ctx.db.execute("INSERT INTO marks VALUES (:text)", {"text": f"{request.input['n'] * 2}{self.suffix}"})

    def finish(self, ctx):
        ctx.enqueue(MarkEnd())


class MarkEnd(Queueable):
    def execute(self, ctx):
        ctx.db.execute("INSERT INTO marks VALUES ('end')")


@pytest.fixture(autouse=True)
def marks(sqlite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sqlite.execute("CREATE TABLE marks (text TEXT)")
    return lambda: sqlite.column("SELECT text FROM marks")


def python(script, tmp_path):
    (tmp_path / "script.py").write_text(script)
    return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=60, check=False)


def test_a_job_and_its_chain_run_inside_an_event_loop(sqlite, marks):
    async def cell():
        return batchwright.run(Mark(suffix="?"), records=[{"n": Decimal("1.5")}], db=sqlite.url)

    ran = asyncio.run(cell())
    assert (ran.job.outcome, ran.children[0].job.outcome, marks()) == ("Success", "Success", ["3.0?", "end"])


def test_a_job_with_failures_is_not_run_again_unless_asked(sqlite, marks, tmp_path):
    given = {"records": [{"n": 1}, {}], "db": sqlite.url, "data_dir": tmp_path / "ledger"}
    assert batchwright.run(Mark, **given).job.failed == 1
    with pytest.raises(WrongStatus, match="new=True"):
        batchwright.run(Mark, **given)
    assert marks().count("2!") == 1
    batchwright.run(Mark, **given, new=True)
    assert marks().count("2!") == 2


def test_a_missing_file_is_refused():
    with pytest.raises(Invalid, match="no file"):
        batchwright.run(Mark, file="absent.csv")


def test_the_hooks_of_the_settings_apply(sqlite, marks, tmp_path):
    (tmp_path / "hooks.py").write_text(
        "from batchwright import Hooks\nclass No(Hooks):\n    def validate(self, ctx): raise ValueError('frozen')"
    )
    with pytest.raises(Invalid, match="frozen"):
        batchwright.run(Mark, records=[{"n": 1}], db=sqlite.url, settings={"hooks": "hooks.py:No"})
    assert marks() == []


SCRIPT = """
import os, signal, batchwright
print("began", flush=True)

class Count(batchwright.Batchable):
    def execute(self, ctx, records):
        ctx.db.insert("marks", [{"text": str(n)} for n in records])
        if 4 in records and not os.path.exists("stopped"):
            open("stopped", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

print(batchwright.run(Count, records=range(8), db="data.sqlite", batch_size=2).job.outcome)
"""


def test_a_killed_script_without_a_main_guard_goes_on_where_it_was(marks, tmp_path):
    assert python(SCRIPT, tmp_path).returncode == -9
    again = python(SCRIPT, tmp_path)
    assert (again.stdout, marks()) == ("began\nSuccess\n", [str(n) for n in range(8)]), again.stderr


DJANGO = """
import django, batchwright
from django.conf import settings
from django.db import connection
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "data.sqlite"}})
django.setup()

class Write(batchwright.RequestJob):
    def process(self, ctx, request):
        connection.cursor().execute("INSERT INTO marks VALUES (%s)", [request.input])
        assert request.input != "bad"

batchwright.run(Write, records=["good", "bad"])
"""


def test_django_gives_the_database(marks, tmp_path):
    done = python(DJANGO, tmp_path)
    assert (done.returncode, marks()) == (0, ["good"]), done.stderr


class Stray(RequestJob):
    def process(self, ctx, request):
        with closing(sqlite3.connect("data.sqlite", isolation_level=None)) as own:
            own.execute("INSERT INTO marks VALUES ('stray')")


def test_a_dry_run_holds_back_a_connection_of_the_jobs_own(sqlite, marks):
    assert (batchwright.run(Stray, records=[1], db=sqlite.url, dry_run=True).job.failed, marks()) == (1, [])


class MarkCity(RequestJob):
    def process(self, ctx, request):
        ctx.db.execute("INSERT INTO marks VALUES (:city)", request.input)


def test_a_job_is_not_continued_with_records_that_were_read_in_another_encoding(sqlite, marks, tmp_path):
    (path := tmp_path / "cities.csv").write_text("city\nPlzeň\nTřeboň\n", encoding="cp1250")
    given = {"file": path, "db": sqlite.url}
    assert batchwright.run(MarkCity, **given, encoding="cp1252", pause_after=1).job.status == "Paused"
    for encoding in ("cp1250", None):
        with pytest.raises(WrongStatus, match="another encoding"):
            batchwright.run(MarkCity, **given, encoding=encoding)
    with pytest.raises(WrongStatus, match="waits for approval"):
        batchwright.run(MarkCity, **given, encoding="cp1252")
    batchwright.run(MarkCity, **given, encoding="cp1250", new=True)
    assert marks() == ["Plzeò", "Plzeň", "Třeboň"]
