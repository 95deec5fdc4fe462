"""What the org has taken when a request runs again, by the org's own count."""

import json
import signal
from contextlib import closing
from itertools import count

import pytest

from batchwright import AllowsCallouts, Batchable, RequestJob, Retry, Soql
from batchwright.testing import run
from tests.support.gate import hold
from tests.support.org import Org
from tests.support.services import ROOT

LIMIT = 403, json.dumps([{"errorCode": "REQUEST_LIMIT_EXCEEDED", "message": "No more."}])


@pytest.fixture
def org():
    with closing(Org(3)) as org:
        yield org


def on(org, job, **fields):
    return run(job, settings={"salesforce": org.settings}, **fields)


def refuse(org, text, times=1):
    """Have the org refuse the first calls whose body has the text."""
    refusals = [LIMIT] * times
    org.before = lambda call: refusals.pop() if refusals and text.encode() in call.body else None
    return refusals


def repeated(ran):
    return [request.repeated for request in ran.requests]


@pytest.mark.parametrize("cause", ["org", "http", "Retry"])
def test_every_kind_of_write_is_taken_once_whatever_says_to_try_later(org, web, cause):
    class Write(Batchable, AllowsCallouts):
        def execute(self, ctx, records):
            salesforce = ctx.salesforce
            added = salesforce.insert("Contact", [{"LastName": "new"} for _ in records], of=records)
            salesforce.update("Account", [{"Id": each["account"], "Type": "Seen"} for each in records], of=records)
            salesforce.upsert("Account", [{"Code__c": each["account"]} for each in records], key="Code__c", of=records)
            salesforce.delete("Contact", [{"Id": each["contact"]} for each in records], of=records)
            ids.update(added)
            if cause == "http":
                ctx.http.get(web.url)
            if cause == "Retry" and refusals and refusals.pop():
                raise Retry("Not yet.", after=0)
            salesforce.insert("Contact", [{"LastName": "last"} for _ in records], of=records)

    ids, refusals = set(), refuse(org, "last" if cause == "org" else "nothing", times=4)
    web.answer = lambda call: (503, "") if refusals and refusals.pop() else (200, "")
    records = [{"account": id, "contact": org.add("Contact", LastName="old")} for id in org.column("Id")]
    ran = on(org, Write, records=records)
    assert (ran.job.succeeded, refusals, list(org.taken.values())) == (3, [], [1] * 15)
    assert (org.column("LastName", "Contact"), ids) == (["new"] * 3 + ["last"] * 3, {*org.column("Id", "Contact")[:3]})
    assert cause == "http" or not any(repeated(ran))


@pytest.mark.parametrize("condition", ["", "WHERE Tier__c IS NULL"])
def test_the_updates_of_a_first_call_are_taken_once_while_the_org_refuses_the_second(condition):
    class Rate(Batchable):
        def execute(self, ctx, records):
            ctx.salesforce.update("Account", [record | {"Tier__c": "Gold"} for record in records])

    with closing(Org(210)) as org:
        refusals = refuse(org, org.column("Id")[-1], times=3)
        ran = on(org, Rate, query={"soql": f"SELECT Tier__c FROM Account {condition}"}, batch_size=210)
        assert (ran.job.succeeded, refusals, list(org.taken.values())) == (210, [], [1] * 210)
        assert repeated(ran) == [not condition] * 200 + [False] * 10  # Those that saw their own write are listed.


