"""Jobs for the sliding window."""

import os
import signal
import sqlite3
from decimal import Decimal

from batchwright import AllowsCallouts, RequestJob
from tests.support.gate import hold


class Pay(RequestJob, AllowsCallouts):
    """Call, and then add 1 to the record's row. Two calls at once also collide on the row of `shared`."""

    url: str
    remembers: bool = False
    shared: int = 0
    timeout_s: float = 30

    def process(self, ctx, request):
        def call():
            ctx.spend("calls", Decimal(1))
            return ctx.http.post(self.url, content=str(request.input), timeout=self.timeout_s).raise_for_status().text

        ctx.once("call", call) if self.remembers else call()
        ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": request.input})
        if self.shared and request.number % 10 == 0:
            ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": self.shared})


class OneIsSlow(RequestJob):
    """Request 2 waits at the gate, or kills its worker."""

    port: int = 0

    def process(self, ctx, request):
        if request.number == 2:
            hold(self.port) if self.port else os.kill(os.getpid(), signal.SIGKILL)
        if request.number % 25 == 0:
            raise ValueError("no")
        ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": request.input})


class CallsOrgLate(RequestJob):
    """Nothing says beforehand that it calls out. Its last request does, once the gate opens."""

    port: int

    def process(self, ctx, request):
        if request.number == 100:
            hold(self.port)
            ctx.salesforce.insert("Contact", [{"LastName": "last"}])
        ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": request.input})


class WaitsForTable(RequestJob):
    retry_on = (sqlite3.OperationalError,)

    def process(self, ctx, request):
        ctx.db.execute(f"UPDATE {'item' if request.number < 30 else 'later'} SET done = done + 1 WHERE id = 1")


class AsksBeforeChunks(RequestJob):
    def throttle(self, ctx):
        ctx.db.query("SELECT 1")
        ctx.db.query("SELECT 'busy?'")

    def process(self, ctx, request):
        ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": request.input})
