import json
import logging
import queue
import threading
from datetime import timedelta

import pytest
from standardwebhooks import Webhook

from batchwright.refusal import Invalid
from batchwright.settings import merge_settings
from tests.support.services import JOBS, command

SECRET = "whsec_c2lnbmluZy1rZXktb2YtdGhlLXRlc3RzLTEyMzQ1Ng=="
MAIL = [{"to": "a@example.com", "subject": "Hi"}]


def receiving(web, answer):
    """Have `web` check signatures and answer with `answer(call)`. Return a queue of each path, status and body."""
    seen = queue.Queue()

    def receive(call):
        body, status = Webhook(SECRET).verify(call.body, call.headers), answer(call)
        seen.put((call.path, status, body))
        return status, "", {"Location": f"{web.url}/elsewhere"}

    web.answer = receive
    return seen


def hook(web, path="/private-path", **more):
    return {"url": web.url + path, "secret": SECRET, **more}


@pytest.fixture(autouse=True)
def stop_without_pausing(monkeypatch):
    monkeypatch.setattr("batchwright.runtime.outbox.in_order._LAST_PAUSES_S", (0, 0))


def test_a_pause_and_an_end_arrive_in_order_through_a_500_and_a_kill(process, web):
    status = 500
    seen = receiving(web, lambda call: status)
    service = process(webhooks=json.dumps([hook(web)]))
    id = service.client.submit("Echo", records=["ok"], start=False).id
    service.client.pause(id)
    assert seen.get(timeout=30)[1] == 500
    service.client.resume(id)
    service.client.wait(id, 60)
    service.stop(9)
    status = 200
    service.start()
    bodies = []
    while len(bodies) < 2:
        _, answered, body = seen.get(timeout=30)
        bodies += [body] * (answered == 200)
    assert [(body["type"], body["data"]["id"]) for body in bodies] == [("job.paused", id), ("job.ended", id)]
    assert (bodies[1]["data"]["outcome"], bodies[1]["data"]["succeeded"]) == ("Success", 1)
    assert len({call.headers["webhook-id"] for call in web.calls}) == 2
    service.stop()
    kept = b"".join(path.read_bytes() for path in service.folder.rglob("*") if path.is_file())
    for secret in ("private-path", SECRET[6:]):
        assert secret.encode() not in kept + "".join(service.log).encode()


def test_a_receiver_that_hangs_delays_no_other_and_each_gets_what_it_asked_for(local, web):
    release = threading.Event()
    seen = receiving(web, lambda call: 200 if call.path != "/slow" or release.wait(30) else 500)
    service = local(webhooks=[hook(web, "/slow"), hook(web, "/bad", on=["unsuccessful"])])
    service.run("Echo", records=["ok"])
    failed = service.run("Mail", records=MAIL)
    path, _, body = seen.get(timeout=10)
    release.set()
    assert (path, body["data"]["id"], body["data"]["outcome"]) == ("/bad", failed.id, "Errors")


def test_a_redirect_is_not_followed_and_is_given_up_after_a_day(local, web):
    seen = receiving(web, lambda call: 307)
    service = local(webhooks=[hook(web)], at="2027-01-04T00:00:00+00:00")
    id = service.run("Echo", records=["ok"]).id
    seen.get(timeout=30), seen.get(timeout=30)
    assert "not been sent yet" in service.http.get(f"/v1/jobs/{id}").json()["warnings"][0]
    service.set_clock(timedelta(days=1))
    service.restart()
    (warning,) = service.http.get(f"/v1/jobs/{id}").json()["warnings"]
    assert "answered 307" in warning
    assert "given up" in warning
    assert (
        'batchwright_undelivered_messages_total{job_class="Echo",kind="webhook"} 1' in service.http.get("/metrics").text
    )
    assert {call.path for call in web.calls} == {"/private-path"}


