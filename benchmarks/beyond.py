"""A PostgreSQL ledger, and Dask workers."""

from contextlib import closing

from benchmarks.measuring import compare, rate, scratch, service
from benchmarks.queues import COUNT, empty
from tests.support.cluster import Cluster
from tests.support.databases import Postgres


def ledger():
    with closing(Postgres(durable=True)) as server:
        sides = {"PostgreSQL ledger": lambda: empty(ledger=server.create_database().url), "SQLite ledger": empty}
        compare(f"{COUNT:,} empty requests", sides)


def dask():
    with (
        scratch() as folder,
        closing(Cluster(folder, 4)) as four,
        closing(Cluster(folder, 1)) as one,
        service(cluster=four.address) as wide,
        service(cluster=one.address) as narrow,
    ):

        def side(running, count):
            return lambda: rate(running, "Waits", {"count": count}, threads=4, batch_size=1)

        side(wide, 16)()  # starts a worker process beside each Dask worker
        compare("A job that only waits", {"four Dask workers": side(wide, 80), "one": side(narrow, 20)})
        compare("Empty requests", {"one Dask worker": lambda: rate(narrow, "Empty", {"count": COUNT // 2})})
