"""No task, future or thread that a request starts outlives the request."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchwright import RequestJob, UsageError
from batchwright.testing import run
from tests.support.chunks import outcomes, run_over


def pay(ctx, id):
    ctx.db.execute("UPDATE item SET done = done + 1 WHERE id = :id", {"id": id})


async def pay_later(ctx, id):
    for _ in range(3):
        await asyncio.sleep(0)
    pay(ctx, id)


async def pay_on_the_way_out(ctx, id):
    try:
        await asyncio.Event().wait() if id == 2 else None
    finally:
        pay(ctx, id)


async def pay_in_a_thread(ctx, id):
    await asyncio.to_thread(pay, ctx, id)


@pytest.mark.parametrize("payment", [pay_later, pay_on_the_way_out, pay_in_a_thread])
def test_what_a_failed_request_had_going_writes_nothing(db, payment):
    class Pay(RequestJob):
        async def process(self, ctx, request):
            async def check():
                assert request.input != 2

            await asyncio.gather(check(), payment(ctx, request.input))

    assert run(Pay, records=[1, 2, 3], db=db.with_items(3).url).job.succeeded == 2
    assert db.column("SELECT done FROM item ORDER BY id") == [1, 0, 1]


async def as_a_task(ctx, id):
    return asyncio.create_task(pay_later(ctx, id)) and None


def as_a_thread(ctx, id):
    threading.Timer(0.01, pay, (ctx, id)).start()


def as_a_future(ctx, id):
    pool = ThreadPoolExecutor(1)
    pool.submit(threading.Event().wait, 0.01)
    pool.submit(pay, ctx, id)


@pytest.mark.parametrize("begin", [as_a_task, as_a_thread, as_a_future])
def test_what_a_request_did_not_wait_for_commits_with_it(sqlite, begin):
    ran = run_over(sqlite.with_items(3), [1, 2, 3], lambda ctx, ids: begin(ctx, ids[0]), RequestJob)
    assert (ran.job.outcome, sqlite.column("SELECT done FROM item")) == ("Success", [1, 1, 1])


def test_a_task_that_fails_or_never_ends_fails_its_request(sqlite, monkeypatch):
    async def background(id):
        await (asyncio.Event().wait() if id == 1 else asyncio.sleep(0))
        assert id == 3

    async def act(ctx, ids):
        pay(ctx, ids[0])
        return asyncio.create_task(background(ids[0])) and None

    monkeypatch.setattr("batchwright.worker.background.GRACE_S", 0.2)
    ran = run_over(sqlite.with_items(3), [1, 2, 3], act, RequestJob)
    assert (outcomes(ran), sqlite.column("SELECT done FROM item")) == (
        ["UsageError", "AssertionError", "Succeeded"],
        [0, 0, 1],
    )
    assert "still running" in ran.requests[0].message


def fail():
    raise ValueError("nobody looked")


async def fail_in_a_task():
    async def failing():
        fail()

    await asyncio.wait([asyncio.create_task(failing())])


@pytest.mark.parametrize(
    "begin", [lambda: ThreadPoolExecutor().submit(fail), lambda: threading.Thread(target=fail).start(), fail_in_a_task]
)
def test_an_error_that_job_code_never_asked_for_fails_its_work(sqlite, begin):
    assert outcomes(run_over(sqlite, [1], lambda ctx, ids: begin())) == ["ValueError"]


def test_an_error_that_job_code_has_handled_does_not(sqlite):
    assert outcomes(run_over(sqlite, [1], lambda ctx, ids: ThreadPoolExecutor().submit(fail).exception())) == [
        "Succeeded"
    ]


def test_the_ctx_of_a_request_that_has_ended_is_closed(sqlite):
    def act(ctx, ids):
        kept.append(ctx.db)
        kept[0].execute("UPDATE item SET done = done + 1")

    kept = []
    assert outcomes(run_over(sqlite.with_items(1), [1, 2], act, RequestJob)) == ["Succeeded", "UsageError"]
    with pytest.raises(UsageError, match="has ended"):
        kept[1].query("SELECT 1")
    assert sqlite.value("SELECT done FROM item") == 1
