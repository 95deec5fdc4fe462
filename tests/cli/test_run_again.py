"""Running the same command again after a kill never does the work twice."""

import subprocess
import sys
from functools import partial

import pytest

from tests.support.services import ENVIRONMENT, command

JOBS = """
import os
from msgspec import field
from batchwright import RequestJob
from tests.support.gate import hold

class Count(RequestJob):
    tags: set[str] = field(default_factory=lambda: set("abcdef"))
    step: int = 1

    def process(self, ctx, request):
        if request.number == 2 and "GATE" in os.environ:
            hold(int(os.environ["GATE"]))
        assert request.number == 1 or "BROKEN" not in os.environ
        ctx.db.execute("UPDATE item SET done = done + :step WHERE id = :id", {"id": request.number, "step": self.step})
"""


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    (tmp_path / "in.csv").write_text("word\na\nb\nc\n")
    return partial(command, cwd=tmp_path)


@pytest.fixture
def kill(tmp_path, gate):
    """Return a function that kills a command after its first request commits, but before the ledger records it."""

    def run_and_kill(*args):
        line, environment = [sys.executable, "-m", "batchwright", *args], ENVIRONMENT | {"GATE": str(gate.port)}
        with subprocess.Popen(line, cwd=tmp_path, env=environment) as process:
            held = gate.next()
            process.kill()
        held.wait_for_death()

    return run_and_kill


def run_on(url, *more):
    return "run", "jobs.py", "--input", "in.csv", "--rate-limit", "1000", "--db", url, *more


def done(db):
    return db.column("SELECT done FROM item ORDER BY id")


def test_a_set_and_a_respelled_url_are_the_same_job(cli, kill, postgres):
    kill(*run_on(postgres.with_items(3).url))
    again = cli(*run_on(f"{postgres.url}?connect_timeout=30"))
    assert (again.returncode, "Continuing JOB-000001" in again.stderr, done(postgres)) == (0, True, [1, 1, 1])


def test_nothing_starts_afresh_while_a_job_that_has_written_is_unfinished(cli, kill, sqlite, tmp_path):
    kill(*run_on(sqlite.with_items(3).url))
    other = cli(*run_on(sqlite.url, "-p", "step=2"))
    (tmp_path / "in.csv").write_text("word\na\nmended\nc\n")
    mended = cli(*run_on(sqlite.url))
    assert [(each.returncode, "batchwright resume JOB-000001" in each.stderr) for each in (other, mended)] == [
        (2, True)
    ] * 2
    assert ("another value of step" in other.stderr, done(sqlite)) == (True, [1, 0, 0])
    confirmed = cli(*run_on(sqlite.url, "--new"))
    assert (confirmed.returncode, "Aborting JOB-000001" in confirmed.stderr, done(sqlite)) == (0, True, [2, 1, 1])


def test_a_value_for_a_field_that_the_class_has_gained_makes_it_another_job(cli, kill, sqlite, tmp_path):
    kill(*run_on(sqlite.with_items(3).url))
    (tmp_path / "jobs.py").write_text(JOBS.replace("    step:", "    added: int = 0\n    step:"))
    assert "another value of added" in cli(*run_on(sqlite.url, "-p", "added=1")).stderr
    assert (cli(*run_on(sqlite.url)).returncode, done(sqlite)) == (0, [1, 1, 1])


@pytest.mark.parametrize("then", ["retry", "resume"])
def test_a_retry_that_was_killed_goes_on(cli, kill, sqlite, then):
    assert cli(*run_on(sqlite.with_items(3).url), env={"BROKEN": "1"}).returncode == 1
    kill("retry", "1")
    assert (cli(then, 1).returncode, done(sqlite)) == (0, [1, 1, 1])
