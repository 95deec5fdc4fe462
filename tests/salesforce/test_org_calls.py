import sqlite3
from contextlib import closing

from batchwright import Batchable, RequestJob, Soql
from batchwright.testing import run
from tests.support.org import Org


def test_a_write_that_a_gateway_timed_out_is_listed_as_repeated():
    class Add(RequestJob):
        def process(self, ctx, request):
            ctx.salesforce.insert("Contact", [{"LastName": "a"}])

    def time_out_once(call):
        if "composite" in call.path and not org.column("Id", "Contact"):
            org.add("Contact", LastName="a")
            return 504, "Gateway Timeout"
        return None

    with closing(Org()) as org:
        org.before = time_out_once
        ran = run(Add, records=[1], settings={"salesforce": org.settings})
        assert (ran.job.succeeded, ran.requests[0].repeated, org.column("LastName", "Contact")) == (1, True, ["a", "a"])


def test_each_request_calls_the_org_with_no_lock_held_and_then_writes_to_the_database(sqlite, tmp_path):
    class Copy(RequestJob):
        def start(self, ctx):
            return Soql("SELECT Name FROM Account")

        def process(self, ctx, request):
            ctx.salesforce.update("Account", [request.input | {"Type": "Copied"}])
            ctx.db.insert("names", [{"name": request.input["Name"]}])

    def take_the_lock(call):
        with closing(sqlite3.connect(tmp_path / "data.sqlite", timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")
            free.append(call)

    free = []
    with closing(Org(5)) as org, closing(sqlite3.connect(tmp_path / "data.sqlite")) as data:
        data.execute("CREATE TABLE names (name)")
        org.before = lambda call: take_the_lock(call) if "composite" in call.path else None
        job = run(Copy, db=sqlite.url, settings={"salesforce": org.settings}).job
        assert (job.succeeded, len(free), len(org.written())) == (5, 5, 5)
        assert [name for [name] in data.execute("SELECT name FROM names ORDER BY name")] == org.column("Name")


def test_the_inserts_of_a_first_call_are_sent_once_while_the_org_refuses_the_second():
    class Add(Batchable):
        def execute(self, ctx, records):
            added = ctx.salesforce.insert("Contact", [{"LastName": f"{each:03}"} for each in records], of=records)
            ids.update(zip(records, added, strict=True))

    def refuse_the_second(call):
        return refusals.pop() if refusals and b'"249"' in (call.body or b"") else None

    ids, refusals = {}, [(403, '[{"errorCode": "REQUEST_LIMIT_EXCEEDED", "message": "No more."}]')] * 3
    with closing(Org()) as org:
        org.before = refuse_the_second
        job = run(Add, records=range(250), batch_size=250, settings={"salesforce": org.settings}).job
        assert (job.succeeded, refusals) == (250, [])
        assert org.column("LastName", "Contact") == [f"{each:03}" for each in range(250)]
        assert ids == dict(enumerate(org.column("Id", "Contact")))
