"""What means "try later", and which requests are listed as repeated, judged by the receiver's own count."""

from collections import Counter

import pytest
import requests

from batchwright import AllowsCallouts, Batchable, RequestJob, Retry
from batchwright.authoring.errors import DefinitionError
from batchwright.testing import run


class Post(RequestJob, AllowsCallouts):
    url: str
    retry_on = (500,)

    def process(self, ctx, request):
        ctx.http.post(self.url, content=str(request.input)).raise_for_status()


class Sdk(RequestJob):
    url: str
    retry_on = (requests.HTTPError,)

    def process(self, ctx, request):
        requests.post(self.url, data=str(request.input), timeout=30).raise_for_status()


def refuse_first_call_for_2(web, status, headers=None):
    web.answer = lambda call: (
        (status, "no", headers or {}) if call.body == b"2" and counts(web)[2] == 1 else (200, "ok")
    )


def counts(web):
    return Counter(int(call.body) for call in web.calls)


def repeated(ran):
    return [request.input for request in ran.requests if request.repeated]


@pytest.mark.parametrize(
    ("status", "headers", "listed"),
    [(502, {}, [2]), (504, {}, [2]), (500, {}, [2]), (503, {}, []), (403, {"Retry-After": "1"}, [])],
)
def test_a_passing_error_fails_no_request_and_is_listed_if_the_call_may_have_arrived(web, status, headers, listed):
    refuse_first_call_for_2(web, status, headers)
    ran = run(Post(url=web.url), records=[1, 2, 3])
    assert (ran.job.outcome, counts(web), repeated(ran)) == ("Success", {1: 1, 2: 2, 3: 1}, listed)


@pytest.mark.parametrize("job", [Post, Sdk])
@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "90"},
        {"Retry-After-Ms": "90000", "Retry-After": "1"},
        {"Date": "Sun, 06 Nov 1994 08:49:00 GMT", "Retry-After": "Sun, 06 Nov 1994 08:50:30 GMT"},
        {"Date": "Sun, 06 Nov 1994 08:49:00 GMT", "Retry-After": "Sun Nov  6 08:50:30 1994"},
    ],
)
def test_each_form_of_retry_after_is_obeyed(web, job, headers):
    web.answer = lambda call: (429, "no", headers) if len(web.calls) == 1 else (200, "ok")
    web.RequestHandlerClass = type("Undated", (web.RequestHandlerClass,), {"send_response": _status_line})
    view = run(job(url=web.url), records=[1]).job
    assert (view.outcome, 90 <= (view.ended_at - view.started_at).total_seconds() < 120) == ("Success", True)


def _status_line(handler, status):
    handler.send_response_only(status)


def test_a_failed_call_is_listed_only_once_it_is_sent_again(web):
    refuse_first_call_for_2(web, 409)
    assert repeated(run(Post(url=web.url), records=[1, 2, 3])) == []
    web.calls.clear()
    ran = run(Post(url=web.url), records=[1, 2, 3], max_attempts=2)
    assert (counts(web), repeated(ran)) == ({1: 1, 2: 2, 3: 1}, [2])


def test_calls_through_the_jobs_own_client_are_listed(web):
    class Poll(RequestJob):
        def process(self, ctx, request):
            if requests.post(web.url, data=str(request.input), timeout=30).status_code != 200:
                raise Retry

    refuse_first_call_for_2(web, 409)
    ran = run(Poll(), records=[1, 2, 3])
    assert (counts(web), repeated(ran)) == ({1: 1, 2: 2, 3: 1}, [2])


def test_a_chunk_that_runs_again_without_a_failed_record_is_listed(web, sqlite):
    class Notify(Batchable):
        def execute(self, ctx, records):
            for record in records:
                requests.post(web.url, data=str(record), timeout=30)
            ctx.db.execute("UPDATE item SET done = 1")
            if 3 in records:
                ctx.fail(3, "no")

    ran = run(Notify(), records=[1, 2, 3], db=sqlite.with_items(1).url)
    assert (counts(web), repeated(ran)) == ({1: 2, 2: 2, 3: 1}, [1, 2])


class PostAll(Batchable, AllowsCallouts):
    url: str

    def execute(self, ctx, records):
        replies = [ctx.http.post(self.url, content=str(record)).text for record in records]
        ctx.db.execute("UPDATE item SET name = :name", {"name": " ".join(replies)})
        if 3 in records:
            ctx.fail(3, "no")


def test_answered_calls_are_not_sent_again_after_a_short_429_or_a_restart(web, sqlite):
    web.answer = lambda call: (429, "", {"Retry-After": 0}) if len(web.calls) == 2 else (200, f"#{len(web.calls)}")
    ran = run(PostAll(url=web.url), records=[1, 2, 3, 4], db=sqlite.with_items(1).url)
    assert (counts(web), repeated(ran), sqlite.names()) == ({1: 1, 2: 2, 3: 1, 4: 1}, [], {"#1 #3 #5": 1})


def test_equal_calls_are_sent_again_and_listed(web, sqlite):
    ran = run(PostAll(url=web.url), records=[1, 1, 3], db=sqlite.with_items(1).url)
    assert (counts(web), repeated(ran)) == ({1: 4, 3: 1}, [1, 1])


def test_a_post_that_was_redirected_to_a_busy_page_is_listed(web):
    class Follow(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            ctx.http.post(web.url, follow_redirects=True)

    answers = iter([(303, "", {"Location": "/done"}), (503, ""), (200, "")])
    web.answer = lambda call: next(answers)
    assert repeated(run(Follow(), records=[1])) == [1]


def test_no_answer_is_replayed_after_a_call_that_differs(web, sqlite):
    class Cart(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            [row] = ctx.db.query("SELECT done FROM item")
            ctx.http.post(web.url, content=str(row["done"]))
            total = ctx.http.get(web.url).text
            ctx.db.execute("UPDATE item SET name = :total", {"total": total})

    def answer(call):
        sqlite.execute("UPDATE item SET done = 2")
        return 200, [each.body.decode() for each in web.calls if each.body][-1]

    web.answer = answer
    assert (repeated(run(Cart(), records=[1], db=sqlite.with_items(1).url)), sqlite.names()) == ([1], {"2": 1})


def test_max_try_later_fails_what_is_always_turned_away(web):
    web.answer = lambda call: (503, "no")
    ran = run(Post(url=web.url), records=[1, 2], max_try_later=3)
    assert (ran.job.status, counts(web)) == ("Completed", {1: 3, 2: 3})
    assert [request.error_type for request in ran.requests] == ["Rebuffed"] * 2


@pytest.mark.parametrize("wrong", [500, (200,), ("500",), [500]])
def test_a_wrong_retry_on_is_refused(wrong):
    with pytest.raises(DefinitionError, match="tuple of exception classes"):

        class Wrong(RequestJob):
            retry_on = wrong
