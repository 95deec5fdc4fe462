"""compose.yaml, without Docker: its commands, settings and SQL run as processes on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from tests.support.programs import find_program, free_port
from tests.support.services import ENVIRONMENT, ROOT, TOKEN
from tests.test_docs import block_with

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def mounted_at(target, name):
    """Return the path in the repository that a service mounts at or under `target`."""
    mounts = [volume.split(":") for volume in SERVICES[name]["volumes"]]
    (source,) = [mount[0] for mount in mounts if mount[1].startswith(target)]
    return ROOT / source


@contextmanager
def running(name, replacements, *flags, folder, ready, **environment):
    """Run a service's command with loopback addresses in place of its own, until the block ends."""
    text = json.dumps(SERVICES[name])
    for old, new in replacements.items():
        text = text.replace(old, new)
    service = json.loads(text)
    (program,) = service.get("entrypoint", ["batchwright"])
    environment |= {key: str(value) for key, value in service.get("environment", {}).items()}
    command = [Path(sys.executable).with_name(program), *service["command"], *flags]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | environment, stderr=subprocess.PIPE) as process:
        try:
            log = b""
            while ready not in log:
                line = process.stderr.readline()
                assert line, log.decode()
                log += line
            yield
        finally:
            process.terminate()
            process.communicate()


def test_one_service_builds_the_image_and_none_pulls_it():
    ours = [service for service in SERVICES.values() if service["image"] == "batchwright"]
    policies = sorted((service["pull_policy"], "build" in service) for service in ours)
    assert policies == [("build", True), *[("never", False)] * 3]


def test_the_example_in_the_manual_sorts_the_accounts(postgres, tmp_path):
    find_program("curl")
    postgres.run_script(mounted_at("/docker-entrypoint-initdb.d/", "postgres").read_bytes())
    scheduler, ports = free_port(), {"first": free_port(), "second": free_port()}
    replacements = {
        "postgresql://batch:${POSTGRES_PASSWORD:?}@postgres/batch": postgres.url,
        "${BATCHWRIGHT_TOKEN:?}": TOKEN,
        "tcp://scheduler:8786": f"tcp://127.0.0.1:{scheduler}",
        '"--host", "scheduler"': f'"--host", "127.0.0.1", "--port", "{scheduler}"',
        '"--interface", "eth0"': '"--host", "127.0.0.1"',
    }
    script = block_with("AccountTiers", "how-to/scale-out.md", "sh")
    with ExitStack() as stack:
        for name, ready in [("scheduler", b"Scheduler at"), ("worker", b"Registered to")]:
            stack.enter_context(
                running(name, replacements, "--dashboard-address=127.0.0.1:0", folder=tmp_path, ready=ready)
            )
        for name, port in ports.items():
            own = {"BATCHWRIGHT_PORT": str(port), "BATCHWRIGHT_DATA_DIR": str(tmp_path / name)}
            stack.enter_context(
                running(name, replacements, folder=mounted_at("/jobs", name), ready=b"listening", **own)
            )
            script = script.replace(SERVICES[name]["ports"][0].removesuffix(":8420"), f"127.0.0.1:{port}")
        environment = ENVIRONMENT | {"BATCHWRIGHT_TOKEN": TOKEN}
        done = subprocess.run(script, shell=True, env=environment, capture_output=True, text=True)
    assert '"outcome":"Success"' in done.stdout, done.stdout + done.stderr
    tiers = dict(postgres.execute("SELECT Tier, count(*) FROM Account GROUP BY Tier"))
    assert tiers == {"Platinum": 500, "Gold": 4500, "Silver": 5000}
