import asyncio
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from uuid import UUID

import pytest

from batchwright import Batchable, Options, Query, Refusal, Skip, Stateful
from batchwright.testing import run


class Append(Batchable):
    bad: list[int] = []

    def start(self, ctx):
        return Query("SELECT Id, Name FROM Item", key="Id")

    def execute(self, ctx, records):
        for record in records:
            record["Name"] += "!"
        ctx.db.update("Item", records, key="Id")
        if bad := [record["Id"] for record in records if record["Id"] in self.bad]:
            raise ValueError(f"bad record {bad[0]}")


def counts(job):
    assert job.requests == job.succeeded + job.failed + job.skipped + job.pending
    return job.succeeded, job.failed, job.skipped


def test_every_row_is_changed_once_in_chunks(db):
    job = run(Append, db=db.with_items(450).url).job
    assert (job.status, job.outcome, counts(job)) == ("Completed", "Success", (450, 0, 0))
    assert (job.total_job_items, job.job_items_processed, job.number_of_errors) == (3, 3, 0)
    assert [moment.status for moment in job.timeline] == ["Holding", "Queued", "Preparing", "Processing", "Completed"]
    assert db.names() == {"item!": 450}
    assert db.value("SELECT count(*) FROM batchwright_receipts") == 0


def test_a_chunk_that_raises_rolls_back_alone(db):
    ran = run(Append(bad=[15]), db=db.with_items(30).url, batch_size=10)
    assert (ran.job.status, ran.job.outcome, counts(ran.job)) == ("Completed", "Errors", (20, 10, 0))
    assert (ran.job.number_of_errors, ran.job.extended_status) == (1, "ValueError: bad record 15")
    assert db.column("SELECT id FROM item WHERE name = 'item' ORDER BY id") == list(range(11, 21))
    [error] = ran.errors
    assert (error.count, error.example) == (10, 11)
    assert "in execute" in error.traceback
    assert "attempt.py" not in error.traceback


def test_isolate_halves_until_the_bad_records_stand_alone(db):
    ran = run(Append(bad=[3, 17]), db=db.with_items(40).url, isolate=True)
    assert [request.key for request in ran.requests if request.status == "Failed"] == [3, 17]
    assert {request.attempts for request in ran.requests} == {1}
    assert db.names() == {"item!": 38, "item": 2}


@pytest.mark.parametrize("fail_first", [True, False])
def test_a_failed_record_leaves_no_write_and_no_state(db, fail_first):
    class Some(Append, Stateful):
        total: int = 0

        def execute(self, ctx, records):
            for record in records:
                self.total += record["Id"]
                if record["Id"] == 2 and fail_first:
                    ctx.fail(record, "no good")
            super().execute(ctx, records)
            for record in records:
                if record["Id"] == 2 and not fail_first:
                    ctx.fail(dict(record), "no good")

        def finish(self, ctx):
            return self.total

    ran = run(Some, db=db.with_items(4).url)
    assert (counts(ran.job), ran.result, ran.requests[1].message) == ((3, 1, 0), 8, "no good")
    assert db.column("SELECT name FROM item ORDER BY id") == ["item!", "item", "item!", "item!"]


@pytest.mark.parametrize(("bases", "seen"), [((), 5), ((Stateful,), 5 + 100 + 30)])
def test_fields_carry_over_only_with_stateful(bases, seen):
    class Count(Batchable, *bases):
        seen: int

        def start(self, ctx):
            self.seen += 100 * len(bases)
            return range(40)

        def execute(self, ctx, records):
            self.seen += len(records)
            if 10 in records:
                raise RuntimeError("the state rolls back too")

        def finish(self, ctx):
            return self.seen

    assert run(Count(seen=5), batch_size=10).result == seen


def test_records_and_state_keep_their_types():
    record = {"n": Decimal("1.10"), "id": UUID(int=7), "on": date(2026, 1, 2), "at": datetime(2026, 1, 2, tzinfo=UTC)}
    record |= {"raw": b"\0", "pair": (1, 2), "big": 2**70, "far": float("inf")}
    seen = []

    class Keep(Batchable, Stateful):
        total: Decimal = Decimal(0)
        kinds: dict[str, int] = {}

        def start(self, ctx):
            self.kinds = Counter()
            yield from [record, record]

        def execute(self, ctx, records):
            seen.extend(records)
            self.total += records[0]["n"]
            self.kinds["any"] += 1

        def finish(self, ctx):
            return [self.total, self.kinds]

    assert run(Keep, batch_size=1).result == ["2.20", {"any": 2}]
    assert seen == [record, record]