@pytest.mark.parametrize("status", [200, 410, 500])
def test_run_delivers_before_it_exits_or_says_what_is_left(tmp_path, web, status):
    seen = receiving(web, lambda call: status)
    (tmp_path / "in.csv").write_text("do\nok\n")
    environment = {"BATCHWRIGHT_WEBHOOKS": json.dumps([hook(web)])}
    done = command("run", f"{JOBS}:Echo", "--input", "in.csv", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert seen.get_nowait()[2]["type"] == "job.ended"
    said = " ".join(line for line in done.stderr.splitlines() if not line.startswith("{"))
    left = "has not been sent. Receiver 1 of [[webhooks]] answered 500. The next `batchwright run`"
    assert (left in said, "answered 410, so it is gone" in said) == (status == 500, status == 410)
    assert "private-path" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "webhooks",
    [
        [{"url": "ftp://example.com/private"}],
        [{"url": "https://example.com/", "secret": "private!"}],
        [{"url": "https://example.com/private"}] * 2,
    ],
)
def test_bad_settings_are_refused_without_quoting_them(webhooks):
    with pytest.raises(Invalid) as refusal:
        merge_settings({"webhooks": webhooks})
    assert "private" not in str(refusal.value)


def test_a_job_that_waits_for_an_api_is_announced_once(local, web):
    seen = receiving(web, lambda call: 200)
    receive, answers = web.answer, iter([503] * 5)
    web.answer = lambda call: (next(answers, 200), "", {"Retry-After": 0}) if call.path == "/api" else receive(call)
    service = local(webhooks=[hook(web, on=["waiting", "ended"])])
    service.run("Call", {"url": f"{web.url}/api"}, records=[1, 2, 3, 4, 5, 6])
    assert [seen.get(timeout=30)[2]["type"] for _ in range(2)] == ["job.waiting", "job.ended"]


def test_a_410_ends_one_webhook_at_once_and_a_receiver_without_a_secret_gets_no_signature(local, web):
    seen, answers = queue.Queue(), iter([410])
    web.answer = lambda call: seen.put(call) or (next(answers, 200), "")
    service = local(webhooks=[{"url": web.url}])
    ids = [service.run("Echo", records=["ok"]).id for _ in range(2)]
    calls = [seen.get(timeout=30) for _ in ids]
    assert [json.loads(call.body)["data"]["id"] for call in calls] == ids
    assert ("webhook-id" in calls[0].headers, "webhook-signature" in calls[0].headers) == (True, False)
    [warning] = service.client.job(ids[0]).warnings
    assert "answered 410" in warning
    assert 'undelivered_messages_total{job_class="Echo",kind="webhook"} 1' in service.http.get("/metrics").text


def test_webhooks_wait_in_order_for_a_receiver_that_is_taken_out_of_the_settings_and_put_back(local, web):
    status = 500
    seen = receiving(web, lambda call: 200 if call.path == "/other" else status)
    service = local(webhooks=[hook(web)])
    ids = [service.run("Echo", records=["ok"]).id for _ in range(3)]
    service.restart(webhooks=[hook(web, "/other")])
    assert "not been sent yet" in service.client.job(ids[0]).warnings[0]
    assert 'delayed_webhooks_total{job_class="Echo"} 1' in service.http.get("/metrics").text
    status = 200
    service.restart(webhooks=[hook(web)])
    service.restart()
    assert [(path, body["data"]["id"]) for path, answered, body in seen.queue if answered == 200] == [
        ("/private-path", id) for id in ids
    ]
    assert service.client.job(ids[0]).warnings == []


def test_a_webhook_for_a_receiver_that_has_left_the_settings_is_given_up_after_a_day(local, web):
    web.answer = lambda call: (500, "")
    service = local(webhooks=[hook(web)], at="2027-01-04T00:00:00+00:00")
    id = service.run("Echo", records=["ok"]).id
    service.stop()
    service.clock.at += timedelta(days=1)
    service.start(webhooks=[])
    service.restart()
    [warning] = service.client.job(id).warnings
    assert "no longer in the settings. It was given up" in warning


def test_the_url_stays_out_of_the_logs_of_a_program_that_hosts_the_service(local, web, caplog):
    caplog.set_level(logging.DEBUG)
    service = local(webhooks=[hook(web)])
    service.run("Echo", records=["ok"])
    service.stop()
    assert (len(web.calls), "private-path" in caplog.text) == (1, False)
