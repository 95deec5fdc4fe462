"""with_procrastinate.py URL (rate ITEMS | latency): items a second, or the median ms until a task starts."""

import asyncio
import logging
import statistics
import subprocess
import sys
import time

import procrastinate

logging.getLogger("procrastinate").setLevel(logging.ERROR)
app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=sys.argv[1]))


@app.task(name="handle")
async def handle(item):
    pass


@app.task(name="stamp")
async def stamp():
    print(time.time(), flush=True)


async def rate(count):
    began = time.perf_counter()
    await handle.batch_defer_async(*({"item": item} for item in range(int(count))))
    await app.run_worker_async(concurrency=50, wait=False)
    print(int(count) / (time.perf_counter() - began))


async def latency():
    delays = []
    with subprocess.Popen([sys.executable, __file__, sys.argv[1], "work"], stdout=subprocess.PIPE) as worker:
        for _ in range(45):
            await asyncio.sleep(0.05)
            began = time.time()
            await stamp.defer_async()
            delays.append(float(worker.stdout.readline()) - began)
        worker.terminate()
    print(statistics.median(delays[5:]) * 1000)


async def main(mode, *args):
    async with app.open_async():
        if mode == "work":
            return await app.run_worker_async()
        await app.schema_manager.apply_schema_async()
        return await {"rate": rate, "latency": latency}[mode](*args)


asyncio.run(main(*sys.argv[2:]))
