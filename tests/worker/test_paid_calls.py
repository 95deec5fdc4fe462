"""Remembered calls and budgets, judged by the receiver's own count."""

from collections import Counter
from decimal import Decimal

import pytest

from batchwright import AllowsCallouts, Queueable, RequestJob
from batchwright.testing import run
from tests.support import paying
from tests.support.chunks import run_over
from tests.support.services import command


@pytest.fixture
def service(local, web):
    web.answer = lambda call: (200, f"receipt {call.body.decode()}")
    return local(jobs=[paying.__file__])


def counts(web):
    return Counter(int(call.body) for call in web.calls)


def repeated(service, job):
    return [request.number for request in service.client.requests(job.id, repeated=True)]


def test_a_budget_is_never_passed_and_raising_it_does_the_rest(service, web):
    client, options = service.client, {"threads": 4, "concurrency": 10, "budget": {"USD": 1.00}}
    id = client.submit("Charge", {"url": web.url}, records=range(300), **options).id
    job = next(view for view in client.watch(id) if view.status in ("Paused", "Completed"))
    assert (len(web.calls), job.stop_reason, job.spent, job.pending) == (100, "Budget", {"usd": Decimal(1)}, 200)
    client.change(id, budget={"usd": 3})
    job = client.wait(client.resume(id).id)
    assert (job.outcome, counts(web), repeated(service, job)) == ("Success", Counter(range(300)), [])


@pytest.mark.parametrize(("dies", "calls", "listed"), [("after", 1, []), ("inside", 2, [2])])
def test_only_a_crash_before_the_record_repeats_a_call(service, web, tmp_path, dies, calls, listed):
    job = service.run("Charge", {"url": web.url, "dies": dies, "flag": str(tmp_path / "died")}, records=[1, 2])
    assert (counts(web), repeated(service, job)) == ({1: 1, 2: calls}, listed)
    assert [request.result for request in service.client.requests(job.id)] == ["receipt 1", "receipt 2"]
    assert job.spent == {"usd": Decimal("0.01") * len(web.calls)}


def test_a_value_lasts_through_retries_until_it_is_forgotten_or_the_input_corrected(service, web):
    client, job = service.client, service.run("Charge", {"url": web.url, "fails": True}, records=[1, 2])
    client.wait(client.retry(job.id).id)
    assert (counts(web), repeated(service, job)) == ({1: 1, 2: 1}, [])
    client.correct(job.id, 2, 7)
    client.wait(client.retry(job.id).id)
    client.wait(client.retry(job.id, requests=[1], forget=True).id)
    assert (counts(web), repeated(service, job)) == ({1: 2, 2: 1, 7: 1}, [1, 2])


def test_a_chunk_that_runs_again_makes_no_call_again(web, sqlite):
    ran = run(paying.ChargeAll(url=web.url), records=[1, 2, 3], db=sqlite.with_items(1).url)
    assert (counts(web), sqlite.value("SELECT done FROM item")) == ({1: 1, 2: 1, 3: 1}, 1)
    assert [(each.result, each.repeated) for each in ran.requests] == [("ok", False), ("ok", False), (None, False)]


def test_a_dry_run_makes_no_call(web):
    assert (run(paying.Charge(url=web.url), records=[1], dry_run=True).job.outcome, web.calls) == ("Success", [])


def test_one_name_cannot_stand_for_two_calls():
    class Pages(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            return [ctx.once("page", lambda number=number: number) for number in (1, 2)]

    assert "a name of its own" in run(Pages(), records=[1]).requests[0].message


def test_the_command_line_takes_a_budget_and_the_ledger_verifies_without_the_values(web, tmp_path):
    (tmp_path / "in.jsonl").write_text("1\n2\n3\n")
    start = ["run", f"{paying.__file__}:Charge", "--input", "in.jsonl", "--param", f"url={web.url}", "--budget"]
    assert "0.02 usd" in command(*start, "usd=0.02", cwd=tmp_path).stdout
    assert (command(*start, "usd=1", cwd=tmp_path).returncode, counts(web)) == (0, {1: 1, 2: 1, 3: 1})
    assert command("verify", cwd=tmp_path).returncode == 0


class Later(Queueable):
    def execute(self, ctx):
        pass


@pytest.mark.parametrize(
    "effect",
    [
        lambda ctx: ctx.db.execute("UPDATE item SET done = 1"),
        lambda ctx: ctx.db.update("item", [{"id": 1, "done": 1}], key="id"),
        lambda ctx: ctx.count("tokens"),
        lambda ctx: ctx.email("a@example.com", "Paid", ""),
        lambda ctx: ctx.enqueue(Later()),
    ],
    ids=["execute", "update", "count", "email", "enqueue"],
)
def test_what_a_rerun_would_lose_within_once_stops_the_job_at_its_first_call(sqlite, effect):
    calls = []

    def act(ctx, records):
        ctx.once("pay", lambda: (calls.append(records[0]), effect(ctx)))

    job = run_over(sqlite.with_items(1), range(3), act, RequestJob, AllowsCallouts).job
    assert (job.status, job.pending, calls, sqlite.value("SELECT done FROM item")) == ("Failed", 3, [0], 0)
    assert "after ctx.once" in job.extended_status
