"""A paid API that throttles, fails, hangs and goes down, called through kills and conflicts. It keeps its own count.

`API_RECORDS=5000` runs these at full size, with ten kills.
"""

import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.support import sliding

RECORDS = int(os.environ.get("API_RECORDS", "600"))
KILLS, CONCURRENCY, SHARED_ROW = min(RECORDS // 200, 10), 50, RECORDS + 1


class Api:
    def __init__(self, *, hangs):
        self.charged, self.hangs = Counter(), hangs
        self._chance, self._lock, self._down_until = random.Random(1), threading.Lock(), None

    def __call__(self, call):
        with self._lock:
            luck = self._chance.random()
            if self._down_until is None and self.charged.total() > RECORDS // 3:
                self._down_until = time.monotonic() + 1
            if time.monotonic() < (self._down_until or 0):
                return 503, "down"
            if luck < 0.005:
                return 429, "slow down", {"Retry-After": "0"}
            if luck < 0.015:
                return 502, "bad gateway"
            self.charged[int(call.body)] += 1
        if self.hangs and luck < 0.02:
            threading.Event().wait(2.5)  # The caller gives up before this answer.
        return 200, "ok"

    def doubles(self):
        return {record for record, times in self.charged.items() if times > 1}


def kill(service, number):
    if number % 2:
        return service.crash_and_restart()
    for pid in service.workers():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return None


@pytest.mark.parametrize(
    ("remembers", "kills", "hangs"), [(False, KILLS, True), (True, 0, False), (True, KILLS, False)]
)
@pytest.mark.slow
def test_whatever_was_paid_twice_is_listed(process, postgres, web, remembers, kills, hangs):
    web.answer = api = Api(hangs=hangs)
    service = process(jobs=[sliding.__file__], db=postgres.with_items(SHARED_ROW))
    params = {"url": web.url, "remembers": remembers, "shared": SHARED_ROW, "timeout_s": 2 if hangs else 30}
    id = service.client.submit("Pay", params, records=range(1, RECORDS + 1), concurrency=CONCURRENCY, max_attempts=5).id
    for number in range(1, kills + 1):
        service.until(id, lambda view, number=number: view.succeeded >= RECORDS * number / (kills + 2))
        kill(service, number)
    job = service.client.wait(id)
    listed = {request.input for request in service.client.requests(id, repeated=True)}
    print(f"{len(api.doubles())} were paid twice, and {len(listed)} are listed.")
    assert (job.outcome, len(api.charged)) == ("Success", RECORDS)
    assert postgres.column("SELECT done FROM item ORDER BY id") == [1] * RECORDS + [RECORDS // 10]
    assert api.doubles() <= listed
    assert job.spent["calls"] >= len(web.calls)
    assert not remembers or len(api.doubles()) <= kills * CONCURRENCY


@pytest.mark.slow
def test_a_budget_holds_through_kills(process, sqlite, web):
    service, options = process(jobs=[sliding.__file__], db=sqlite.with_items(1)), {"concurrency": 10, "threads": 2}
    id = service.client.submit("Pay", {"url": web.url}, records=[1] * 5_000, budget={"calls": 1_500}, **options).id
    for number in (1, 2):
        service.until(id, lambda view, number=number: view.succeeded >= 100 * number)
        kill(service, number)
    job = service.until(id, "Paused")
    assert (job.stop_reason, job.spent) == ("Budget", {"calls": 1_500})
    assert job.succeeded == sqlite.value("SELECT done FROM item") <= len(web.calls) <= 1_500
