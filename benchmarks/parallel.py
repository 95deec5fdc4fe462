"""What threads and concurrency gain."""

import asyncio
import time
from contextlib import closing

import httpx2

from batchwright.demo.accounts import create_accounts
from benchmarks.measuring import compare, rate, scratch, service, timed
from tests.support.databases import Database
from tests.support.web import Web


def concurrency():
    with scratch() as folder, closing(Web(lambda call: time.sleep(0.1) or (200, "Gold"))) as api:
        create_accounts(folder / "accounts.sqlite", 3_000)
        with service(db=Database(folder / "accounts.sqlite")) as running:

            def side(count, concurrency):
                records = range(1, count + 1)
                return lambda: rate(
                    running, "CallsThenWrites", {"url": api.url}, records=records, concurrency=concurrency
                )

            sides = {"concurrency 50": side(3_000, 50), "concurrency 1": side(40, 1)}
            compare("Wait 100 ms on an API, then write a row", sides)


def once():
    with closing(Web(lambda call: time.sleep(0.1) or (200, "Gold"))) as api, service() as running:

        def side(remembers):
            params = {"url": api.url, "remembers": remembers}
            return lambda: rate(running, "Calls", params, records=range(2_000), concurrency=50)

        compare("Wait 100 ms on an API, at concurrency 50", {"with once": side(True), "without": side(False)})


def stragglers():
    def answer(call):
        time.sleep(3 if int(call.query["n"]) % 200 == 100 else 0.05)
        return 200, "Gold"

    async def loop(url, count):
        places = asyncio.Semaphore(50)
        async with httpx2.AsyncClient(timeout=30, limits=httpx2.Limits(max_keepalive_connections=50)) as client:

            async def call(number):
                async with places:
                    return (await client.get(url, params={"n": number})).text

            await asyncio.gather(*map(call, range(count)))

    with closing(Web(answer)) as api, service() as running:
        sides = {
            "Batchwright": lambda: rate(running, "Calls", {"url": api.url}, records=range(2_000), concurrency=50),
            "an asyncio loop with a semaphore": lambda: 2_000 / timed(asyncio.run, loop(api.url, 2_000)),
        }
        compare("At concurrency 50, one call in 200 takes 3 s and the rest 50 ms", sides)


def cpu():
    with service() as running:
        sides = {f"threads {n}": lambda n=n: rate(running, "Busy", {"count": 20_000}, threads=n) for n in (2, 1)}
        compare("A job that only computes", sides)


def waiting():
    with service(slots=8) as running:
        sides = {
            f"threads {n}, slots 8": lambda n=n: rate(running, "Waits", {"count": 16 * n}, threads=n, batch_size=1)
            for n in (8, 1)
        }
        compare("A job that only waits", sides)
