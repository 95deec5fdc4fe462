"""Jobs whose results are checked."""

import os
import signal
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

from batchwright import Batchable, Query, RequestJob

AWKWARD = {
    "zip": "00123",
    "formula": "=1+1",
    "phone": "+353 1 555 0100",
    "markup": "<r>bold</r>",
    "long_id": 12345678901234567,
    "price": Decimal("19.90"),
    "day": date(2026, 1, 31),
    "at": datetime(2026, 1, 31, 10, tzinfo=UTC),
    "is_new": True,
    "embedding": [place / 7 for place in range(384)],
}


class Measure(RequestJob):
    def process(self, ctx, request):
        if request.input["Name"].startswith("bad"):
            raise ValueError("no good")
        return {"length": len(request.input["Name"]), "Name": request.input["Name"].upper()}


class Awkward(RequestJob):
    def process(self, ctx, request):
        return AWKWARD


class Echo(RequestJob):
    def process(self, ctx, request):
        return request.input["give"] * request.input.get("times", 1)


class Export(Batchable):
    """A job that copies rows into its results, and kills its worker once after a commit."""

    flag: str

    def start(self, ctx):
        return Query("SELECT * FROM item", key="id")

    def execute(self, ctx, records):
        if records[0]["id"] > 400 and not Path(self.flag).exists():
            Path(self.flag).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        for record in records:
            record["done"] += 1
            ctx.result(record, record)
        ctx.db.update("item", records, key="id")
