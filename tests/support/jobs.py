"""The job classes that tests of a running service submit."""

import os
import signal
from decimal import Decimal

from batchwright import AllowsCallouts, Batchable, Query, Queueable, RequestJob, Skip, Stateful
from batchwright.worker.link import Link
from tests.support.gate import hold


class Gated:
    """A mixin that holds job code at the test's gate, at the points listed in `at` or else at every point."""

    __slots__ = ()

    def reach(self, point):
        if self.gate and (not self.at or point in self.at):
            hold(self.gate, point)


class Append(Batchable, Gated):
    """A job that appends a word to each name, so that a repeated write shows."""

    word: str = "!"
    gate: int = 0
    at: list[str] = []

    def start(self, ctx):
        self.reach("start")
        return Query("SELECT Id, Name FROM Item", key="Id")

    def execute(self, ctx, records):
        self.reach(f"read {records[0]['Id']}")
        ctx.db.update("Item", [record | {"Name": record["Name"] + self.word} for record in records], key="Id")
        self.reach(f"written {records[0]['Id']}")

    def finish(self, ctx):
        ctx.db.execute("CREATE TABLE IF NOT EXISTS finished (job TEXT)")
        ctx.db.insert("finished", [{"job": ctx.job_id}])
        self.reach("finish")


class Tally(Append, Stateful):
    seen: int = 0

    def execute(self, ctx, records):
        super().execute(ctx, records)
        self.seen += len(records)

    def finish(self, ctx):
        super().finish(ctx)
        return self.seen


class AppendEach(RequestJob, Gated):
    gate: int = 0
    at: list[str] = []

    def start(self, ctx):
        return Query("SELECT id, name FROM item", key="id")

    def process(self, ctx, request):
        ctx.db.execute("UPDATE item SET name = name || '!' WHERE id = :id", request.input)
        ctx.count("appended")
        self.reach(f"written {request.number}")


class Wait(Batchable):
    """A job whose one chunk waits at the test's gate, labelled with the job's id."""

    gate: int = 0

    def start(self, ctx):
        return [1]

    def execute(self, ctx, records):
        if self.gate:
            hold(self.gate, ctx.job_id)


class Echo(RequestJob):
    """A job that does what each input says, such as "skip", "fail" or "fail once"."""

    gate: int = 0

    def process(self, ctx, request):
        word = request.input["do"] if isinstance(request.input, dict) else request.input
        if self.gate:
            hold(self.gate, request.number)
        if word == "skip":
            raise Skip("told to")
        if word == "fail" or (word == "fail once" and request.attempts == 1):
            raise ValueError(f"request {request.number} was told to fail")
        if word == "missing":
            return {}[word]
        return request.idempotency_key if word == "key" else word


class Typed(RequestJob):
    count: int
    label: str = ""
    ratio: float | None = None
    loud: bool = False

    def start(self, ctx):
        return range(self.count)

    def process(self, ctx, request):
        pass

    def validate(self, ctx):
        if self.count < 0:
            raise ValueError("count cannot be negative")


class Call(RequestJob, AllowsCallouts):
    url: str
    write: bool = False

    def process(self, ctx, request):
        reply = ctx.http.get(
            self.url, params={"n": request.number}, headers={"Idempotency-Key": request.idempotency_key}
        )
        reply.raise_for_status()
        if self.write:
            ctx.db.execute("UPDATE item SET name = name || '!' WHERE id = :id", {"id": request.number})
        return reply.text


class Note(Queueable):
    text: str = ""

    def execute(self, ctx):
        ctx.db.execute("CREATE TABLE IF NOT EXISTS note (text TEXT)")
        ctx.db.insert("note", [{"text": self.text}])


class Chain(Append):
    def finish(self, ctx):
        ctx.submit(Append(word="?"))
        ctx.enqueue(Note(text=ctx.job_id))
        super().finish(ctx)


class Relay(Append):
    """A job that enqueues a queueable and chains another job, each of which waits at the test's gate."""

    def before_job(self, ctx):
        ctx.enqueue(Errand(gate=self.gate))

    def finish(self, ctx):
        ctx.submit(Wait(gate=self.gate))


class Errand(Queueable):
    gate: int

    def execute(self, ctx):
        hold(self.gate, ctx.job_id)


class Farewell(Append):
    def on_end(self, ctx):
        ctx.db.execute("UPDATE item SET done = 1")


class Halfway(Batchable, Stateful):
    """A job whose `start` fails after it has yielded many records."""

    ends: int = 0

    def start(self, ctx):
        yield from range(30_000)
        raise RuntimeError

    def execute(self, ctx, records):
        pass

    def on_end(self, ctx):
        self.ends += 1


class Kinds(RequestJob):
    """A job with a Decimal in its record, whose request fails until the input is corrected."""

    def start(self, ctx):
        return [{"price": Decimal("1.50"), "ok": False}]

    def process(self, ctx, request):
        assert request.input["ok"]
        return repr(request.input["price"])


class Mail(RequestJob):
    def process(self, ctx, request):
        ctx.email(request.input["to"], request.input["subject"], "Hello, wörld.")
        if request.input.get("then") == "fail":
            raise ValueError("after the email")


class DieAfterCommit(Append):
    """A job whose worker dies, or waits at the test's gate, between the commit of one chunk and its report."""

    chunk: int = 1

    def execute(self, ctx, records):
        super().execute(ctx, records)
        if records[0]["Id"] == self.chunk:
            _die_at_report(self.gate)


def _die_at_report(gate):
    send = Link.send

    def intercept(link, message):
        if type(message).__name__ == "Report":
            hold(gate, "committed") if gate else os.kill(os.getpid(), signal.SIGKILL)
        send(link, message)

    Link.send = intercept


class InTenant(DieAfterCommit):
    def execute(self, ctx, records):
        ctx.db.execute("SET LOCAL search_path = tenant")
        ctx.db.execute("UPDATE item SET name = name || '!' WHERE id = :Id", records)
        if records[0]["Id"] == self.chunk:
            _die_at_report(self.gate)

    def finish(self, ctx):
        pass


class OneByOne(RequestJob):
    table: str

    def start(self, ctx):
        return Query(f"SELECT id, name FROM {self.table}", key="id")

    def process(self, ctx, request):
        ctx.db.update(self.table, [request.input | {"name": f"{request.input['name']} in {self.table}"}], key="id")
        ctx.db.execute(f"UPDATE {self.table} SET done = done + 1 WHERE id = :id", [request.input] * 2)


class RunSql(RequestJob):
    def process(self, ctx, request):
        ctx.db.execute(request.input)


class Wide(Batchable):
    """A job whose records are together far larger than a worker's memory."""

    count: int
    from_query: bool

    def start(self, ctx):
        if self.from_query:
            return Query("SELECT id, repeat(name, 110000) AS text FROM item", snapshot=True)
        return ({"text": "x" * 1_000_000 + str(number)} for number in range(self.count))

    def execute(self, ctx, records):
        ctx.count("characters", sum(len(record["text"]) for record in records))
