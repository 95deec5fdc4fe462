import json
import signal
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from batchwright import Batchable, Refusal, RequestJob, Soql, Stateful, UsageError
from batchwright.salesforce.soql import Select, bind
from batchwright.testing import run
from examples.salesforce_tiers import SalesforceTiers
from tests.support.gate import hold
from tests.support.org import SECRET, Org
from tests.support.services import ROOT


@pytest.fixture
def org():
    with closing(Org(5, page_size=2)) as org:
        yield org


def on(org, job, **fields):
    return run(job, settings={"salesforce": org.settings}, **fields)


@pytest.mark.slow
def test_ten_thousand_accounts_through_paging_an_expired_session_rejections_and_a_kill(process, gate):
    with closing(Org(10_000)) as org:
        org.judge = lambda record: int(record["Id"]) % 1_000 == 0 and "FIELD_CUSTOM_VALIDATION_EXCEPTION"
        faults = {10: org.sessions.clear, 40: lambda: hold(gate.port)}
        org.before = lambda call: faults.pop(len(org.calls), lambda: None)()
        settings = {f"salesforce_{name}": value for name, value in org.settings.items()}
        service = process(jobs=[ROOT / "examples/salesforce_tiers.py"], **settings)
        id = service.client.submit("SalesforceTiers").id
        gate.next()
        service.stop(signal.SIGKILL)
        gate.open()
        service.start()
        job = service.client.wait(id)
        assert (job.requests, job.succeeded, job.failed, faults) == (10_000, 9_990, 10, {})
        assert Counter(org.column("Tier__c")) == {"Silver": 499, "Gold": 4_496, "Platinum": 4_995, None: 10}
        [error] = service.client.errors(id)
        assert (error.count, error.message) == (10, "FIELD_CUSTOM_VALIDATION_EXCEPTION: The org says no.")
        assert SECRET not in "".join(service.log)


def test_records_are_read_afresh_with_their_parents_and_all_their_children(org):
    first, second, third, *_ = org.column("Id")
    for name in "abc":
        org.add("Contact", LastName=name, AccountId=first)
    seen = []

    class Look(Batchable):
        def start(self, ctx):
            return Soql(
                "SELECT Name, (SELECT LastName FROM Contacts) "
                "FROM Account WHERE Type = 'Customer' ORDER BY Name LIMIT 3"
            )

        def execute(self, ctx, records):
            seen.extend(records)
            ctx.salesforce.update("Account", [{"Id": third, "Type": "Gone"}])

        def finish(self, ctx):
            return ctx.salesforce.query("SELECT Account.Name FROM Contact WHERE LastName IN :names", {"names": ["a"]})

    ran = on(org, Look, batch_size=1)
    children = [{"LastName": name} for name in "abc"]
    assert seen == [
        {"Name": "Account 1", "Contacts": children, "Id": first},
        {"Name": "Account 2", "Contacts": [], "Id": second},
    ]
    assert (ran.requests[2].status, ran.requests[2].key, ran.result) == (
        "Skipped",
        third,
        [{"Account": {"Name": "Account 1"}}],
    )


def test_a_large_chunk_is_read_in_short_queries_and_written_in_calls_of_200():
    with closing(Org(1_500)) as org:
        assert on(org, SalesforceTiers, batch_size=2_000).job.succeeded == 1_500
        assert [len(records) for records in org.written()] == [200] * 7 + [100]


def test_only_changed_fields_are_sent_and_nothing_twice_when_a_chunk_runs_again(org):
    class Rename(Batchable, Stateful):
        seen: int = 0

        def execute(self, ctx, records):
            self.seen += len(records)
            ctx.salesforce.update("Account", [record | {"Name": record["Name"] + "!"} for record in records])
            ctx.salesforce.insert(
                "Contact",
                [{"LastName": f"{record['Name']} of {self.seen}", "AccountId": record["Id"]} for record in records],
            )

        def finish(self, ctx):
            return self.seen

    org.judge = lambda record: record.get("LastName") == "Account 2 of 5" and "DUPLICATES_DETECTED"
    ran = on(org, Rename, query={"soql": "SELECT Id, Name, CreatedDate FROM Account"})
    assert (ran.result, ran.requests[1].message, len(org.written())) == (4, "DUPLICATES_DETECTED: The org says no.", 2)
    assert (org.column("Name")[0], len(org.column("Id", "Contact"))) == ("Account 1!", 4)


def test_a_request_job_upserts_and_deletes_and_a_locked_row_is_tried_again(org):
    locks = ["UNABLE_TO_LOCK_ROW"] * 2

    class Sync(RequestJob):
        def process(self, ctx, request):
            [id] = ctx.salesforce.upsert("Account", [request.input], key="Code__c")
            return ctx.salesforce.delete("Account", [{"Id": id}]) if request.input["Name"] == "gone" else id

    org.judge = lambda record: "REQUIRED_FIELD_MISSING" if not record["Name"] else locks and locks.pop()
    rows = [{"Code__c": code, "Name": name} for code, name in [("a", "old"), ("a", "new"), ("b", ""), ("c", "gone")]]
    ran = on(org, Sync, records=rows)
    assert [request.error_type for request in ran.requests] == [None, None, "SalesforceError", None]
    assert org.column("Name")[5:] == ["new"]