def test_any_method_may_be_async():
    class Async(Batchable, Stateful):
        total: int = 0

        async def start(self, ctx):
            for number in range(5):
                yield number

        async def execute(self, ctx, records):
            await asyncio.sleep(0)
            self.total += sum(records)

        async def finish(self, ctx):
            return self.total

    assert run(Async, batch_size=2).result == 10


def test_finish_runs_once_with_no_records(db):
    class Empty(Append):
        def finish(self, ctx):
            ctx.count("finished")
            return ctx.job.requests

    job = run(Empty, db=db.with_items(0).url).job
    assert (job.outcome, job.result, job.counters, job.percent_completed) == ("Success", 0, {"finished": 1}, 100)


@pytest.mark.parametrize("phase", ["start", "finish"])
def test_a_step_that_raises_fails_the_job(phase):
    class Broken(Batchable):
        def start(self, ctx):
            return [1 / (phase != "start")]

        def execute(self, ctx, records):
            pass

        def finish(self, ctx):
            return 1 / 0

    ran = run(Broken)
    assert (ran.job.status, ran.job.outcome) == ("Failed", "Incomplete")
    assert [(error.phase, error.error_type) for error in ran.errors] == [(phase, "ZeroDivisionError")]


class Nothing(Batchable):
    options = Options(batch_size=50)

    def start(self, ctx):
        return range(4_100)

    def execute(self, ctx, records):
        pass


@pytest.mark.parametrize(("given", "chunks"), [({}, 82), ({"batch_size": 5_000}, 3)])
def test_batch_size_comes_from_the_class_and_is_cut_to_2000(given, chunks):
    assert run(Nothing, **given).job.job_items_processed == chunks


def test_a_batch_size_below_1_is_refused():
    with pytest.raises(Refusal, match="batch_size"):
        run(Nothing, batch_size=0)


def test_a_source_past_max_records_fails_before_any_chunk():
    job = run(Nothing, settings={"max_records": 4_099}).job
    assert (job.status, job.requests) == ("Failed", 0)
    assert "4,099" in job.extended_status


def test_a_cached_property_is_made_once_and_is_not_state():
    made = []

    class Cached(Batchable, Stateful):
        @cached_property
        def client(self):
            made.append(client := object())
            return client

        def execute(self, ctx, records):
            assert self.client is made[0]

    assert run(Cached, records=range(3), batch_size=1).job.outcome == "Success"
    assert len(made) == 1


@pytest.mark.parametrize(
    ("act", "advice"),
    [
        (lambda self, ctx: setattr(self, "stray", 1), "is not a field"),
        (lambda self, ctx: setattr(self, "seen", object()), "cannot be stored"),
        (lambda self, ctx: setattr(self, "seen", "text"), "cannot be saved"),
        (lambda self, ctx: ctx.fail("stranger", "x"), "not one of the records"),
        (lambda self, ctx: ctx.http, "AllowsCallouts"),
        (lambda self, ctx: ctx.db, "--db"),
        (lambda self, ctx: ctx.submit(Nothing()), "only from finish"),
        (lambda self, ctx: (_ for _ in ()).throw(Skip("x")), "ctx.skip"),
    ],
)
def test_misuse_fails_the_chunk_with_the_fix(act, advice):
    class Misuse(Batchable, Stateful):
        seen: int = 0

        def execute(self, ctx, records):
            act(self, ctx)

    [request] = run(Misuse, records=[1]).requests
    assert (request.status, request.error_type) == ("Failed", "UsageError")
    assert advice in request.message


def test_a_counter_may_outgrow_64_bits():
    class Large(Batchable):
        def execute(self, ctx, records):
            ctx.count("large", 2**62)

    assert run(Large, records=range(5), batch_size=1).job.counters == {"large": 5 * 2**62}


def test_very_large_records_make_smaller_chunks(monkeypatch):
    monkeypatch.setattr("batchwright.bounds.CHUNK_BYTES", 2**20)
    sizes = []

    class Large(Batchable):
        def execute(self, ctx, records):
            sizes.append(len(records))
            assert len(sizes) != 1

    job = run(Large, records=["x" * 600_000] * 6).job
    assert (sizes, job.failed, job.succeeded) == ([2, 2, 2], 2, 4)
