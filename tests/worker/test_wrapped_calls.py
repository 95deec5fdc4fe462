"""Calls that reach `ctx.http` by way of a redirect, an SDK or a `with` block."""

import asyncio

import httpx2
import pytest
from openai import AsyncOpenAI, OpenAI

from batchwright import AllowsCallouts, RequestJob
from batchwright.testing import run
from tests.support.programs import free_port


@pytest.fixture
def nowhere():
    return f"http://127.0.0.1:{free_port()}"


class Follow(RequestJob, AllowsCallouts):
    url: str

    def process(self, ctx, request):
        ctx.http.request(request.input, self.url, follow_redirects=True)


class FollowAsync(Follow):
    async def process(self, ctx, request):
        await ctx.async_http.request(request.input, self.url, follow_redirects=True)


@pytest.mark.parametrize("job", [Follow, FollowAsync])
@pytest.mark.parametrize(("method", "is_listed"), [("POST", True), ("GET", False)])
def test_a_post_that_was_redirected_to_a_dead_host_is_listed(web, nowhere, job, method, is_listed):
    answers = iter([(303, "", {"Location": nowhere}), (200, "")])
    web.answer = lambda call: next(answers)
    [request] = run(job(url=web.url), records=[method]).requests
    assert (request.status, len(web.calls), request.repeated) == ("Succeeded", 2, is_listed)


def test_an_sdk_call_that_could_not_connect_is_not_listed(web, nowhere):
    urls = iter([nowhere, web.url])

    class Ask(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            client = OpenAI(api_key="key", base_url=next(urls), http_client=ctx.http, max_retries=0)
            ctx.once("ask", lambda: client.post("/ask", cast_to=str))

    [request] = run(Ask(), records=[1]).requests
    assert (request.status, len(web.calls), request.repeated) == ("Succeeded", 1, False)


def test_sdk_calls_in_a_task_group_try_later(web, nowhere):
    urls = iter([nowhere, web.url])

    class Ask(RequestJob, AllowsCallouts):
        async def process(self, ctx, request):
            client = AsyncOpenAI(api_key="key", base_url=next(urls), http_client=ctx.async_http, max_retries=0)
            async with asyncio.TaskGroup() as tasks:
                for _ in range(2):
                    tasks.create_task(client.post("/ask", cast_to=str))

    assert (run(Ask(), records=[1]).job.outcome, len(web.calls)) == ("Success", 2)


def test_a_connection_error_that_job_code_wraps_fails_its_request(nowhere):
    class GiveUp(RequestJob, AllowsCallouts):
        def process(self, ctx, request):
            try:
                ctx.http.get(nowhere)
            except httpx2.ConnectError as error:
                raise ValueError("The site is gone.") from error

    assert run(GiveUp(), records=[1]).job.failed == 1


def test_a_with_block_leaves_the_clients_open(web):
    class Both(RequestJob, AllowsCallouts):
        async def process(self, ctx, request):
            with ctx.http as client:
                client.get(web.url)
            async with ctx.async_http as client:
                await client.get(web.url)

    assert (run(Both(), records=[1, 2]).job.outcome, len(web.calls)) == ("Success", 4)
