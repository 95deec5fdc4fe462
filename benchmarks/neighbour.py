"""What a job does to other programs' latency, and what self-sizing chunks do to its own speed."""

import random
import statistics
import time
from contextlib import closing

from benchmarks.databases import postgres_accounts
from benchmarks.measuring import compare, rate, service
from tests.support.databases import Postgres

ROWS, SECONDS = 600_000, 4


def _latencies_ms(db):
    """Read and update one random row at a time, about 200 times a second."""
    chance, found, until = random.Random(1), [], time.monotonic() + SECONDS
    with db.connect() as connection:
        while time.monotonic() < until:
            id, began = chance.randint(1, ROWS), time.perf_counter()
            connection.execute("SELECT Name FROM Account WHERE Id = %s", [id])
            connection.execute("UPDATE Account SET County = County WHERE Id = %s", [id])
            found.append((time.perf_counter() - began) * 1000)
            time.sleep(0.004)
    return found


def latency():
    sides = {"alone": None, "beside a job": {}, "beside a job with rest_ratio 1": {"rest_ratio": 1}}
    found = {name: [] for name in sides}
    with closing(Postgres(durable=True)) as server, service(db=(db := postgres_accounts(server, ROWS))) as running:
        for name, options in [*sides.items()] * 2:
            if options is not None:
                id = running.client.submit("AccountTiers", **options).id
                running.until(id, lambda job: job.succeeded)
            found[name] += _latencies_ms(db)
            if options is not None:
                running.client.abort(id)  # This is refused if the job has ended too soon for the figure to count.
                running.client.wait(id)
    print("A read and an update of one row (ms; median and 99th percentile)")
    for name, latencies in found.items():
        print(f"  {name:<35} {statistics.median(latencies):.2f}  {statistics.quantiles(latencies, n=100)[98]:.2f}")


def self_sizing():
    def side(batch_size):
        with service(db=postgres_accounts(server, ROWS // 3)) as running:
            return rate(running, "AccountTiers", batch_size=batch_size)

    with closing(Postgres(durable=True)) as server:
        compare(f"Update {ROWS // 3:,} PostgreSQL rows", {"auto": lambda: side("auto"), "200": lambda: side(200)})
