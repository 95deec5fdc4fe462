"""with_pgqueuer.py URL ITEMS: prints items a second, enqueued and dequeued in batches of 200."""

import sys
import time

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager
from pgqueuer.types import QueueExecutionMode


async def main(url, count):
    queries = Queries.from_asyncpg_connection(await asyncpg.connect(url))
    await queries.install()
    manager = QueueManager(queries)

    @manager.entrypoint("handle")
    async def handle(job):
        pass

    began = time.perf_counter()
    for first in range(0, count, 200):
        await queries.enqueue(["handle"] * 200, [b"%d" % item for item in range(first, first + 200)], [0] * 200)
    await manager.run(batch_size=200, mode=QueueExecutionMode.drain)
    seconds = time.perf_counter() - began
    assert not await queries.queue_size()
    print(count / seconds)


uvloop.run(main(sys.argv[1], int(sys.argv[2])))
