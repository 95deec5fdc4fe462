"""Batchwright beside task queues, which run from an environment of their own."""

import os
import statistics
import subprocess
import time
from contextlib import closing

from benchmarks.measuring import ROUNDS, compare, rate, scratch, service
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


def uploaded():
    with scratch() as folder, service() as running:
        (folder / "items.csv").write_text("\n".join(["item", *map(str, range(COUNT))]))
        return rate(running, "Empty", {"count": 0}, file=folder / "items.csv")


def throughput():
    with closing(Postgres(durable=True)) as server:

        def on_postgres(name, *args):
            return lambda: peer(name, server.create_database().url, *args)

        sides = {
            "Batchwright, 1,000,000": empty,
            "Batchwright, 1,000,000 from an uploaded CSV": uploaded,
            "huey, 1,000,000, a task for 200": lambda: peer("huey", COUNT, 200),
            "huey, 5,000, a task for each": lambda: peer("huey", 5_000, 1),
            "pgqueuer, 50,000, in batches of 200": on_postgres("pgqueuer", 50_000),
            "Procrastinate, 1,000, a task for each": on_postgres("procrastinate", "rate", 1_000),
            "DBOS, 1,000, a workflow for each": on_postgres("dbos", 1_000),
        }
        compare("Empty requests", sides)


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


def steps(requests=20, each=100, rounds=ROUNDS):
    """Each step is durable before the next begins, and one request or workflow runs at a time."""

    def ours(**settings):
        with service(**settings) as running:
            running.run("Steps", {"steps": each}, records=[0])
            return each * rate(running, "Steps", {"steps": each}, records=range(requests))

    with closing(Postgres(durable=True)) as server:
        sides = {
            "Batchwright's once, on SQLite": ours,
            "DBOS's step, on SQLite": lambda: peer("dbos_steps", "sqlite:///dbos.sqlite", requests, each),
        }
        compare("Remember an empty function's value", sides, rounds=rounds)
        sides = {
            "Batchwright's once, on PostgreSQL": lambda: ours(ledger=server.create_database().url),
            "DBOS's step, on PostgreSQL": lambda: peer("dbos_steps", server.create_database().url, requests, each),
        }
        compare("Remember an empty function's value", sides, rounds=rounds)
