from datetime import timedelta

import pytest

from batchwright import Refusal


def test_a_time_without_an_offset_is_in_the_time_zone_of_the_service(local):
    service = local(at="2026-06-01T06:00Z", timezone="Europe/Oslo")
    job = service.client.submit("Wait", scheduled_at="2026-06-01T09:00:00")
    assert (job.status, job.waiting_for.reason, job.scheduled_at.hour) == ("Scheduled", "date", 7)
    service.set_clock("2026-06-01T06:59:59Z")
    assert service.client.job(job.id).status == "Scheduled"
    service.set_clock("2026-06-01T07:00Z")
    assert service.client.wait(job.id).outcome == "Success"


@pytest.mark.parametrize("limit", [{"type": "Fixed", "seconds": 2}, {"type": "Until", "at": "2026-06-01T06:00:02Z"}])
def test_a_time_limit_stops_between_requests_and_resume_repeats_none(local, sqlite, gate, limit):
    service = local(at="2026-06-01T06:00Z", db=sqlite.with_items(50), stop_grace_s=60)
    client = service.client
    id = client.submit("AppendEach", {"gate": gate.port}, time_limit=limit).id
    held = gate.next()
    service.set_clock(timedelta(seconds=2))
    assert client.job(id).stopping
    held.release()
    job = client.wait(id)
    assert (job.status, job.stop_reason, job.outcome) == ("Aborted", "TimeLimit", "Incomplete")
    assert (job.succeeded, job.pending) == (1, 49)
    gate.open()
    job = client.wait(client.resume(id).id)
    assert (job.outcome, job.counters, sqlite.names()) == ("Success", {"appended": 50}, {"item!": 50})


def test_a_fixed_limit_counts_across_a_restart(local, gate):
    service = local(at="2026-06-01T06:00Z", stop_grace_s=0)
    id = service.client.submit("Wait", {"gate": gate.port}, time_limit={"type": "Fixed", "seconds": 60}).id
    gate.next()
    service.stop()
    service.clock.at += timedelta(seconds=60)
    service.start()
    assert service.client.wait(id).stop_reason == "TimeLimit"


def test_a_window_runs_the_job_only_in_its_hours(local, gate):
    service = local(at="2026-06-01T12:00Z", stop_grace_s=60)
    window = {"type": "Window", "from": "22:00", "to": "06:00", "timezone": "Europe/Oslo"}
    job = service.client.submit("Wait", {"gate": gate.port}, records=[1, 2], batch_size=1, time_limit=window)
    assert (job.status, job.waiting_for.until.isoformat()) == ("Scheduled", "2026-06-01T20:00:00+00:00")
    service.set_clock("2026-06-01T20:00Z")
    gate.next()
    service.set_clock("2026-06-02T04:00Z")
    gate.open()
    job = service.until(job.id, "Scheduled")
    assert (job.succeeded, job.waiting_for.reason) == (1, "window")
    service.set_clock("2026-06-02T20:00Z")
    assert service.client.wait(job.id).succeeded == 2


def test_a_time_limit_can_be_lifted_while_the_job_runs(local, gate):
    service = local(at="2026-06-01T06:00Z")
    id = service.client.submit("Wait", {"gate": gate.port}, time_limit={"type": "Fixed", "seconds": 60}).id
    gate.next()
    service.client.change(id, time_limit={"type": "None"})
    service.set_clock(timedelta(hours=1))
    gate.open()
    assert service.client.wait(id).outcome == "Success"


@pytest.mark.parametrize(("missed", "fired"), [("skip", 0), ("latest", 1), ("all", 3)])
def test_times_missed_while_the_service_was_down(local, missed, fired):
    service = local(at="2026-06-01T12:00Z")
    client = service.client
    client.create_schedule("nightly", "0 2 * * *", {"job": "Wait"}, missed=missed)
    service.stop()
    service.clock.at += timedelta(days=3)
    service.start()
    for number in range(1, fired + 1):
        assert client.wait(f"JOB-00000{number}").schedule == "nightly"
    [schedule] = client.schedules()
    assert (schedule.fired, schedule.skipped, schedule.next_runs[0].day) == (fired, 3 - fired, 5)


@pytest.mark.parametrize(("overlap", "fired"), [(False, 1), (True, 2)])
def test_runs_overlap_only_if_asked(local, gate, overlap, fired):
    service = local(at="2026-06-01T12:30Z")
    service.client.create_schedule(
        "hourly", "0 * * * *", {"job": "Wait", "params": {"gate": gate.port}}, overlap=overlap
    )
    service.set_clock("2026-06-01T13:00Z")
    service.set_clock("2026-06-01T14:00Z")
    [schedule] = service.client.schedules()
    assert (schedule.fired, schedule.skipped) == (fired, 2 - fired)
    gate.open()


def test_a_deleted_schedule_fires_no_more_and_a_name_is_taken_once(local):
    service = local(at="2026-06-01T12:30Z")
    client = service.client
    client.create_schedule("hourly", "0 0 * * * ?", {"job": "Echo", "requests": [{"input": "ok"}]})
    with pytest.raises(Refusal, match="already"):
        client.create_schedule("hourly", "0 * * * *", {"job": "Wait"})
    service.set_clock("2026-06-01T13:00Z")
    client.delete_schedule("hourly")
    service.set_clock("2026-06-01T14:00Z")
    assert [client.wait(job.id).succeeded for job in client.jobs()] == [1]


def test_a_job_whose_last_work_was_in_flight_at_its_limit_is_completed(local, gate):
    service = local(at="2026-06-01T06:00Z", stop_grace_s=60)
    id = service.client.submit("Wait", {"gate": gate.port}, time_limit={"type": "Fixed", "seconds": 2}).id
    gate.next()
    service.set_clock(timedelta(seconds=2))
    gate.open()
    assert service.client.wait(id).outcome == "Success"
