"""Jobs that are not idempotent: each adds 1 to its own column of every row."""

import os
import time
import uuid

from batchwright import AllowsCallouts, Batchable, Options, Query, Queueable, RequestJob, Stateful


def items(database):
    return Query("SELECT id, stateful, threaded, undoable FROM item", key="id", database=database)


def add_one(ctx, database, column, records):
    time.sleep(0.002)
    ctx.database(database).update("item", [{"id": each["id"], column: each[column] + 1} for each in records], key="id")


class Rearrange(Batchable):
    """An undoable job that updates, inserts, and deletes rows whose children go with them."""

    options = Options(batch_size=10, threads=2, undoable=True)
    database: str

    def start(self, ctx):
        return items(self.database)

    def execute(self, ctx, records):
        add_one(ctx, self.database, "undoable", records)
        database = ctx.database(self.database)
        database.execute("DELETE FROM note WHERE item = :id", {"id": records[0]["id"]})
        database.insert("note", [{"id": uuid.uuid4().hex, "item": records[-1]["id"], "text": "new"}])


class Pay(RequestJob, AllowsCallouts):
    """A job that pays for each call. Some requests fail once after their call, and must not pay again."""

    options = Options(concurrency=4, threads=2, batch_size=10, max_attempts=2)
    database: str
    url: str
    rows: int

    def start(self, ctx):
        return Query(f"SELECT id FROM item WHERE id <= {self.rows}", key="id", database=self.database)

    def process(self, ctx, request):
        def charge():
            ctx.spend("calls", 1)
            return ctx.http.post(self.url, params={"id": request.input["id"], "pid": os.getpid()}).text

        row = {"id": request.input["id"], "receipt": ctx.once("charge", charge)}
        if row["id"] % 10 == 0 and request.attempts == 1:
            raise ValueError("The first try fails.")
        ctx.database(self.database).execute("UPDATE item SET paid = paid + 1, name = :receipt WHERE id = :id", row)


class Receipt(Queueable):
    database: str

    def execute(self, ctx):
        ctx.database(self.database).execute("UPDATE total SET queueables = queueables + 1")


class Callouts(RequestJob, AllowsCallouts):
    options = Options(concurrency=4, batch_size=40)
    database: str

    def start(self, ctx):
        return items(self.database)

    def process(self, ctx, request):
        ctx.database(self.database).execute("UPDATE item SET callouts = callouts + 1 WHERE id = :id", request.input)

    def finish(self, ctx):
        ctx.enqueue(Receipt(database=self.database))


class Requests(RequestJob):
    options = Options(batch_size=25, threads=2)
    database: str

    def start(self, ctx):
        return items(self.database)

    def process(self, ctx, request):
        ctx.database(self.database).execute("UPDATE item SET requests = requests + 1 WHERE id = :id", request.input)
        ctx.count("seen")

    def finish(self, ctx):
        ctx.submit(Callouts(database=self.database))


class Threaded(Batchable):
    options = Options(batch_size=10, threads=4)
    database: str

    def start(self, ctx):
        return items(self.database)

    def execute(self, ctx, records):
        add_one(ctx, self.database, "threaded", records)

    def finish(self, ctx):
        ctx.submit(Requests(database=self.database))


class Chain(Batchable, Stateful):
    options = Options(batch_size=10)
    database: str
    seen: int = 0

    def start(self, ctx):
        return items(self.database)

    def execute(self, ctx, records):
        add_one(ctx, self.database, "stateful", records)
        self.seen += len(records)

    def finish(self, ctx):
        ctx.database(self.database).execute("UPDATE total SET seen = seen + :seen", {"seen": self.seen})
        ctx.submit(Threaded(database=self.database))
