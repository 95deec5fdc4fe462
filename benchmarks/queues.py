"""Batchwright beside task queues, which run from an environment of their own."""

import os
import statistics
import subprocess
import time
from contextlib import closing

from benchmarks.measuring import compare, rate, scratch, service
from tests.support.databases import Postgres
from tests.support.services import ROOT

COUNT = 1_000_000


def peer(name, *args):
    python = os.environ.get("PEERS_PYTHON", ROOT / ".venv-peers/bin/python")
    with scratch() as folder:
        command = [python, ROOT / f"benchmarks/peers/with_{name}.py", *map(str, args)]
        return float(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def empty(count=COUNT, **settings):
    with service(**settings) as running:
        return rate(running, "Empty", {"count": count})


def throughput():
    with closing(Postgres(durable=True)) as server:

        def on_postgres(name, *args):
            return lambda: peer(name, server.create_database().url, *args)

        sides = {
            "Batchwright": empty,
            "huey, a task for 200 items": lambda: peer("huey", COUNT, 200),
            "huey, a task for each": lambda: peer("huey", 5_000, 1),
            "pgqueuer, batches of 200": on_postgres("pgqueuer", 50_000),
            "Procrastinate, a task for each": on_postgres("procrastinate", "rate", 3_000),
            "DBOS, a workflow for each": on_postgres("dbos", 1_000),
        }
        compare(f"{COUNT:,} empty requests", sides)


def latency():
    def ours():
        delays = []
        for _ in range(45):
            time.sleep(0.05)
            began = time.time()
            id = running.client.wait(running.client.submit("Stamp", records=[1]).id).id
            delays.append(float(running.client.request(id, 1).message) - began)
        return statistics.median(delays[5:]) * 1000

    with closing(Postgres(durable=True)) as server, service() as running:
        sides = {
            "Batchwright": ours,
            "Procrastinate": lambda: peer("procrastinate", server.create_database().url, "latency"),
        }
        compare("From submission to the first record", sides, unit="ms")
