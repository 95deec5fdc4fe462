"""with_pgqueuer.py URL ITEMS: prints items a second, enqueued and dequeued in batches of 200.

It has a pool, and works while the items are enqueued, which was the fastest of the set-ups tried.
"""

import asyncio
import sys
import time

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager


async def main(url, count):
    producer = Queries.from_asyncpg_connection(await asyncpg.connect(url))
    await producer.install()
    manager, left = QueueManager(Queries.from_asyncpg_pool(await asyncpg.create_pool(url))), count

    @manager.entrypoint("handle")
    async def handle(job):
        nonlocal left
        if not (left := left - 1):
            manager.shutdown.set()

    async def produce():
        for first in range(0, count, 200):
            await producer.enqueue(["handle"] * 200, [b"%d" % item for item in range(first, first + 200)], [0] * 200)

    began = time.perf_counter()
    await asyncio.gather(produce(), manager.run(batch_size=200))
    seconds = time.perf_counter() - began
    assert not await producer.queue_size()
    print(count / seconds)


uvloop.run(main(sys.argv[1], int(sys.argv[2])))
