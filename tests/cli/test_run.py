import json
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.support.databases import Database
from tests.support.services import ENVIRONMENT, JOBS, command


@pytest.fixture
def cli(tmp_path):
    return partial(command, cwd=tmp_path)


CITIES = """
from batchwright import RequestJob

class Check(RequestJob):
    def process(self, ctx, request):
        print("printed by the job")
        if not request.input["region"]:
            raise ValueError(f"[red]{request.input['name']} has no region\\x1b[2J")
"""


def test_run_fail_look_fix_retry(cli, tmp_path):
    (tmp_path / "jobs.py").write_text(CITIES)
    (tmp_path / "cities.csv").write_text("name,region\nOslo,Oslo\nMonaco,\nVatican,\n")
    first = cli("run", "jobs.py", "--input", "cities.csv", "--threads", 2)
    assert first.returncode == 1
    assert "Completed / Errors" in first.stdout
    assert "2 × ValueError: [red]Monaco has no region\\x1b[2J (as in request 2)" in first.stdout
    assert "printed by the job" in first.stderr
    assert "printed by the job" not in first.stdout

    again = cli("run", "jobs.py:Check", "--input", "cities.csv")
    assert (again.returncode, "batchwright retry JOB-000001" in again.stderr, "--new" in again.stderr) == (
        2,
        True,
        True,
    )
    assert 'jobs.py", line 8' in cli("errors", 1).stdout
    assert len(cli("requests", 1, "--status", "failed", "--format", "csv").stdout.splitlines()) == 3

    assert cli("correct", 1, 2, "region=Monaco").returncode == 0
    assert json.loads(cli("retry", 1, "--json").stdout)["failed"] == 1
    (tmp_path / "jobs.py").write_text(CITIES.replace("if not", "if False and"))
    assert cli("retry", "JOB-000001").returncode == 0
    assert cli("history", 1, "--request", 3).stdout.count(" ended ") == 3
    assert "began run 3" in cli("history", 1).stdout
    assert "Completed / Success" in cli("jobs").stdout
    assert (tmp_path / ".batchwright").stat().st_mode & 0o777 == 0o700
    assert (tmp_path / ".batchwright/.gitignore").read_text() == "*\n"


def test_a_terminal_that_has_only_ascii_gets_escapes_and_json_stays_utf_8(cli, tmp_path):
    (tmp_path / "jobs.py").write_text(CITIES)
    (tmp_path / "cities.csv").write_text("name,region\nTromsø,\n")
    plain = {"PYTHONIOENCODING": "ascii"}
    assert "Troms\\xf8 has no region" in cli("run", "jobs.py", "--input", "cities.csv", env=plain).stdout
    assert json.loads(cli("requests", 1, "--json", env=plain).stdout)[0]["input"]["name"] == "Tromsø"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_was_cut_short_is_continued(cli, tmp_path, sqlite, gate, how):
    sqlite.with_items(30)
    args = [
        "run",
        f"{JOBS}:Append",
        "--db",
        "data.sqlite",
        "--batch-size=10",
        f"-pgate={gate.port}",
        '-pat=["written 11"]',
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "batchwright", *args], cwd=tmp_path, env=ENVIRONMENT, **pipes
    ) as first:
        held = gate.next()
        assert "is in use by process" in cli(*args).stderr
        first.send_signal(how)
        if how == signal.SIGINT:
            assert "Pausing" in first.stderr.readline()
            while not json.loads(cli("status", 1, "--json").stdout)["stopping"]:
                pass
            held.release()
            assert ("Paused" in first.communicate()[0], first.returncode) == (True, 1)
    gate.open()
    second = cli(*args)
    assert (second.returncode, "Continuing JOB-000001" in second.stderr) == (0, True)
    assert sqlite.names() == {"item!": 30}
    assert "JOB-000002" in cli(*args).stdout


def test_a_run_that_was_killed_after_its_job_had_ended_goes_on_with_the_chain(cli, tmp_path, sqlite, gate):
    args = ["run", f"{JOBS}:Relay", "--db", sqlite.with_items(3).url, f"-pgate={gate.port}", '-pat=["no point"]']
    with subprocess.Popen([sys.executable, "-m", "batchwright", *args], cwd=tmp_path, env=ENVIRONMENT) as first:
        gate.take(2)
        cli("watch", 1)
        first.kill()
    gate.open()
    second = cli(*args)
    assert (second.returncode, second.stdout.count("Completed / Success"), sqlite.names()) == (0, 3, {"item!": 3})


def test_after_a_run_the_database_file_alone_holds_every_write(cli, sqlite, tmp_path):
    sqlite.with_items(600).value("PRAGMA journal_mode = WAL")
    assert cli("run", f"{JOBS}:Append", "--db", sqlite.url, "--threads", 3).returncode == 0
    assert Database(shutil.copy(sqlite.url, tmp_path / "copy.sqlite")).names() == {"item!": 600}


def test_run_sees_chained_jobs_through(cli, sqlite):
    ran = cli("run", f"{JOBS}:Chain", "--db", sqlite.with_items(2).url)
    assert (ran.returncode, ran.stdout.count("Completed / Success"), sqlite.names()) == (0, 3, {"item!?": 2})


def test_parameters_are_read_by_the_types_of_their_fields(cli):
    ran = cli("run", f"{JOBS}:Typed", "-p", "count=2", "-p", "label=007", "-p", "ratio=0.5", "-p", "loud=yes", "--json")
    assert json.loads(ran.stdout)["params"] == {"count": 2, "label": "007", "ratio": 0.5, "loud": True}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["run", "nothing.py:Job"], "no such file"),
        (["run", "broken.py:Job"], "NameError: name 'oops' is not defined (broken.py, line 1)"),
        (["run", f"{JOBS}:Apend"], "Did you mean 'Append'?"),
        (["run", f"{JOBS}:Append", "--db", "typo.sqlite"], "typo.sqlite does not exist"),
        (["run", f"{JOBS}:Append", "--db", "broken.py"], "not a database"),
        (["run", f"{JOBS}:Typed", "-p", "count=many"], "Expected `int`"),
        (["run", f"{JOBS}:Echo", "--input", "nothing.csv"], "There is no file nothing.csv"),
        (["run", f"{JOBS}:Wait", "--batchsize", "5"], "--batchsize"),
        (["serve", "broken.py", "--port", "0"], "NameError"),
        (["status", "1"], "There is no ledger"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else value[0],
)
def test_a_mistake_gets_one_message_and_creates_nothing(cli, tmp_path, args, cause):
    (tmp_path / "broken.py").write_text("oops\n" * 200)
    refused = cli(*args)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert cause in refused.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"broken.py", ".batchwright"}


def test_mending_the_file_and_running_again_does_not_repeat_what_went_well(cli, tmp_path, sqlite):
    (tmp_path / "jobs.py").write_text(CITIES + "        ctx.db.execute('UPDATE item SET done = done + 1')\n")
    args = ["run", "jobs.py", "--input", "cities.csv", "--db", sqlite.with_items(1).url]
    for region, code in [("", 1), ("Monaco", 2)]:
        (tmp_path / "cities.csv").write_text(f"name,region\nOslo,Oslo\nMonaco,{region}\n")
        assert cli(*args).returncode == code
    assert (sqlite.value("SELECT done FROM item"), cli(*args, "--new").returncode) == (1, 0)