@pytest.mark.parametrize("verb", ["update", "delete"])
def test_a_request_whose_write_took_its_record_out_of_the_query_still_does_the_rest(org, sqlite, verb):
    class Move(RequestJob):
        def start(self, ctx):
            return Soql("SELECT Name, Type FROM Account WHERE Type = 'Customer'")

        def process(self, ctx, request):
            getattr(ctx.salesforce, verb)("Account", [request.input | {"Type": "Moved"}])
            ctx.salesforce.insert("Contact", [{"LastName": request.input["Name"]}])
            ctx.db.execute("CREATE TABLE IF NOT EXISTS moved (name, type)")
            ctx.db.insert("moved", [{"name": request.input["Name"], "type": request.input["Type"]}])

        def finish(self, ctx):
            return [[row["name"], row["type"]] for row in ctx.db.query("SELECT * FROM moved ORDER BY name")]

    names, refusals = org.column("Name"), refuse(org, '"LastName":"Account 2"')
    ran = on(org, Move, db=sqlite.url)
    assert (ran.result, refusals) == ([[name, "Customer"] for name in names], [])
    assert (list(org.taken.values()), repeated(ran)) == ([1] * 6, [False] * 3)


def test_a_write_that_the_job_took_back_is_sent_again_and_listed(org):
    class Claim(RequestJob):
        def process(self, ctx, request):
            [id] = ctx.salesforce.insert("Contact", [{"LastName": "claim"}])
            ctx.salesforce.update("Account", [{"Id": request.input, "Type": "Claimed"}])
            if next(runs) == 0:
                ctx.salesforce.update("Account", [{"Id": request.input, "Type": "Free"}])
                ctx.salesforce.delete("Contact", [{"Id": id}])
                raise Retry("Not yet.", after=0)

    runs = count()
    ran = on(org, Claim, records=org.column("Id")[:1])
    assert (org.column("Type")[0], org.column("LastName", "Contact"), repeated(ran)) == ("Claimed", ["claim"], [True])


def test_a_write_with_other_values_is_sent_and_listed(org):
    class Stamp(RequestJob):
        def process(self, ctx, request):
            ctx.salesforce.insert("Contact", [{"LastName": f"run {len(org.taken)}"}])
            if len(org.taken) == 1:
                raise Retry("Not yet.", after=0)

    ran = on(org, Stamp, records=[1])
    assert (org.column("LastName", "Contact"), repeated(ran)) == (["run 0", "run 1"], [True])


def test_an_update_is_sent_again_if_somebody_has_changed_the_field_since(org):
    class Ask(RequestJob):
        def process(self, ctx, request):
            ctx.salesforce.update("Account", [request.input | {"Type": "Asked"}])
            if next(runs) == 0:
                org.data.execute("UPDATE Account SET Type = 'Customer'")
                raise Retry("Not yet.", after=0)

    runs = count()
    ran = on(org, Ask, query={"soql": "SELECT Type FROM Account LIMIT 1"})
    assert (org.column("Type")[0], repeated(ran)) == ("Asked", [True])


def test_a_request_whose_query_may_find_its_own_write_is_listed(org):
    class AddIfMissing(RequestJob):
        def process(self, ctx, request):
            if not ctx.salesforce.query("SELECT Id FROM Contact"):
                ctx.salesforce.insert("Contact", [{"LastName": "first"}])
                ctx.salesforce.insert("Contact", [{"LastName": "second"}])

    refuse(org, "second")
    assert repeated(on(org, AddIfMissing, records=[1])) == [True]


def test_rows_that_belong_to_no_record_are_taken_once_and_their_chunk_is_listed(org):
    class Add(Batchable):
        def execute(self, ctx, records):
            for name in ("first", "second"):
                ctx.salesforce.insert("Contact", [{"LastName": f"{name} {each}"} for each in records])

    refuse(org, "second")
    ran = on(org, Add, records=[1, 2])
    assert (list(org.taken.values()), repeated(ran)) == ([1] * 4, [True] * 2)


def test_a_failed_request_sends_only_what_the_org_rejected_when_it_is_tried_again(org):
    class Add(RequestJob):
        def process(self, ctx, request):
            for name in ("first", "second"):
                ctx.salesforce.insert("Contact", [{"LastName": name}])

    rejections = ["DUPLICATES_DETECTED"]
    org.judge = lambda record: record["LastName"] == "second" and rejections and rejections.pop()
    ran = on(org, Add, records=[1], max_attempts=2)
    assert (org.column("LastName", "Contact"), repeated(ran)) == (["first", "second"], [False])


