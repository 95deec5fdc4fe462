"""Jobs that pay for their calls."""

import os
import signal
from decimal import Decimal
from pathlib import Path

from batchwright import AllowsCallouts, Batchable, RequestJob


class Charge(RequestJob, AllowsCallouts):
    url: str
    dies: str = ""  # Request 2 kills its worker once, "inside" its function or "after" it.
    flag: str = ""
    fails: bool = False

    def process(self, ctx, request):
        def charge():
            ctx.spend("usd", Decimal("0.01"))
            reply = ctx.http.post(self.url, content=str(request.input))
            self.die("inside", request)
            return reply.text

        receipt = ctx.once("charge", charge)
        self.die("after", request)
        if self.fails:
            raise ValueError("no")
        return receipt

    def die(self, when, request):
        if self.dies == when and request.number == 2 and not Path(self.flag).exists():
            Path(self.flag).touch()
            os.kill(os.getpid(), signal.SIGKILL)


class ChargeAll(Batchable, AllowsCallouts):
    url: str

    async def execute(self, ctx, records):
        for record in records:

            async def charge(record=record):
                return (await ctx.async_http.post(self.url, content=str(record))).text

            ctx.result(record, await ctx.async_once("charge", charge, record=record))
        ctx.db.execute("UPDATE item SET done = done + 1")
        if 3 in records:
            ctx.fail(3, "no")
