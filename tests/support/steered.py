"""Jobs for the tests of steering."""

from dataclasses import dataclass
from datetime import date

from batchwright import Batchable, Queueable, RequestJob
from tests.support.gate import hold


class Sort(Batchable):
    """A record says why it fails. In a retry it succeeds."""

    def execute(self, ctx, records):
        for record in records:
            if not record["why"] or ctx.run > 1:
                continue
            if record["why"] == "too old":
                ctx.fail(record, "too old")
            else:
                ctx.fail(record, record["why"])


class Bump(RequestJob):
    by: int = 1
    gate: int = 0

    @dataclass
    class Input:
        id: int
        on: date | None = None

    def validate(self, ctx):
        if self.by > 100 and not (ctx.dry_run or ctx.job.options.undoable):
            raise ValueError("that is too much")

    def process(self, ctx, request):
        if self.gate:
            hold(self.gate)
        ctx.db.execute("UPDATE item SET done = done + :by WHERE id = :id", {"by": self.by, "id": request.input.id})


class Chains(Queueable):
    comes_after: str = ""

    def execute(self, ctx):
        if self.comes_after:
            ctx.enqueue(Chains(), after=ctx.job_id if self.comes_after == "me" else self.comes_after)