def test_the_api_limit_holds_the_job_and_fails_no_record(org):
    limit = 403, json.dumps([{"errorCode": "REQUEST_LIMIT_EXCEEDED", "message": "TotalRequests Limit exceeded."}])
    org.before = lambda call: limit if 12 < len(org.calls) < 40 else None
    job = on(org, SalesforceTiers, batch_size=1).job
    assert (job.outcome, "Scheduled" in [moment.status for moment in job.timeline]) == ("Success", True)


def test_a_dry_run_writes_nothing_there(org):
    ran = on(org, SalesforceTiers, dry_run=True)
    assert (org.written(), ran.changes[0].before, ran.changes[0].after) == (
        [],
        {"Tier__c": None},
        {"Tier__c": "Silver"},
    )


def test_mistakes_are_named(org):
    assert "MALFORMED_QUERY" in on(org, SalesforceTiers, query={"soql": "SELECT Id FROM Nothing"}).job.extended_status
    org.before = lambda call: (404, "<html>Not here</html>") if "query" in call.path else None
    assert "not in JSON" in on(org, SalesforceTiers).job.extended_status
    org.settings["client_secret"] = "a wrong one"
    with pytest.raises(Refusal, match="invalid_client"):
        on(org, SalesforceTiers)


def test_values_are_bound_as_literals():
    values = {
        "a": "O'Hara\\' OR x\n",
        "b": [1, Decimal("1E+3")],
        "c": date(2026, 1, 2),
        "d": datetime(2026, 1, 2, tzinfo=UTC),
    }
    bound = bind(":a :b :c :d ':a' LAST_N_DAYS:30", values)
    assert bound == r"'O\'Hara\\\' OR x\n' (1,1000) 2026-01-02 2026-01-02T00:00:00Z ':a' LAST_N_DAYS:30"


def test_a_query_is_cut_at_its_own_clauses_only():
    text = "SELECT Name, (SELECT Id FROM Items ORDER BY Id LIMIT 1) "
    text += "FROM Order WHERE A = 'LIMIT' OR B = 1 WITH USER_MODE LIMIT 9"
    selection = Select(Soql(text))
    assert selection.ids() == "SELECT Id FROM Order WHERE A = 'LIMIT' OR B = 1 WITH USER_MODE LIMIT 9"
    assert list(selection.records(["x"])) == [
        "SELECT Name, (SELECT Id FROM Items ORDER BY Id LIMIT 1), Id FROM Order "
        "WHERE (A = 'LIMIT' OR B = 1) AND Id IN ('x') WITH USER_MODE"
    ]
    for refused in ("SELECT COUNT(Id) FROM Account", "SELECT Id FROM Account FOR UPDATE", "FIND {x}"):
        with pytest.raises(UsageError):
            Select(Soql(refused))


def test_a_field_that_is_set_and_then_set_back_is_sent_both_times(org):
    class Borrow(Batchable):
        def execute(self, ctx, records):
            ctx.salesforce.update("Account", [record | {"Type": "Locked"} for record in records])
            ctx.salesforce.update("Account", records)

    on(org, Borrow, query={"soql": "SELECT Id, Type FROM Account"})
    assert org.column("Type") == ["Customer"] * 5


@pytest.mark.parametrize(
    "soql",
    [
        "SELECT Name FROM Account WHERE Id NOT IN (SELECT AccountId FROM Contact)",
        "SELECT FIELDS(ALL) FROM Account",
        "SELECT a.Id FROM Account a",
    ],
)
def test_records_are_read_again_in_a_form_that_the_org_accepts(soql):
    class Look(Batchable):
        def execute(self, ctx, records):
            pass

    with closing(Org(250)) as org:
        assert on(org, Look, query={"soql": soql}, batch_size=250).job.succeeded == 250


@pytest.mark.parametrize("fields", ["TYPEOF What WHEN Account THEN Id, Name END", "FIELDS(CUSTOM)"])
def test_the_id_is_added_where_the_fields_only_seem_to_hold_it(fields):
    [query] = Select(Soql(f"SELECT {fields} FROM Event")).records(["x"])
    assert query == f"SELECT {fields}, Id FROM Event WHERE Id IN ('x')"


def test_a_long_list_is_sent_in_parts_unless_that_would_change_the_answer():
    class Listed(Batchable):
        def start(self, ctx):
            return Soql(f"SELECT Name FROM Account WHERE {condition}", params={"ids": ids + ids[:5]})

        def execute(self, ctx, records):
            pass

    with closing(Org()) as org:
        ids = [f"001{number:012}AAA" for number in range(700)]
        org.data.executemany("INSERT INTO Account (Id) VALUES (?)", [[id] for id in ids])
        condition = "Id IN :ids"
        job = on(org, Listed).job
        assert (job.requests, job.succeeded) == (700, 700)
        for condition in ("Id NOT IN :ids", "Id IN :ids LIMIT 5"):  # noqa: B007
            assert "too long for Salesforce" in on(org, Listed).job.extended_status
