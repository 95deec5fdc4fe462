"""Both clients, how they find a service, and their views in a FastAPI application."""

import asyncio
import io
import subprocess
import sys

import httpx2
import pytest
from fastapi import FastAPI

from batchwright import AsyncClient, Client, JobView, RequestView
from batchwright.refusal import Invalid, NotFound, Unavailable
from tests.support.jobs import Append, Echo
from tests.support.services import TOKEN


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def served(process, sqlite, tmp_path):
    service = process(db=sqlite.with_items(3))
    (tmp_path / ".batchwright/token").write_text(TOKEN)  # A service stores only a token that it made itself.
    return service


def test_the_async_client_has_every_kind_of_route(served, tmp_path):
    (tmp_path / "in.jsonl").write_text("1\n2\n3\n")

    async def use():
        async with AsyncClient() as client:
            id = (await client.submit(Echo, file="in.jsonl")).id
            assert [view.outcome async for view in client.watch(id)][-1] == "Success"
            assert [request.number async for request in client.requests(id, limit=2)] == [1, 2, 3]
            assert ((await client.wait(id)).succeeded, await client.errors(id)) == (3, [])
            await client.download(id, target := io.BytesIO(), "jsonl")
            assert target.getvalue().count(b"\n") == 3
            with pytest.raises(NotFound):
                await client.delete_schedule("absent")

    asyncio.run(use())


def test_a_client_finds_the_service_and_submits_an_instance(served, sqlite):
    with Client() as client:
        client.wait(client.submit(Append(word="?")).id)
        with pytest.raises(Invalid, match="fields"):
            client.submit(Append(), {"suffix": "?"})
    assert [name[-1] for name in sqlite.column("SELECT name FROM item")] == ["?"] * 3
    with pytest.raises(Invalid, match="needs a token"):  # The folder's token is only for the folder's own service.
        Client(served.url + "/other")


def test_a_client_says_when_no_service_is_running():
    with pytest.raises(Unavailable, match="batchwright serve"):
        Client()


def test_a_fastapi_endpoint_returns_views_as_the_api_does(service):
    job, app = service.run("Echo", records=[1]), FastAPI()

    @app.get("/plain")
    def plain():
        return job

    @app.get("/typed")
    def typed() -> JobView:
        return job

    @app.get("/list")
    def listed() -> list[RequestView]:
        return list(service.client.requests(job.id))

    @app.get("/more")
    def more():
        return [service.client.report(job.id), service.client.stats(), *service.client.history(job.id)]

    async def get():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app") as http:
            return [(await http.get(path)).json() for path in ("/plain", "/typed", "/list", "/more", "/openapi.json")]

    untyped, annotated, requests, (report, *_), contract = asyncio.run(get())
    assert report == service.http.get(f"/v1/jobs/{job.id}/report").json()
    assert untyped == annotated
    assert (annotated["id"], annotated["options"]["threads"], requests[0]["input"]) == (job.id, 1, 1)
    assert "percent_completed" in str(contract)


def test_importing_the_package_is_light():
    code = "import batchwright, sys; print({'httpx2', 'anyio', 'django', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_keys_that_json_would_merge_are_refused(served):
    client = served.client
    for record in ({1: "a", "1": "b"}, {"nested": [{1: "a", "1": "b"}]}):
        with pytest.raises(Invalid, match="both become '1'"):
            client.submit(Echo, records=[record])
    assert list(client.jobs()) == []
    id = client.submit(Echo, records=[{1: "a", "2": "b"}], start=False).id
    assert [request.input for request in client.requests(id)] == [{"1": "a", "2": "b"}]
