from contextlib import suppress
from datetime import timedelta

import httpx2
import pytest

from tests.support.services import TOKEN

OURS = {"X-Requested-With": "batchwright"}


@pytest.fixture
def service(local):
    return local(at="2026-06-01T12:00Z")


@pytest.fixture
def browser(service):
    with httpx2.Client(base_url=service.url, verify=False) as browser:
        yield browser


def test_the_cookie_is_guarded_and_no_other_site_can_make_changes_with_it(browser):
    cookie = browser.post("/session", json={"token": TOKEN}, headers=OURS).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=strict" in cookie, TOKEN in cookie) == (True, True, False)
    assert browser.post("/v1/jobs", json={"job": "Wait"}).json()["code"] == "cross_site"
    assert browser.post("/v1/jobs", json={"job": "Wait"}, headers=OURS).status_code == 201
    assert (
        "access-control-allow-origin"
        not in browser.options("/v1/jobs", headers={"Origin": "http://127.0.0.1:1"}).headers
    )
    assert "default-src 'none'" in browser.get("/").headers["content-security-policy"]


def test_a_session_ends_with_its_token_or_after_twelve_hours(service, client, browser):
    for end in (lambda: client.revoke_token("guest"), lambda: service.set_clock(timedelta(hours=12))):
        browser.post("/session", json={"token": client.create_token("guest", "viewer").token}, headers=OURS)
        assert browser.get("/session").json() == {"name": "guest", "role": "viewer"}
        [(name, cookie)] = browser.cookies.items()
        forged = {"Cookie": f"{name}=.{cookie.partition('.')[2]}"}
        assert browser.get("/v1/tokens", headers=forged).status_code == 401
        end()
        assert browser.get("/v1/jobs").status_code == 401


def test_a_sign_in_link_works_once(service, browser):
    code = service.access.sign_in_link(service.url).rpartition("/")[2]
    assert [browser.post("/session", json={"token": code}, headers=OURS).status_code for _ in range(2)] == [204, 401]


def test_signing_out_ends_that_session_on_every_instance_and_closes_its_streams(local, postgres, tmp_path):
    leader, follower = (local(ledger=postgres.url, folder=tmp_path / name) for name in "ab")
    host = {"Host": "batch.example", **OURS}
    signed_in = (httpx2.post(f"{leader.url}/session", json={"token": TOKEN}, headers=host) for _ in range(2))
    ended, other = ({"Cookie": each.headers["set-cookie"].partition(";")[0], **host} for each in signed_in)
    with httpx2.stream("GET", f"{leader.url}/v1/changes", headers=ended) as stream:
        assert httpx2.delete(f"{follower.url}/session", headers=ended).status_code == 204
        with suppress(httpx2.RemoteProtocolError):
            stream.read()
    for url in (leader.url, follower.url):
        assert [httpx2.get(f"{url}/v1/head", headers=each).status_code for each in (ended, other)] == [401, 200]
    assert httpx2.post(f"{follower.url}/v1/jobs", json={"job": "Wait"}, headers=ended).status_code == 401
