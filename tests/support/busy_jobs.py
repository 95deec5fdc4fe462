"""Jobs for the tests of a database that others use too. Their sleeps stand for work."""

import time
from pathlib import Path

from batchwright import Batchable, Query, RequestJob, Stateful
from tests.support.gate import hold


class Bump(Batchable):
    chunk_s: float = 0
    record_s: float = 0
    slow_from: int = 0
    adds_to_total: bool = False

    def start(self, ctx):
        return Query("SELECT id, done FROM item", key="id")

    def execute(self, ctx, records):
        time.sleep(self.chunk_s + self.record_s * sum(record["id"] >= self.slow_from for record in records))
        ctx.db.update("item", [record | {"done": record["done"] + 1} for record in records], key="id")
        if self.adds_to_total:
            ctx.db.execute("UPDATE total SET n = n + :n WHERE id = :id", {"n": len(records), "id": 1})


class BumpEach(RequestJob):
    record_s: float = 0

    def start(self, ctx):
        return Query("SELECT id, done FROM item", key="id")

    def process(self, ctx, request):
        time.sleep(self.record_s)
        ctx.db.execute("UPDATE item SET done = :done + 1 WHERE id = :id", request.input)


class Number(Bump, Stateful):
    last: int = 0

    def execute(self, ctx, records):
        numbered = [{"id": record["id"], "done": self.last + place} for place, record in enumerate(records, 1)]
        self.last += ctx.db.update("item", numbered, key="id")


class Polite(Bump):
    flag: str
    gate: int = 0

    def throttle(self, ctx):
        if Path(self.flag).exists():
            if self.gate:
                hold(self.gate)
            return f"The queue has {time.monotonic_ns()} entries."
        return None


class Since(Batchable):
    region: str = "north"

    def start(self, ctx):
        return [1]

    def execute(self, ctx, records):
        pass

    def finish(self, ctx):
        return ctx.last_success and ctx.last_success.id


class BumpUnderLock(Bump):
    def execute(self, ctx, records):
        ctx.db.execute("SELECT pg_advisory_xact_lock(1)")
        ctx.db.query("SELECT count(*) FROM item")
        super().execute(ctx, records)
