import json
import subprocess
import sys
from functools import partial

from batchwright.cli.app import app
from tests.support.services import JOBS, TOKEN, command


def test_commands_find_the_service_that_owns_the_folder(process, tmp_path, gate):
    service = process(slots=1)
    cli = partial(command, cwd=tmp_path, env={"BATCHWRIGHT_TOKEN": TOKEN})
    for _ in range(3):
        service.client.submit("Wait", {"gate": gate.port})
    assert (
        json.loads(cli("submit", "Typed", "-p", "count=4", "--time-limit", "2h", "--json").stdout)["id"] == "JOB-000004"
    )
    cli("move", 4, "--before", 3)
    assert [job["id"][-1] for job in json.loads(cli("jobs", "--queue", "--json").stdout)] == ["2", "4", "3"]
    assert "Paused" in cli("pause", 2).stdout
    assert "Aborted / Incomplete" in cli("abort", 3).stdout
    gate.open()
    assert (cli("watch", 4).returncode, cli("status", 3).returncode, cli("resume", 2, "--wait").returncode) == (0, 1, 0)
    assert "JOB-000009" in cli("status", 9, "--url", service.url, "--data-dir", "elsewhere").stderr

    assert (
        "02:30:00 Europe/Oslo"
        in cli("schedule", "create", "n", "30 2 * * *", "Wait", "--timezone", "Europe/Oslo").stdout
    )
    assert "paused" in cli("schedule", "pause", "n").stdout
    changed = cli("schedule", "change", "n", "--cron", "@weekly", "-p", "gate=0", "--threads", 2).stdout
    assert ("@weekly" in changed, "threads 2" in changed) == (True, True)
    assert cli("schedule", "run", "n", "--wait").returncode == 0
    assert "Success" in cli("schedule", "resume", "n").stdout
    assert json.loads(cli("clone", 4, "--dry-run", "--wait", "--json").stdout)["dry_run"]
    cli("schedule", "delete", "n")
    assert service.client.schedules() == []

    assert f"Port {service.port}" in cli("serve", JOBS, "--port", service.port, "--data-dir", "other").stderr
    assert f"process {service.process.pid}" in cli("serve", JOBS, "--port", 0).stderr


def test_help_does_not_import_the_server():
    script = "import sys, batchwright.cli.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"starlette", "uvicorn", "aiosqlite", "sqlalchemy", "httpx2", "batchwright.engine"}.isdisjoint(loaded)


def test_the_demo_ends_by_itself(tmp_path):
    demo = command("demo", "--rows", 500, cwd=tmp_path)
    assert (demo.returncode, "500 succeeded" in demo.stdout, list(tmp_path.iterdir())) == (0, True, [])


def commands_of(parent):
    for name in parent:
        if not name.startswith("-"):
            yield parent[name]
            yield from commands_of(parent[name])


def test_every_command_has_an_example_and_completes(tmp_path):
    script = command("completion", "bash", cwd=tmp_path).stdout
    for each in commands_of(app):
        assert "Example: " in each.help
        assert each.name[0] in script
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
