"""The jobs that are under way in the stored fixtures. None is idempotent, so a write that is repeated shows."""

import os

from batchwright import Batchable, Query, Queueable, RequestJob, Stateful
from tests.support.gate import hold


def wait_for_the_kill():
    """Only the recording sets this variable."""
    if port := os.environ.get("RECORDING_GATE"):
        hold(int(port))


class Chunks(Batchable):
    def start(self, ctx):
        return Query("SELECT id, chunks FROM item", key="id")

    def execute(self, ctx, records):
        ctx.db.update("item", [record | {"chunks": record["chunks"] + 1} for record in records], key="id")
        ctx.count("rows", len(records))
        if "killed" in {row["name"] for row in ctx.db.query("SELECT name FROM item WHERE id = :id", records[-1])}:
            wait_for_the_kill()


class Requests(RequestJob):
    def start(self, ctx):
        return Query("SELECT id FROM item", key="id")

    def process(self, ctx, request):
        if request.number == 8:
            wait_for_the_kill()
        ctx.db.execute("UPDATE item SET requests = requests + 1 WHERE id = :id", request.input)


class Tally(Batchable, Stateful):
    total: int = 0
    seen: set[int] = set()

    def start(self, ctx):
        return Query("SELECT id, tally FROM item", snapshot=True)

    def execute(self, ctx, records):
        for record in records:
            record["tally"] += 1
            self.total += record["id"]
            self.seen.add(record["id"])
        ctx.db.update("item", records, key="id")

    def finish(self, ctx):
        return [self.total, len(self.seen)]


class Stamp(Queueable):
    def execute(self, ctx):
        ctx.db.insert("stamp", [{"job": ctx.job_id}])
