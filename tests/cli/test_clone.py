"""`clone` and `change` with no service, where each command hosts one for as long as it runs."""

import json
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.support import steered
from tests.support.services import ENVIRONMENT, JOBS, command


@pytest.mark.slow
def test_a_clone_is_neither_repeated_by_run_nor_by_itself_after_a_kill(sqlite, tmp_path, gate):
    (tmp_path / "in.csv").write_text("id,on\n1,\n2,\n3,never\n")
    cli = partial(command, cwd=tmp_path)
    run = ["run", f"{steered.__file__}:Bump", "--db", sqlite.with_items(3).url, "--input", "in.csv", "--batch-size", 1]
    run += ["-p", f"gate={gate.port}"]
    start = partial(subprocess.Popen, cwd=tmp_path, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    with start(
        [sys.executable, "-m", "batchwright", *map(str, run), "--dry-run", "--sample=1", "--allow-outside-effects"]
    ):
        gate.next().release()
    with start([sys.executable, "-m", "batchwright", "clone", "1"]) as cloning:
        gate.next().release()
        gate.next()
        cloning.send_signal(signal.SIGKILL)
    gate.open()
    assert "batchwright resume JOB-000002" in cli("clone", 1).stderr
    assert "Continuing JOB-000002" in cli(*run).stderr
    assert (cli(*run).returncode, sqlite.column("SELECT done FROM item")) == (2, [1, 1, 0])


def test_change_does_not_begin_the_job(local, tmp_path):
    service = local()
    service.client.submit("Wait", scheduled_at="2999-01-01T00:00:00Z", lock="a")
    service.stop()
    (tmp_path / "batchwright.toml").write_text(f"jobs = [{JOBS!r}]")
    job = json.loads(command("change", 1, "--scheduled-at", "none", "--lock", "none", "--json", cwd=tmp_path).stdout)
    assert (job["status"], job["options"]["lock"]) == ("Holding", None)
