"""The jobs that the benchmarks run."""

import time

from batchwright import AllowsCallouts, Batchable, Query, RequestJob, Stateful


class Empty(RequestJob):
    count: int

    def start(self, ctx):
        return range(self.count)

    def process(self, ctx, request):
        pass


class MarkDone(Batchable):
    def start(self, ctx):
        return Query("SELECT id FROM item WHERE done = 0", key="id")

    def execute(self, ctx, records):
        ctx.db.update("item", [record | {"done": 1} for record in records], key="id")


class RarelyFails(Empty):
    """200 failures are spread over the whole job, and 200 over its last 10,000 requests."""

    def process(self, ctx, request):
        if request.input % 50 == 0 and (
            request.input % (self.count // 200) == 0 or request.input >= self.count - 10_000
        ):
            raise ValueError("one of a few")


class Busy(Empty):
    def process(self, ctx, request):
        sum(range(20_000))


class Waits(Batchable):
    count: int

    def start(self, ctx):
        return range(self.count)

    def execute(self, ctx, records):
        time.sleep(0.25)


class CallsThenWrites(RequestJob, AllowsCallouts):
    url: str

    def process(self, ctx, request):
        ctx.db.update("Account", [{"Id": request.input, "Tier": ctx.http.get(self.url).text}], key="Id")


class Stamp(RequestJob):
    def process(self, ctx, request):
        return repr(time.time())


class Enrich(RequestJob):
    n: int

    def start(self, ctx):
        return range(self.n)

    def process(self, ctx, request):
        return {"code": f"{request.input:07}", "score": request.input / 7}


class Calls(RequestJob, AllowsCallouts):
    url: str
    remembers: bool = False

    def process(self, ctx, request):
        def call():
            return ctx.http.get(self.url, params={"n": request.input}).text

        return ctx.once("call", call) if self.remembers else call()


class Steps(RequestJob, AllowsCallouts):
    steps: int

    def process(self, ctx, request):
        for step in range(self.steps):
            ctx.once(f"step-{step}", lambda: None)


class AppendToName(Batchable):
    """The job in the README."""

    columns: str = "Id, Name"

    def start(self, ctx):
        return Query(f"SELECT {self.columns} FROM Account WHERE Type = 'Customer'", key="Id")

    def execute(self, ctx, records):
        for record in records:
            record["Name"] += " (checked)"
        ctx.db.update("Account", records, key="Id")


class AppendOneByOne(RequestJob):
    start = AppendToName.start
    columns: str = "Id, Name"

    def process(self, ctx, request):
        account = request.input
        ctx.db.execute(
            "UPDATE Account SET Name = :Name WHERE Id = :Id", account | {"Name": account["Name"] + " (checked)"}
        )


class UpdateOneByOne(AppendOneByOne):
    def process(self, ctx, request):
        request.input["Name"] += " (checked)"
        ctx.db.update("Account", [request.input], key="Id")


class SometimesFails(Empty):
    def process(self, ctx, request):
        if request.input % 1_000 == 500:
            raise ValueError("one in a thousand")


class Collects(Empty, Stateful):
    seen: set[int] = set()

    def process(self, ctx, request):
        self.seen.add(request.input)