def test_a_conflict_in_the_database_sends_nothing_again(org, postgres):
    class Count(RequestJob):
        def process(self, ctx, request):
            ctx.db.query("SELECT n FROM tally")
            ctx.salesforce.insert("Contact", [{"LastName": "a"}])
            if next(runs) < 6:
                postgres.execute("UPDATE tally SET n = n + 10")
            ctx.db.execute("UPDATE tally SET n = n + 1")

    runs = count()
    postgres.execute("CREATE TABLE tally AS SELECT 0 AS n")
    ran = on(org, Count, records=[1], db=postgres.url)
    assert (ran.job.succeeded, next(runs), list(org.taken.values()), repeated(ran)) == (1, 7, [1], [False])


def test_a_kill_sends_again_only_the_call_that_had_no_answer(process, gate):
    with closing(Org(400)) as org:
        last, faults = org.column("Id")[-1].encode(), [lambda: hold(gate.port) or LIMIT]
        org.before = lambda call: faults.pop()() if faults and last in call.body else None
        settings = {f"salesforce_{name}": value for name, value in org.settings.items()}
        service = process(jobs=[ROOT / "examples/salesforce_tiers.py"], **settings)
        id = service.client.submit("SalesforceTiers", batch_size=400).id
        gate.next()
        service.stop(signal.SIGKILL)
        gate.open()
        service.start()
        assert (service.client.wait(id).succeeded, list(org.taken.values())) == (400, [1] * 400)


def test_the_two_chunk_hooks_may_make_the_same_write(org):
    class Mark(RequestJob):
        def before_chunk(self, ctx):
            ctx.salesforce.insert("Contact", [{"LastName": "mark"}])

        after_chunk = before_chunk

        def process(self, ctx, request):
            pass

    on(org, Mark, records=[1])
    assert org.column("LastName", "Contact") == ["mark"] * 2


def test_a_row_that_the_org_does_not_have_or_cannot_hold_fails_its_request(org):
    class Write(RequestJob):
        def process(self, ctx, request):
            getattr(ctx.salesforce, request.input[0])("Account", [request.input[1]])

    missing = {"Id": "001000000000000999"}
    records = [["update", missing], ["delete", missing], ["insert", missing], ["insert", {"Color__c": "red"}]]
    codes = [request.message.partition(":")[0] for request in on(org, Write, records=records).requests]
    assert codes == ["ENTITY_IS_DELETED", "ENTITY_IS_DELETED", "INVALID_FIELD_FOR_INSERT_UPDATE", "INVALID_FIELD"]


MOVING = """
from batchwright import RequestJob, Soql

class Move(RequestJob):
    def start(self, ctx):
        return Soql("SELECT Name, Type FROM Account WHERE Type = 'Customer'")

    def process(self, ctx, request):
        ctx.salesforce.insert("Contact", [{"LastName": "first"}])
        ctx.salesforce.update("Account", [request.input | {"Type": "Moved"}])
"""


def test_a_request_whose_unanswered_write_took_its_record_away_is_listed(process, tmp_path, gate):
    (tmp_path / "moving.py").write_text(MOVING)
    with closing(Org(1)) as org:

        def take_without_answering(call):
            if b"Moved" in call.body:
                org.before = lambda call: None
                org.answer(call)
                hold(gate.port)

        org.before = take_without_answering
        settings = {f"salesforce_{name}": value for name, value in org.settings.items()}
        service = process(jobs=[tmp_path / "moving.py"], **settings)
        id, org_call = service.client.submit("Move").id, gate.next()
        service.crash_and_restart()
        org_call.release()
        request = service.client.request(service.client.wait(id).id, 1)
        assert (request.status, request.repeated) == ("Skipped", True)
