"""Pausing, changing and running a schedule, and the records that it keeps."""

from datetime import timedelta

import pytest

from batchwright.refusal import Invalid, NotFound, WrongStatus
from tests.support.services import verified

DAY = timedelta(days=1)
WORDS = {"job": "Echo", "requests": [{"input": "private"}, {"input": "words"}]}


@pytest.fixture
def service(local):
    return local(at="2026-06-01T12:00Z")


def inputs(client, id):
    return [request.input for request in client.requests(client.wait(id).id)]


def payloads(service):
    store = service.service.store
    return b"".join(service.portal.call(store.payloads, list(range(1, service.client.head().position + 1))).values())


def test_a_paused_schedule_makes_up_no_missed_times(service, client):
    client.create_schedule("daily", "@daily", {"job": "Wait"}, missed="all", timezone="europe/oslo")
    assert client.pause_schedule("daily").next_runs == []
    service.set_clock(3 * DAY)
    service.restart()
    assert client.change_schedule("daily", cron="0 13 * * *", timezone="utc").paused
    service.set_clock(DAY)
    assert (client.resume_schedule("daily").fired, list(client.jobs())) == (0, [])
    service.set_clock(timedelta(hours=1))
    assert client.schedule("daily").fired == 1


def test_run_now_keeps_the_times_and_does_not_overlap(client, gate):
    times = client.create_schedule("daily", "@daily", {"job": "Wait", "params": {"gate": gate.port}}).next_runs
    first = client.run_schedule("daily")
    with pytest.raises(WrongStatus, match="overlap"):
        client.run_schedule("daily")
    gate.open()
    client.wait(first.id)
    second = client.wait(client.run_schedule("daily").id)
    schedule = client.schedule("daily")
    assert [(job.id, job.outcome) for job in schedule.last_jobs] == [(second.id, "Success"), (first.id, "Success")]
    assert (schedule.next_runs, second.schedule) == (times, "daily")
    with pytest.raises(NotFound, match="daily"):
        client.run_schedule("dayly")


def test_a_change_keeps_what_it_does_not_name(client):
    client.create_schedule("typed", "@daily", {"job": "Typed", "params": {"count": 2, "label": "a"}, "threads": 2})
    changed = client.change_schedule("typed", params={"count": 3}, options={"batch_size": 5})
    assert (changed.params["label"], changed.options.threads, changed.options.batch_size) == ("a", 2, 5)
    assert client.wait(client.run_schedule("typed").id).requests == 3
    for changes in (
        {"params": {"count": "many"}},
        {"cron": "@often"},
        {"options": {"scheduled_at": "2027-01-01T00:00Z"}},
    ):
        with pytest.raises(Invalid):
            client.change_schedule("typed", **changes)
    assert client.change_schedule("typed", submission=WORDS).requests == 2
    client.change_schedule("typed", options={"threads": 2})
    assert inputs(client, client.run_schedule("typed").id) == ["private", "words"]


def test_its_records_outlast_a_cut_of_the_log_and_go_with_the_schedule(service, client):
    client.create_schedule("words", "0 0 1 1 *", WORDS)
    created = list(client.events())
    assert [event.data.get("pages") for event in created if event.type == "schedule.created"] == [None]
    service.set_clock(2 * DAY)
    assert client.prune(older_than_days=1).cut >= created[-1].position
    service.restart()
    id = client.run_schedule("words").id
    assert inputs(client, id) == ["private", "words"]
    client.prune(jobs=[id])
    assert payloads(service).count(b"private") == 1
    client.delete_schedule("words")
    client.prune(jobs=[service.run("Wait").id])
    assert (b"private" in payloads(service), verified(service.folder, service.ledger).problems) == (False, [])
