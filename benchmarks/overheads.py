"""What failures, state and starting up cost."""

import os
import subprocess
import sys
import tarfile
import time
from io import BytesIO

from benchmarks.measuring import compare, cpu_s, rate, scratch, service, timed
from tests.support.services import ROOT

RELEASE = "4abb81f"
_ONE_RECORD = """
from batchwright import RequestJob

class One(RequestJob):
    def start(self, ctx):
        return [1]

    def process(self, ctx, request):
        pass
"""


def failures(count=1_000_000):
    def failing():
        began = time.perf_counter()
        job = running.client.wait(running.client.submit("SometimesFails", {"count": count}).id)
        assert job.failed == count // 1_000
        return count / (time.perf_counter() - began)

    with service() as running:
        sides = {"one in 1,000 fails": failing, "none fails": lambda: rate(running, "Empty", {"count": count})}
        compare("Empty requests", sides)


def state():
    def side(count):
        with service() as running:
            before = cpu_s(running)
            rate(running, "Collects", {"count": count})
            return cpu_s(running) - before

    sides = {f"{count:,} requests": lambda count=count: side(count) for count in (20_000, 2_000)}
    compare("A stateful RequestJob with a growing set", sides, unit="seconds of CPU")


def start_up():
    def side(source):
        paths = os.pathsep.join(str(source / part) for part in ("service", "events", "projections"))
        with scratch() as folder:
            (folder / "one.py").write_text(_ONE_RECORD)
            command = [sys.executable, "-m", "batchwright", "run", "one.py"]
            options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": paths}, "capture_output": True, "check": True}
            return timed(subprocess.run, command, **options)

    with scratch() as release:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(release, filter="data")
        for source in (ROOT, release):  # The first run compiles the modules.
            side(source)
        sides = {"now": lambda: side(ROOT), "0.1.0": lambda: side(release)}
        compare("`batchwright run` of one record, from start to exit", sides, unit="seconds", rounds=9)


def failure_page():
    def side(running, id):
        return lambda: 1000 * timed(running.http.get, f"/v1/jobs/{id}/requests?status=Failed")

    with service() as running:
        ids = {count: running.client.submit("RarelyFails", {"count": count}).id for count in (10_000_000, 10_000)}
        assert all(running.client.wait(id).failed >= 200 for id in ids.values())
        sides = {f"among {count:,} requests": side(running, id) for count, id in ids.items()}
        compare("A page of 100 failures that are spread out", sides, unit="ms", rounds=15)
